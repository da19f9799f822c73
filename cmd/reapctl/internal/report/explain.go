package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

// AddFindings completes explanations, and returns the error that explain ends with.
func AddFindings(explanations []record.Explanation, collect Command) error {
	targets := make([]record.Target, len(explanations))
	for i, e := range explanations {
		explanations[i].Findings = Findings(e.Target, collect)
		targets[i] = e.Target
	}
	return Incomplete(targets)
}

// Explanations returns the text of explain.
func Explanations(explanations []record.Explanation) string {
	pages := make([]string, len(explanations))
	for i, e := range explanations {
		pages[i] = page(e)
	}
	return strings.Join(pages, "\n\n")
}

// ProcessExplanation returns the text of explain --pid.
func ProcessExplanation(p record.ProcessIdentity, e record.Explanation) string {
	var out strings.Builder
	fmt.Fprintln(&out, p.Label())
	field(&out, "In", e.Label())
	field(&out, "Unit", p.Unit)
	field(&out, "Cgroup", p.Cgroup)
	writeBody(&out, e)
	return out.String()
}

func page(e record.Explanation) string {
	var out strings.Builder
	title := e.Label()
	if e.Sandbox {
		title += " (sandbox)"
	}
	fmt.Fprintln(&out, Clean(title))
	if e.Pod.Name != "" {
		field(&out, "ID", e.ID)
	}
	field(&out, "Shim", strings.TrimSpace(e.Shim+" "+e.ShimVersion))
	if e.State != record.Running {
		field(&out, "State", string(e.State))
	}
	field(&out, "Error", e.Error)
	field(&out, "Config", e.ConfigError)
	switch {
	case e.Init.Injected:
		field(&out, "Init", "PID 1 is reapshim's init")
	case e.Ours() && e.Init.Reason != "":
		field(&out, "Init", fmt.Sprintf("left out (%s): %s", e.Init.Reason, e.Init.Detail))
	}
	writeSettings(&out, e)
	writeBody(&out, e)
	for _, c := range e.Failed {
		fmt.Fprintln(&out)
		field(&out, "Failed", fmt.Sprintf("The pod's container %q is not running: it ended with %d (%s). %s", c.Name, c.ExitCode, c.Reason, c.Message))
		field(&out, "Fix", "Its zombies ended with it. If it could no longer fork, its log says so (kubectl logs --previous), and explain names the leak while it runs.")
	}
	return out.String()
}

// writeBody writes what is the same for a container and for one process.
func writeBody(out io.Writer, e record.Explanation) {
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
			fmt.Fprintf(out, "  Next:     %s\n", Clean(f.Next))
		}
	}
	switch {
	case e.EmptyPod:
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
		text += "; " + Count(p.FailedForks, "fork") + " refused"
	}
	return text
}

func writeSettings(out io.Writer, e record.Explanation) {
	label := "Settings:"
	for _, o := range e.Origins {
		fmt.Fprintf(out, "  %-9s %s\n", label, Clean(fmt.Sprintf("%s=%s (%s)", o.Key, o.Value, o.From)))
		label = ""
	}
	note := "A changed annotation or node config waits for the container's restart."
	if e.Agent {
		note = "The agent sees a changed annotation only in a new pod."
	}
	if e.Origins != nil {
		fmt.Fprintf(out, "  %-9s %s\n", "", note)
	}
	for _, sentence := range e.Mistyped {
		field(out, "Typo", sentence)
	}
}
