package inspect

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/internal/model"
)

// explanation is part of the JSON output.
type explanation struct {
	inventory.Container
	Processes []*process         `json:"processes"`
	Findings  []diagnose.Finding `json:"findings"`
}

func explainCommand() *cobra.Command {
	var o options
	return o.attach(&cobra.Command{
		Use:     "explain CONTAINER|POD",
		Short:   "Show a container's processes, why it leaks, and how to fix it",
		Example: "  reapctl explain kube-system/kube-proxy-node1\n  reapctl explain 3f2a9c",
		Args:    oneTarget,
		RunE: func(cmd *cobra.Command, args []string) error {
			containers, err := o.read(cmd, args)
			if err != nil {
				return err
			}
			containers = withoutIdleSandboxes(containers)
			explanations := make([]explanation, len(containers))
			for i := range containers {
				c := &containers[i]
				tree := []*process{}
				if c.State == inventory.Running {
					processes, err := inventory.Tree(cmd.Context(), c.Bundle, o.timeout)
					if err != nil {
						c.Error = cmp.Or(c.Error, err.Error())
					}
					tree = buildTree(processes)
				}
				explanations[i] = explanation{*c, tree, diagnose.Container(*c)}
			}

			if o.json {
				return cmp.Or(writeJSON(cmd.OutOrStdout(), explanations), incomplete(containers))
			}
			pages := make([]string, len(explanations))
			for i, e := range explanations {
				pages[i] = e.text()
			}
			_, err = io.WriteString(cmd.OutOrStdout(), strings.Join(pages, "\n\n"))
			return cmp.Or(err, incomplete(containers))
		},
	}, defaultTimeout)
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
	if s := e.Settings; s != nil && !s.Disabled {
		field(&out, "Settings", fmt.Sprintf("init=%s signals=%s collect=%s grace=%v max-zombies=%d",
			s.Init, s.Signals, s.Collect, time.Duration(s.GraceSeconds*float64(time.Second)), s.MaxZombies))
	}
	if e.Census != nil {
		field(&out, "Pids", describePids(e.Pids))
		if e.PodPids.Limit > 0 {
			field(&out, "Pod pids", describePids(e.PodPids))
		}
	}

	if len(e.Processes) > 0 {
		fmt.Fprintln(&out)
		writeTree(&out, e.Processes)
	}
	for _, f := range e.Findings {
		fmt.Fprintln(&out)
		field(&out, "Shape", f.Shape)
		field(&out, "What", f.What)
		field(&out, "Action", f.Action)
		field(&out, "Fix", f.Fix)
	}
	if len(e.Findings) == 0 && e.Census != nil {
		fmt.Fprintln(&out, "\n  No zombies.")
	}
	return out.String()
}

func describePids(p model.Pids) string {
	text := fmt.Sprintf("%d used, no limit", p.Used)
	if p.Limit > 0 {
		text = fmt.Sprintf("%d used of %d", p.Used, p.Limit)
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
