package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

// hostOrphans is the shape of orphans in the host's PID namespace. They never
// pile up, so a census knows only the other shapes.
const hostOrphans = "host-orphans"

// Findings returns a target's findings, the largest pile first.
func Findings(c record.Target, collect Command) []record.Finding {
	findings := []record.Finding{}
	for _, l := range leaksOf(c) {
		findings = append(findings, l.finding(collect))
	}
	if c.Totals == nil {
		return findings
	}
	if n := c.Totals.ReapedByInit; n > 0 {
		findings = append(findings, record.Finding{
			Verdict: record.Contained,
			Shape:   model.Orphans,
			What:    "Processes outlive their parents and are left to PID 1" + recentNames(c) + ".",
			Action:  fmt.Sprintf("reapshim's init is PID 1 and has reaped %s.", Count(n, "orphan")),
			Fix:     "Nothing is needed here. Without reapshim the image needs an init, such as tini, as its entrypoint.",
		})
	}
	if n := c.Totals.ReapedByShim; n > 0 {
		findings = append(findings, record.Finding{
			Verdict: record.Contained,
			Shape:   hostOrphans,
			What:    "Processes in the host's PID namespace outlive their parents.",
			Action:  fmt.Sprintf("The shim, as their subreaper, has reaped %s.", Count(n, "orphan")),
			Fix:     "Nothing is needed.",
		})
	}
	return findings
}

func (l leak) finding(collect Command) record.Finding {
	p := l.pile()
	f := record.Finding{
		Verdict: l.verdict(), Shape: p.Shape, Program: p.Name,
		Zombies: l.held.Zombies, Parents: l.parents, Collected: l.cleared.Zombies,
		Origin:  model.Origin{Cause: l.cause(), Chains: p.Chains},
		Probes:  l.probes(),
		What:    l.what(),
		Command: l.c.Programs[p.HostPID].Command,
		Outlook: sentences(l.outlook(), l.otherLimits()),
		Action:  sentences(l.action(), l.particulars()),
		Fix:     sentences(l.fix(), l.harmOfOne()),
		Next:    l.next(collect),
	}
	if l.mayBeOwn() {
		f.Source = l.source()
	}
	return f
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

// sentences joins those that are not empty.
func sentences(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), " ")
}
