package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// maxCallSites is as many as shim/api promises.
const maxCallSites = 8

// AddFindings completes explanations, and returns the error that explain ends with.
func AddFindings(explanations []record.Explanation, collect Command) error {
	targets := make([]record.Target, len(explanations))
	for i, e := range explanations {
		explanations[i].Findings = Findings(e.Target, collect)
		explanations[i].Verdict = VerdictOf(e.Target)
		explanations[i].Risk = risk(e)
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
		writeFinding(out, f)
	}
	switch {
	case e.EmptyPod:
		fmt.Fprintln(out, "\n  No container of the pod is running, so there is nothing to count.")
	case len(e.Findings) == 0 && e.Census != nil:
		fmt.Fprintln(out, "\n  No zombies.")
	}
	if e.Risk != "" || e.Misjudged() {
		fmt.Fprintln(out)
		field(out, "Risk", e.Risk)
		field(out, "Warning", Misjudgement(e.Target))
	}
}

func writeFinding(out io.Writer, f record.Finding) {
	field(out, "Verdict", string(f.Verdict))
	field(out, "What", f.What)
	field(out, "Command", f.Command)
	field(out, "Outlook", f.Outlook)
	field(out, "Action", f.Action)
	if f.Next != "" {
		unwrapped(out, "Next", f.Next)
	}
	field(out, "Fix", f.Fix)
	heading, lines := callSites(f.Source, maxCallSites)
	if heading != "" {
		lines = slices.Insert(lines, 0, heading)
	}
	unwrapped(out, "Line", lines...)
}

// inits are the programs that reap orphans as PID 1.
var inits = []string{"catatonit", "docker-init", "dumb-init", "init", "pause", "podman-init", "runsvdir", "s6-svscan", "systemd", "tini", "tini-static"}

// risk tells of the harm that orphans can do to a PID 1 without any pile.
func risk(e record.Explanation) string {
	i := slices.IndexFunc(e.Processes, func(p record.Process) bool { return p.PID == 1 })
	if i < 0 || e.Init.Injected || e.Sandbox {
		return ""
	}
	switch name := e.Processes[i].Name; {
	case name == "postgres" || name == "postmaster":
		return "PostgreSQL is PID 1, so it adopts every orphan, such as a probe's. It takes one that fails for a crashed backend, " +
			"and restarts all sessions. That leaves no zombie to collect. Only an init cures it: " + initAdvice(e.Target)
	case !e.Leaks() && !slices.Contains(inits, name):
		return "PID 1 is no init. If a script hangs while it polls a dead daemon with kill -0, or PID 1 takes an orphan's exit for its own child's, " +
			"only an init cures that: " + initAdvice(e.Target)
	}
	return ""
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
	var lines []string
	for _, o := range e.Origins {
		if matters(o, e.Target) {
			lines = append(lines, fmt.Sprintf("%s=%s (%s)", o.Key, o.Value, o.From))
		}
	}
	if e.Rehearses() {
		lines = append(lines, fmt.Sprintf("It rehearses collect=%s.", e.Settings.Rehearsal))
	}
	switch {
	case lines == nil:
	case e.Agent:
		lines = append(lines, "The node config applies within seconds, an annotation only in a new pod.")
	default:
		lines = append(lines, "The node config applies within seconds; init and annotations at a restart.")
	}
	unwrapped(out, "Settings", lines...)
	for _, sentence := range e.Mistyped {
		field(out, "Typo", sentence)
	}
}

// matters reports whether a setting does anything for a container.
func matters(o settings.Origin, c record.Target) bool {
	if c.Settings == nil {
		return true
	}
	mode := c.Settings.Rehearsed().Collect
	switch o.Key {
	case "init":
		return c.Ours() && c.Settings.LeftAlone == ""
	case "signals":
		return c.Init.Injected
	case "grace":
		return mode != settings.CollectOff
	case "max-zombies":
		chosen := !strings.HasPrefix(o.From, "the default")
		return mode == settings.CollectBounded || mode == settings.CollectAuto && chosen
	}
	return true
}
