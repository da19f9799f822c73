package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/shimname"
	"github.com/reapshim/reapshim/runtime/text"
)

const defaultConfig = "/etc/containerd/config.toml"

// An installer holds one run's flags, and what the run knows of the node.
type installer struct {
	options
	record     *record
	containerd *cri.Daemon // its latest answer
	// restarted says that containerd may have read files of this run.
	restarted bool
	// dropped lists the flags that a rollback could not put back.
	dropped []string
}

// newInstaller settles which containerd is meant and where the shim goes.
func newInstaller(o options) (*installer, error) {
	r, err := loadRecord()
	if err != nil {
		return nil, err
	}
	d, err := node.FindDaemon(cmp.Or(o.address, r.Address))
	if err != nil {
		return nil, err
	}
	if r.Address != "" && r.Address != d.Address {
		return nil, fmt.Errorf("reapshim is installed for the containerd at %s: uninstall it there first", r.Address)
	}
	r.Address = d.Address

	shim := filepath.Join(cmp.Or(o.binDir, defaultBinDir), shimname.Binary)
	if o.binDir != "" && r.Goal.Shim != "" && r.Goal.Shim != shim {
		return nil, fmt.Errorf("the shim is installed as %s: uninstall it before choosing another --bin-dir", r.Goal.Shim)
	}
	r.Goal.Shim = cmp.Or(r.Goal.Shim, shim)
	r.BinDirGiven = r.BinDirGiven || o.binDir != ""
	return &installer{options: o, record: r}, nil
}

func (in *installer) shimPath() string { return in.record.Goal.Shim }

// askContainerd learns what containerd has loaded at the start of a run.
func (in *installer) askContainerd(ctx context.Context) error {
	answer, err := cri.Ask(ctx, in.record.Address)
	if err != nil {
		return err
	}
	in.containerd = answer
	if in.record.Version != 0 {
		return nil
	}
	// The node has no record. Take the goal from what containerd runs, so that a
	// rollback returns to that.
	running := in.inUse()
	target := in.target()
	if running.Handler == plan.Absent || running.Shim != in.shimPath() {
		in.record.Goal = at(in.record.Goal, target)
		if !exists(in.record.Goal.OtherShim) {
			in.record.Goal.OtherShim = ""
		}
	}
	if running.Handler == plan.Active && running.Shim == in.shimPath() {
		running.OtherShim = in.record.Goal.OtherShim
		in.record.Goal = running
	}
	return nil
}

// inUse is the goal that the node was given: by install, or else by hand.
func (in *installer) inUse() plan.Goal {
	handlers := in.containerd.Handlers
	shim := handlers.ByName[plan.HandlerName].Path
	if in.record.Goal.Handler != plan.Absent || filepath.Base(shim) != shimname.Binary {
		return in.record.Goal
	}
	goal := plan.Goal{Handler: plan.Active, Shim: shim}
	goal.Default = goal.Owns(handlers.DefaultPath())
	if handlers.DefaultPath() == plan.LinkTo(shim) {
		goal.Init = plan.InitOnRequest
	}
	return goal
}

// configPath returns containerd's config file, or "" if nothing points to one.
func (in *installer) configPath() string {
	return cmp.Or(in.config, host.ConfigOf(in.containerd.PID, in.containerd.Root), in.record.Config)
}

// readNode reads the files of the containerd that has answered.
func (in *installer) readNode() (node plan.Node, err error) {
	r := in.record
	for _, name := range []string{"k0s", "microk8s"} {
		if strings.Contains(r.Address, "/"+name+"/") {
			return node, fmt.Errorf("%s manages containerd's config in a way of its own: install by hand, as docs/reference/install.md shows", name)
		}
	}
	r.Config = in.configPath()
	if r.Config == "" && strings.Contains(r.Address, "/k3s/") {
		return node, errors.New("cannot find the data directory of k3s or rke2: give --config DATA-DIR/" + plan.RenderedConfig)
	}
	r.Config = cmp.Or(r.Config, defaultConfig)
	return host.ReadNode(in.containerd.Release, r.Config)
}

// findUnit settles which unit to restart, and checks that pods outlive that.
func (in *installer) findUnit(ctx context.Context, node plan.Node) error {
	unit := host.Unit(in.unit)
	if unit == "" {
		var err error
		if unit, err = host.FindUnit(ctx, in.containerd.PID, node.Rendered()); err != nil && in.record.Unit == "" {
			return err
		}
	}
	in.record.Unit = cmp.Or(unit, in.record.Unit)
	return in.record.Unit.CheckRestart(ctx)
}

// removal is the goal of uninstall. A stopped sandbox counts too: the kubelet
// needs its handler to tear it down.
func (in *installer) removal() plan.Goal {
	goal := plan.Goal{Handler: plan.Absent, Shim: in.shimPath(), OtherShim: in.record.Goal.OtherShim}
	reap, present := in.containerd.Handlers.ByName[plan.HandlerName]
	foreign := present && !reap.Ours(goal)
	if len(in.podsNamingUs()) > 0 && !foreign {
		goal.Handler = plan.Retired
	}
	return goal
}

func (in *installer) podsNamingUs() []cri.Pod {
	return slices.DeleteFunc(slices.Clone(in.containerd.Pods), func(p cri.Pod) bool { return p.Handler != plan.HandlerName })
}

// shimUsers names, by path, the pods and other containers that our shims started.
func (in *installer) shimUsers() (map[string][]string, error) {
	shims, err := host.Shims(in.containerd.State)
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, p := range in.containerd.Pods {
		names[p.ID] = podNames([]cri.Pod{p})
	}
	// containerd 1.x also records the shim of each container in a pod.
	bundles, _ := host.Bundles(in.containerd.State) // without them, the id is the name
	for _, b := range bundles {
		if b.SandboxID != "" && names[b.ID] == "" {
			names[b.ID] = names[b.SandboxID]
		}
	}
	users := map[string][]string{}
	for id, path := range shims {
		if in.record.Goal.Owns(path) {
			users[path] = append(users[path], cmp.Or(names[id], "the container "+text.Clean(id, 128)))
		}
	}
	return users, nil
}
