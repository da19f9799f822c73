package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/pods"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/rescue"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// explanation is part of the JSON output.
type explanation struct {
	inventory.Container
	Processes []*process         `json:"processes"`
	Findings  []diagnose.Finding `json:"findings"`
	// Failed is given with the first of a pod's containers.
	Failed []pods.Ended `json:"failed_in_pod,omitempty"`
	// Mistyped likewise.
	Mistyped []string          `json:"mistyped_annotations,omitempty"`
	Origins  []settings.Origin `json:"setting_origins,omitempty"`

	empty bool // it is the sandbox of a pod in which nothing else runs
}

func explainCommand() *cobra.Command {
	var o options
	var pid int
	cmd := &cobra.Command{
		Use:     "explain CONTAINER|POD | --pid N",
		Short:   "Show a container's processes, why it leaks, and how to fix it",
		Example: "  reapctl explain kube-system/kube-proxy-node1\n  reapctl explain 3f2a9c\n  reapctl explain --pid 812",
		Args:    oneTarget("pid"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return o.explainProcess(cmd, pid)
			}
			containers, err := o.read(cmd, args)
			if err != nil {
				return err
			}
			containers = withoutIdleSandboxes(containers)
			explanations := o.explainAll(cmd, containers)
			if o.json {
				return cmp.Or(writeJSON(cmd.OutOrStdout(), explanations, []processExplanation{}), incomplete(containers))
			}
			pages := make([]string, len(explanations))
			for i, e := range explanations {
				pages[i] = e.text()
			}
			_, err = io.WriteString(cmd.OutOrStdout(), strings.Join(pages, "\n\n"))
			return cmp.Or(err, incomplete(containers))
		},
	}
	cmd.Flags().IntVar(&pid, "pid", 0, "explain the one process with the pid `N` on the host")
	return o.attach(cmd, defaultTimeout)
}

// explainAll adds to containers what is too dear for status to find out.
func (o *options) explainAll(cmd *cobra.Command, containers []inventory.Container) []explanation {
	ctx, rules, inhabited := cmd.Context(), o.rules(cmd), inhabited(containers)
	d, _, _ := locate(cmd) // it was found a moment ago
	explanations, asked := make([]explanation, len(containers)), map[string]bool{}
	var group sync.WaitGroup
	for i := range containers {
		c, e := &containers[i], &explanations[i]
		if !c.Sandbox && (!c.Bundle.Ours || c.ShimStandsBy()) {
			c.Refusal = byHand(rules.Container(ctx, c.Bundle))
		}
		if !c.Agent {
			e.Origins = origins(*c)
		} else if c.Settings != nil {
			e.Origins = rules.Origins(ctx, c.Bundle)
		}
		if pod := c.Bundle.SandboxID; pod != "" && !asked[pod] {
			asked[pod], e.empty = true, !inhabited[pod]
			group.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, o.timeout)
				defer cancel()
				e.Failed, _ = pods.Failed(ctx, d.Address, pod) // containerd need not be running
				mistyped, _ := pods.Mistyped(ctx, d.Address)
				e.Mistyped = pods.Of(mistyped, c.Pod)
			})
		}
		group.Go(func() {
			e.Processes = []*process{}
			if c.State == inventory.Running {
				scope, err := inventory.Scope(ctx, c.Bundle, o.timeout)
				if err == nil {
					e.Processes, err = o.examine(ctx, c, scope)
				}
				if err != nil {
					c.Error = cmp.Or(c.Error, err.Error())
				}
			}
			e.Container, e.Findings = *c, diagnose.Container(*c)
		})
	}
	group.Wait()
	return explanations
}

// byHand returns why `reapctl collect` would take nothing, given what the rules say.
func byHand(s settings.Settings, refusal *rescue.Refusal) *rescue.Refusal {
	if refusal != nil && refusal.Reason != rescue.AnnotationsUnknown {
		return refusal
	}
	if s.LeftAlone != "" {
		return &rescue.Refusal{Reason: model.SkipReason(policy.LeftAlone), Detail: s.LeftAlone}
	}
	return nil
}

