package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

// hostOrphans is the shape of orphans in the host's PID namespace. They never
// pile up, so a census knows only the other shapes.
const hostOrphans = "host-orphans"

// ptraceForbidden is package collect's reason, which only Linux can import.
const ptraceForbidden model.SkipReason = "ptrace-forbidden"

// fewHelpers is the most that an entrypoint script is likely to leave behind.
const fewHelpers = 3

// Findings returns a target's findings, the largest pile first.
func Findings(c record.Target, collect Command) []record.Finding {
	findings := []record.Finding{}
	var collectedFrom string
	if c.LastCollected != nil {
		collectedFrom = c.LastCollected.ParentName
	}
	told := false // of the collections
	if c.Census != nil {
		for _, p := range c.Parents {
			findings = append(findings, PileFinding(c, p, collect))
			told = told || p.Name == collectedFrom
		}
	}
	if c.Totals == nil {
		return findings
	}
	if c.Totals.Collected > 0 && !told {
		findings = append(findings, CollectedFinding(c))
	}
	if n := c.Totals.ReapedByInit; n > 0 {
		findings = append(findings, record.Finding{
			Shape:  model.Orphans,
			What:   "Processes outlive their parents and are left to PID 1" + recentNames(c) + ".",
			Action: fmt.Sprintf("reapshim's init is PID 1 and has reaped %s.", Count(n, "orphan")),
			Fix:    "Nothing is needed here. Without reapshim the image needs an init, such as tini, as its entrypoint.",
		})
	}
	if n := c.Totals.ReapedByShim; n > 0 {
		findings = append(findings, record.Finding{
			Shape:  hostOrphans,
			What:   "Processes in the host's PID namespace outlive their parents.",
			Action: fmt.Sprintf("The shim, as their subreaper, has reaped %s.", Count(n, "orphan")),
			Fix:    "Nothing is needed.",
		})
	}
	return findings
}

// PileFinding describes one pile of zombies.
func PileFinding(c record.Target, p model.Pile, collect Command) record.Finding {
	f := record.Finding{Shape: p.Shape, Program: p.Name, Zombies: p.Zombies, Action: action(c, p)}
	pile := fmt.Sprintf("%q (pid %d) holds %s (%s)", p.Name, p.PID, Count(p.Zombies, "zombie"), children(p))
	switch p.Shape {
	case model.Orphans:
		f.What = pile + ": orphans that it adopted and does not reap."
		if p.PID == 1 {
			f.What = pile + ": orphans that it adopted as PID 1 and does not reap."
		}
		f.Fix = fixOrphans(c)
	case model.Either:
		f.What = pile + ": its own children, or orphans that it adopted as PID 1. It has not waited for them."
		f.Fix = fixNeglect(p) + " If they are orphans instead: " + fixOrphans(c)
	default:
		f.What = pile + ": children that it has not waited for."
		f.Fix = fixNeglect(p)
	}
	f.What += fromProbes(p)
	f.Command = c.Programs[p.HostPID].Command
	f.Outlook = outlook(c, p)
	f.Next = next(c, p, collect)
	return f
}

// CollectedFinding describes a leak that the collector has cleared. The container must
// have Totals.
func CollectedFinding(c record.Target) record.Finding {
	f := record.Finding{
		Shape:  model.Neglected,
		What:   "A program does not wait for its children.",
		Action: fmt.Sprintf("reapshim has collected %s in this container.", Count(c.Totals.Collected, "zombie")),
		Fix:    fixNeglect(model.Pile{}),
	}
	if last := c.LastCollected; last != nil && last.ParentName != "" {
		f.Program = last.ParentName
		f.What = fmt.Sprintf("%q does not wait for its children, most recently %q.", last.ParentName, last.Name)
		if last.Evidence.Orphan() {
			f.Shape = model.Orphans
			f.Fix = fixOrphans(c)
			f.What = fmt.Sprintf("%q adopts orphans and does not reap them, most recently %q.", last.ParentName, last.Name)
		}
	}
	f.Action += evidence(c.Totals.CollectedOn)
	return f
}

// evidence returns a sentence for each kind of evidence, the most frequent first.
func evidence(counts map[model.Evidence]uint64) (text string) {
	for _, e := range slices.SortedFunc(maps.Keys(counts), func(a, b model.Evidence) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	}) {
		if e != model.NoEvidence {
			text += fmt.Sprintf(" Evidence for %d (%s): %s", counts[e], e, sentence(cmp.Or(e.Meaning(), "a newer reapctl knows this kind")))
		}
	}
	return text
}

// lost says what a node that refuses ptrace, the record of forks or a loan costs a pile.
func lost(c record.Target, p model.Pile) (text string) {
	if p.Skip != nil && p.Skip.Reason == ptraceForbidden {
		text += " This node refuses ptrace, so no zombie can be collected here."
	}
	if c.Census != nil && c.ForkRecordError != "" {
		text += fmt.Sprintf(" This node refuses the record of forks (%s), so orphans that look like the parent's own children stay.", c.ForkRecordError)
	}
	if text != "" && p.Shape != model.Neglected {
		text += " The annotation reapshim/init: always cures orphans without ptrace or that record."
	}
	if c.Census != nil && c.LoanError != "" {
		text += fmt.Sprintf(" No pids can be lent (%s), so a fork has to fail before a leak is collected.", c.LoanError)
	}
	return text
}

