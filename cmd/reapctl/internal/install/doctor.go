package install

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/internal/datadir"
	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
)

// A finding is the outcome of one check. Its JSON is promised.
type finding struct {
	Check  string `json:"check"`
	Status status `json:"status"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

type status string

const (
	statusOK      status = "ok"
	statusWarning status = "warning" // reapshim works, with less than all that it can do
	statusFailed  status = "failed"
)

func ok(check, detail string) finding { return finding{check, statusOK, detail, ""} }

func warning(check, detail, advice string) finding {
	return finding{check, statusWarning, detail, advice}
}

func failed(check, detail, advice string) finding {
	return finding{check, statusFailed, detail, advice}
}

func doctorCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this node, and say what to do about each finding",
		Long:  "Check the shim, the handler, the agent, the configs, the kernel, cgroups, ptrace,\nSELinux and the record of forks. A node that runs only the agent needs no shim.\nIt leaves the node as it was, and exits with 3 if a check fails.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.complete(cmd); err != nil {
				return err
			}
			findings := examine(cmd.Context(), o)
			var text strings.Builder
			failures := 0
			for _, f := range findings {
				fmt.Fprintf(&text, "%-8s %-11s %s\n", f.Status, f.Check, f.Detail)
				if f.Advice != "" {
					fmt.Fprintf(&text, "%20s -> %s\n", "", f.Advice)
				}
				if f.Status == statusFailed {
					failures++
				}
			}
			report := struct {
				Findings []finding `json:"findings"`
			}{findings}
			if err := o.print(cmd, report, text.String()); err != nil || failures == 0 {
				return err
			}
			return exitcode.With(exitcode.Found, fmt.Errorf("%s failed", count(failures, "check")))
		},
	}
	o.addNodeFlags(cmd)
	return cmd
}

func examine(ctx context.Context, o options) []finding {
	root := os.DirFS("/")
	forks := checkForks(watch.CheckForkRecord())
	kernel, probeErr := collect.Probe()
	features := checkFeatures(watch.KernelHasPidfds(), kernel, probeErr)
	in, err := newInstaller(o)
	if err == nil {
		err = in.askContainerd(ctx)
	}
	agents := host.Agents(ctx)
	if len(agents) > 0 && !hasShim(in) {
		findings := slices.Concat(checkAgents(ctx, agents), []finding{
			checkSettings(strays{}), checkKernel(root), checkCgroups(root, false), checkNodePtrace(root, probeErr), forks, features,
		}, checkRules())
		// The agent needs no containerd, and says itself if a pod's annotations are unknown.
		if err == nil {
			findings = append(findings, checkAnnotations(ctx, in.record.Address)...)
		}
		return findings
	}
	if err != nil {
		advice := "Start containerd, k3s or rke2, or name its socket with --address."
		if in != nil && in.record.Pending != nil {
			advice = "An install or uninstall did not finish: run it again."
		}
		return append([]finding{
			failed("containerd", err.Error(), advice), checkSettings(strays{}), checkKernel(root), checkCgroups(root, false), checkPtrace(root, 0, probeErr), forks, features,
		}, checkAgents(ctx, agents)...)
	}
	containerd := ok("containerd", fmt.Sprintf("%s at %s", in.containerd.Version, in.record.Address))
	if err := in.containerd.Release.CheckRuntimePath(); err != nil {
		containerd = failed("containerd", err.Error(), "Upgrade containerd. Until then only `ctr run --runtime` reaches the shim.")
	}
	found := in.findStrays(ctx)
	return slices.Concat([]finding{
		containerd,
		in.checkBinary(ctx),
		in.checkHandler(),
		in.checkConfig(ctx),
		checkSettings(found),
		checkKernel(root),
		checkCgroups(root, in.containerd.Handlers.ByName["runc"].SystemdCgroup()),
		checkPtrace(root, in.containerd.PID, probeErr),
		forks,
		features,
	}, checkAgents(ctx, agents), found.findings(), checkSELinux(root, in.containerd.PID, host.SELinuxAllows), in.checkInit(in.record.Goal),
		checkRules(), checkAnnotations(ctx, in.record.Address), in.checkRunningShims())
}

// hasShim reports whether the node was given our shim, by install or by hand. in is
// nil if no containerd was found.
func hasShim(in *installer) bool {
	if r, err := loadRecord(); err != nil || r.Version != 0 {
		return true
	}
	return in != nil && in.containerd != nil && len(in.containerd.Handlers.WithOurShim()) > 0
}

// reinstall names the command that keeps the node's choices.
func (in *installer) reinstall() string {
	command := "reapctl install"
	if in.record.Goal.Default {
		command += " --default"
		if in.record.Goal.Init == plan.InitAll {
			command += " --init"
		}
	}
	if config, err := settings.Load(settings.DefaultPath); err == nil && config.ReportOnly() {
		command += " --report-only"
	}
	return "`" + command + "`"
}

func (in *installer) checkBinary(ctx context.Context) finding {
	goal := in.inUse()
	path := goal.Shim
	if names := in.renamedHandlers(); len(names) > 0 {
		path = in.containerd.Handlers.ByName[names[0]].Path
	}
	if !exists(path) {
		return failed("binary", path+" does not exist", "Run "+in.reinstall()+".")
	}
	if _, err := os.Stat(goal.DefaultShim()); err != nil && goal.UsesLink() {
		return failed("binary", "the default handler's link to the shim is broken: "+err.Error(), "Run "+in.reinstall()+".")
	}
	if lost, _ := in.lostShims(); len(lost) > 0 {
		return failed("binary", describeLost(lost), "Run "+in.reinstall()+", which puts it back.")
	}
	installed, err := host.ShimVersion(ctx, path)
	if err == nil {
		err = cri.StartShim(ctx, in.record.Address, path)
	}
	dataDir := in.dataDir()
	switch {
	case err != nil:
		return failed("binary", err.Error(), "Run "+in.reinstall()+". If that mount is noexec, or fapolicyd or SELinux denies the file, allow it, or choose another place with --bin-dir.")
	case dataDir != "" && !killallFinds(dataDir, path):
		advice := "Install it in " + datadir.ShimDir(dataDir) + "."
		if in.moved(in.record.Goal).Shim != in.shimPath() {
			advice = "Run " + in.reinstall() + ", which moves it."
		}
		return warning("binary", path+" is outside "+dataDir+"/data, so the killall script would leave its pods running", advice)
	case installed != version.String():
		return warning("binary", fmt.Sprintf("%s is version %s, and reapctl is %s", path, installed, version.String()),
			"Run "+in.reinstall()+" from the release that you want.")
	}
	return ok("binary", path+", version "+installed)
}

// renamedHandlers lists the handlers that run our shim on a node that was set up
// by hand, and has no handler reap.
func (in *installer) renamedHandlers() []string {
	if in.inUse().Handler != plan.Absent {
		return nil
	}
	return in.containerd.Handlers.WithOurShim()
}

// checkInit tells a node that was set up before --init existed of its choice.
func (in *installer) checkInit(goal plan.Goal) []finding {
	if !goal.Default || goal.Init != plan.InitInherited {
		return nil
	}
	return []finding{warning("init", "this node keeps giving every pod the init, as it was first installed to, and some programs need to be PID 1",
		"Install with --default --init=false (the chart's defaultInit: false) to leave PID 1 to pods that do not ask, or with --default --init (defaultInit: true) to go on as now.")}
}

func (in *installer) checkHandler() finding {
	if names := in.renamedHandlers(); len(names) > 0 {
		for _, name := range names {
			if err := in.containerd.Handlers.CheckCopy(name); err != nil {
				return warning("handler", err.Error(), "Unless you mean that, make it a copy of the runc handler, plus runtime_path and pod_annotations.")
			}
		}
		return ok("handler", strings.Join(names, ", ")+", set up by hand")
	}
	goal := in.inUse()
	switch err := in.containerd.Handlers.Check(goal); {
	case goal.Handler == plan.Absent:
		return failed("handler", "containerd has no handler reap that runs our shim", "Run "+in.reinstall()+". If this node is to run only the agent, start that.")
	case goal.Handler == plan.Retired:
		return warning("handler", "reap runs the stock shim, for pods from before the uninstall", "Recreate them, then run `reapctl uninstall` again.")
	case err != nil && in.record.Goal.Handler == plan.Absent:
		return failed("handler", err.Error(), "Make reap a copy of the runc handler, plus runtime_path and pod_annotations, and restart containerd.")
	case err != nil:
		return failed("handler", err.Error(), "Run "+in.reinstall()+".")
	case goal.UsesLink():
		return ok("handler", "reap, and the default for pods with no RuntimeClass, which keep their own PID 1")
	case goal.Default:
		return ok("handler", "reap, and the default for pods with no RuntimeClass")
	}
	return ok("handler", "reap, for pods with that RuntimeClass")
}

// checkConfig asks whether the next start of containerd will be like the last.
func (in *installer) checkConfig(ctx context.Context) finding {
	if in.record.Pending != nil {
		return failed("config", "an install or uninstall has not finished", "Run it again.")
	}
	if in.record.Goal.Handler == plan.Absent && len(in.containerd.Handlers.WithOurShim()) > 0 {
		return ok("config", "not managed by reapctl")
	}
	node, err := in.readNode()
	var changes []plan.Change
	if err == nil {
		changes, err = plan.Make(node, in.record.Goal)
	}
	if err != nil {
		return failed("config", firstLine(err), "Fix that before containerd restarts.")
	}
	if len(changes) > 0 {
		return failed("config", changes[0].Path+" no longer matches what was installed", "Run "+in.reinstall()+"; with --dry-run it shows the difference.")
	}
	if err := in.findUnit(ctx, node); err != nil {
		return warning("config", node.Config+"; "+err.Error(), "Until then, install and uninstall cannot restart containerd.")
	}
	return ok("config", fmt.Sprintf("%s, run by %s", node.Config, in.record.Unit))
}