// examine returns the tree of processes, and adds to c its parents' programs and,
// if no shim has told it, the evidence.
func (o *options) examine(ctx context.Context, c *inventory.Container, scope census.Container) ([]*process, error) {
	if c.Zombies > 0 && !c.Agent && (c.OneProcess || !c.Bundle.Ours || c.ShimStandsBy()) {
		ctx, cancel := context.WithTimeout(ctx, policy.Settle+o.timeout)
		defer cancel()
		// The census without the evidence is still true.
		if examined, err := rescue.Examine(ctx, scope); err == nil {
			c.Census = examined
		}
	}
	processes, err := inventory.Tree(ctx, scope, o.timeout)
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	c.Programs = map[int]inventory.Program{}
	for _, p := range c.Parents {
		c.Programs[p.HostPID] = inventory.ProgramOf(ctx, p.HostPID, o.timeout)
	}
	return buildTree(processes), err
}

func (e explanation) text() string {
	var out strings.Builder
	title := e.Bundle.Label()
	if e.Sandbox {
		title += " (sandbox)"
	}
	fmt.Fprintln(&out, clean(title))
	if e.Pod.Name != "" {
		field(&out, "ID", e.ID)
	}
	field(&out, "Shim", strings.TrimSpace(e.Shim+" "+e.ShimVersion))
	if e.State != inventory.Running {
		field(&out, "State", string(e.State))
	}
	field(&out, "Error", e.Error)
	field(&out, "Config", e.ConfigError)
	switch {
	case e.Init.Injected:
		field(&out, "Init", "PID 1 is reapshim's init")
	case e.Bundle.Ours && e.Init.Reason != "":
		field(&out, "Init", fmt.Sprintf("left out (%s): %s", e.Init.Reason, e.Init.Detail))
	}
	e.writeSettings(&out)
	e.writeBody(&out)
	for _, c := range e.Failed {
		fmt.Fprintln(&out)
		field(&out, "Failed", fmt.Sprintf("The pod's container %q is not running: it ended with %d (%s). %s", c.Name, c.ExitCode, c.Reason, c.Message))
		field(&out, "Fix", "Its zombies ended with it. If it could no longer fork, its log says so (kubectl logs --previous), and explain names the leak while it runs.")
	}
	return out.String()
}

// writeBody writes what is the same for a container and for one process.
func (e explanation) writeBody(out io.Writer) {
	if e.Refusal != nil && len(e.Findings) == 0 {
		field(out, "Refused", "reapctl collects nothing here: "+e.Refusal.Detail)
	}
	if e.Census != nil && e.Pids.Used > 0 {
		field(out, "Pids", describePids(e.Pids))
		if e.PodPids.Limit > 0 {
			field(out, "Pod pids", describePids(e.PodPids))
		}
	}

	if len(e.Processes) > 0 {
		fmt.Fprintln(out)
		writeTree(out, e.Processes)
	}
	for _, f := range e.Findings {
		fmt.Fprintln(out)
		field(out, "Shape", f.Shape)
		field(out, "What", f.What)
		field(out, "Command", f.Command)
		field(out, "Outlook", f.Outlook)
		field(out, "Action", f.Action)
		field(out, "Fix", f.Fix)
		if f.Next != "" { // unwrapped, so that it can be pasted
			fmt.Fprintf(out, "  Next:     %s\n", clean(f.Next))
		}
	}
	switch {
	case e.empty:
		fmt.Fprintln(out, "\n  No container of the pod is running, so there is nothing to count.")
	case len(e.Findings) == 0 && e.Census != nil:
		fmt.Fprintln(out, "\n  No zombies.")
	}
}

func describePids(p model.Pids) string {
	text := fmt.Sprintf("%d used, no limit", p.Used)
	if p.Limit > 0 {
		text = fmt.Sprintf("%d used of %d", p.Used, p.Limit)
	}
	if p.Lent > 0 {
		text += fmt.Sprintf("; %d more are on loan for its zombies", p.Lent)
	}
	if p.FailedForks > 0 {
		text += "; " + diagnose.Count(p.FailedForks, "fork") + " refused"
	}
	return text
}

// field writes a labelled paragraph, unless it is empty.
func field(out io.Writer, label, value string) {
	const width = 68
	label += ":"
	var line string
	flush := func() {
		fmt.Fprintf(out, "  %-9s %s\n", label, line)
		label, line = "", ""
	}
	for word := range strings.FieldsSeq(clean(value)) {
		if line != "" && len(line)+1+len(word) > width {
			flush()
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	if line != "" {
		flush()
	}
}