func action(c record.Target, p model.Pile) string {
	switch {
	case c.Refusal != nil:
		return "None, and reapctl collects nothing here: " + sentence(c.Refusal.Detail) + evidence(p.Evidence)
	case c.Kind == record.KindProcess:
		return "None by this command." + byHand(p)
	case c.Agent: // the agent acts, whatever the shim was told
	case !c.Ours():
		return "None by the shim: the container does not run under reapshim." + byHand(p)
	case c.ConfigError != "":
		return "None by the shim: the node's config was broken when the container was created." + byHand(p)
	case c.ShimStandsBy():
		return "None by the shim: the node's config disabled reapshim when the container was created." + byHand(p)
	case p.Reason == "":
		return "Not known: the shim gave no report."
	}

	text := fmt.Sprintf("Leaving them for now (%s): %s", p.Reason, sentence(p.Detail))
	if keptInCheck(c, p) {
		text = fmt.Sprintf("Keeping the leak in check (%s): reapshim collects from it whenever it passes a limit, or a max-zombies that has been set.", p.Reason)
	} else if p.Due > 0 {
		text = fmt.Sprintf("Collecting %d (%s): %s", p.Due, p.Reason, sentence(p.Detail))
	} else if p.Reason == string(policy.Evidence) {
		text = fmt.Sprintf("Collecting within seconds (%s): %s", p.Reason, sentence(p.Detail))
	}
	if p.Reason != string(policy.Evidence) {
		text += evidence(p.Evidence)
	}
	if p.Skip != nil {
		text += fmt.Sprintf(" The last attempt was skipped (%s): %s", p.Skip.Reason, sentence(p.Skip.Detail))
	}
	if age := time.Duration(p.DeadForSeconds) * time.Second; age > 0 {
		text += fmt.Sprintf(" The oldest has been dead for at least %v.", age)
	}
	if c.Totals != nil && c.Totals.Collected > 0 {
		text += fmt.Sprintf(" So far %d have been collected in this container.", c.Totals.Collected)
	}
	return text + lost(c, p)
}

func fixNeglect(p model.Pile) string {
	fix := "The program must wait for every child that it starts (waitpid in C, Cmd.Wait in Go, Popen.wait in Python)."
	killed := 0
	for _, group := range p.Children {
		killed += group.Killed
	}
	if killed > p.Zombies/2 {
		fix += " These died of a signal: killing a child does not replace the wait."
	}
	if p.FromStartup && p.Zombies <= fewHelpers {
		fix += " These date from its first seconds, so they may come from an entrypoint that runs `helper & exec program`:" +
			" then the script should wait for the helper, or start it as `(helper &)` under an init."
	}
	return fix
}

func fixOrphans(c record.Target) string {
	switch {
	case c.Kind == record.KindProcess && c.ID == "":
		return "A program that adopts orphans must reap them."
	case !c.Ours():
		return "PID 1 must reap orphans. Run the container under reapshim, or give the image an init, such as tini, as its entrypoint."
	case c.Init.Reason == "":
		return "PID 1 must reap orphans. Give the image an init, such as tini, as its entrypoint."
	}
	left := fmt.Sprintf("PID 1 must reap orphans, and reapshim's init was left out (%s). ", c.Init.Reason)
	switch c.Init.Reason {
	case "never":
		return left + "The setting init=never turned it off. Remove that and recreate the pod, or give the image an init, such as tini."
	case "not-asked":
		return left + "The collector clears them within seconds. To have them reaped at once, annotate the pod with reapshim/init: auto."
	case "may-need-pid1":
		return left + "The collector clears them within seconds. If the program does not need to be PID 1, reapshim/init: always reaps them at once."
	default:
		return left + "Give the image an init, such as tini, as its entrypoint."
	}
}

// children names the most frequent of a parent's zombies.
func children(p model.Pile) string {
	const shown = 3
	var parts []string
	rest := p.Zombies
	for _, group := range p.Children[:min(len(p.Children), shown)] {
		part := fmt.Sprintf("%d %q", group.Count, group.Name)
		if group.Failed > 0 {
			part += fmt.Sprintf(" of which %d failed", group.Failed)
		}
		parts = append(parts, part)
		rest -= group.Count
	}
	if rest > 0 {
		parts = append(parts, Count(rest, "other"))
	}
	return strings.Join(parts, ", ")
}

func recentNames(c record.Target) string {
	var names []string
	seen := map[string]bool{"": true}
	for _, e := range c.RecentExits {
		if e.By == model.ByInit && !seen[e.Name] {
			seen[e.Name] = true
			names = append(names, fmt.Sprintf("%q", e.Name))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ", most recently " + strings.Join(names, ", ")
}

func sentence(s string) string { return strings.TrimSuffix(s, ".") + "." }
