package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

// maxHostRows bounds the table, not the JSON.
const maxHostRows = 20

// Status writes the tables of status.
func Status(out io.Writer, status record.Status) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POD\tCONTAINER\tID\tSHIM\tINIT\tZOMBIES\tPARENT\tREAPED\tCOLLECTED\tPIDS\tVERDICT")
	for _, c := range status.Containers {
		Row(table, statusRow(c)...)
	}
	writeNotes(table, statusNotes(status.Containers))
	if len(status.Host) > 0 {
		writeHost(table, status.Host)
	}
	return table.Flush()
}

func writeNotes(out io.Writer, notes []string) {
	if len(notes) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
	}
}

// TooMany returns the error of --fail-at, given the largest pile.
func TooMany(label string, zombies int, limit uint) error {
	if limit == 0 || uint(max(zombies, 0)) < limit {
		return nil
	}
	return exitcode.With(exitcode.Found, fmt.Errorf("%s holds %s", Clean(label), Count(zombies, "zombie")))
}

// Incomplete returns the error for containers that could not be read in full.
func Incomplete(containers []record.Target) error {
	n := 0
	for _, c := range containers {
		if c.Error != "" {
			n++
		}
	}
	if n == 0 {
		return nil
	}
	return exitcode.With(exitcode.Incomplete, fmt.Errorf("%s could not be read in full", Count(n, "container")))
}

// Cells are the columns that every table has for a target.
type Cells struct{ Name, Zombies, Parent, Pids, Verdict string }

// CellsOf returns a target's cells.
func CellsOf(c record.Target) Cells {
	cells := Cells{Name: c.Name, Zombies: string(c.State), Verdict: VerdictCell(VerdictOf(c), c.WouldCollect(), c.Rehearses())}
	if c.Sandbox {
		cells.Name = "(sandbox)"
	}
	if c.LastCollected != nil {
		cells.Parent = c.LastCollected.ParentName
	}
	if c.Census == nil {
		return cells
	}
	cells.Zombies = strconv.Itoa(c.Zombies)
	cells.Pids = pidsCell(c.Census)
	if c.Truncated {
		cells.Zombies += "+"
	}
	if len(c.Parents) > 0 {
		cells.Parent = fmt.Sprintf("%s[%d]", c.Parents[0].Name, c.Parents[0].PID)
	}
	if len(c.Parents) > 1 {
		cells.Parent += ",..."
	}
	return cells
}

// VerdictCell shows a verdict in a table, with the forecast under report-only.
func VerdictCell(verdict record.Verdict, wouldCollect int, rehearses bool) string {
	if !rehearses || verdict == "" {
		return string(verdict)
	}
	return fmt.Sprintf("%s, would collect %d", verdict, wouldCollect)
}

// pidsCell shows the tightest limit in a table, as "12/100" or "12/100(pod)".
func pidsCell(c *model.Census) string {
	switch pids, pod := c.Tightest(); {
	case pod:
		return fmt.Sprintf("%d/%d(pod)", pids.Used, pids.Limit)
	case pids.Limit > 0:
		return fmt.Sprintf("%d/%d", pids.Used, pids.Limit)
	case pids.Used > 0:
		return fmt.Sprint(pids.Used)
	}
	return ""
}

func statusRow(c record.Target) []string {
	shim := c.Shim
	if c.Error != "" {
		shim += "(!)"
	}
	var pid1, reaped, collected string
	switch {
	case c.Init.Injected:
		pid1 = "yes"
	case c.Ours() && c.Init.Reason != "":
		pid1 = "no:" + string(c.Init.Reason)
	}
	if t := c.Totals; t != nil {
		reaped = strconv.FormatUint(model.Sum(t.ReapedByInit, t.ReapedByShim), 10)
		collected = strconv.FormatUint(t.Collected, 10)
	}
	cells := CellsOf(c)
	return []string{c.Pod.String(), cells.Name, ShortID(c.ID), shim, pid1, cells.Zombies, cells.Parent, reaped, collected, cells.Pids, cells.Verdict}
}

// statusNotes says below the table what does not fit in a cell.
func statusNotes(containers []record.Target) []string {
	var notes []string
	note := func(format string, args ...any) {
		if line := Clean(fmt.Sprintf(format, args...)); !slices.Contains(notes, line) {
			notes = append(notes, line)
		}
	}
	inhabited := record.Inhabited(containers)
	for _, c := range containers {
		label := c.Label()
		if c.Error != "" {
			note("(!) %s: %s", label, c.Error)
		}
		if c.Sandbox && !inhabited[c.ID] {
			note("%s: no container of the pod is running. For the cause: reapctl explain %[1]s", label)
		}
		if c.ConfigError != "" {
			note("Nothing is collected while the node's config is broken: %s", c.ConfigError)
		}
		if c.ShimPanics > 0 {
			note("%s: the shim has contained %s; see containerd's log", cmp.Or(c.Pod.String(), label), Count(c.ShimPanics, "internal error"))
		}
		if c.Census == nil {
			continue
		}
		if c.ForkRecordError != "" {
			note("%s", noForkRecord(c))
		}
		for _, l := range leaksOf(c) {
			if p := l.held; p.Skip != nil {
				note("%s: cannot collect from %s[%d] (%s): %s", label, p.Name, p.PID, p.Skip.Reason, p.Skip.Detail)
			}
		}
	}
	for _, line := range RehearsalNotes(containers) {
		note("%s", line)
	}
	if i := Worst(containers); i >= 0 {
		note("For the cause and the fix: reapctl explain %s", ShortID(containers[i].ID))
	}
	return notes
}

// Worst returns the index of the first target with the worst verdict, among those
// that have zombies to tell of, or -1.
func Worst(targets []record.Target) int {
	for _, verdict := range record.Verdicts {
		if i := slices.IndexFunc(targets, func(c record.Target) bool { return c.Leaks() && VerdictOf(c) == verdict }); i >= 0 {
			return i
		}
	}
	return -1
}

// RehearsalNotes says what would have been collected without report-only, and why.
// The text is raw.
func RehearsalNotes(containers []record.Target) (notes []string) {
	const shown = 10
	var rehearsing, held, would, from int
	var warnings []string
	byReason := map[string]int{}
	for _, c := range containers {
		if c.Misjudged() {
			warnings = append(warnings, fmt.Sprintf("(!) %s: %s", c.Label(), Misjudgement(c)))
		}
		if !c.Rehearses() || c.Census == nil {
			continue
		}
		rehearsing++
		held += c.Zombies
		would += c.WouldCollect()
		from += min(max(c.WouldCollect(), 0), 1)
		for _, p := range c.Parents {
			if f := p.Forecast; f != nil && f.WouldCollect > 0 {
				byReason[f.Reason] += f.WouldCollect
			}
		}
	}
	if rehearsing == 0 {
		return nil
	}
	summary := fmt.Sprintf("Report-only: reapshim would have collected %d of %s", would, Count(held, "zombie"))
	if would > 0 {
		var reasons []string
		for _, reason := range slices.Sorted(maps.Keys(byReason)) {
			reasons = append(reasons, fmt.Sprintf("%d %s", byReason[reason], cmp.Or(becauses[policy.Reason(reason)], "for the reason "+reason)))
		}
		summary += fmt.Sprintf(", from %s: %s", Count(from, "container"), strings.Join(reasons, ", "))
	}
	if len(warnings) > shown {
		warnings = append(warnings[:shown], fmt.Sprintf("(!) and %d more, whose waited_after_all -o json gives", len(warnings)-shown))
	}
	return append(warnings, summary+".")
}

var becauses = map[policy.Reason]string{
	policy.Evidence:   "on evidence that their parent never waits",
	policy.Leaker:     "from a pile that grew past max-zombies",
	policy.Pressure:   "at a limit",
	policy.ForkFailed: "after a fork had failed",
	policy.Eager:      "because collect is eager",
}

func writeHost(table io.Writer, parents []record.HostProcess) {
	fmt.Fprintln(table, "\nHOST PROCESS\tUNIT OR CGROUP\tZOMBIES\tPIDS\tVERDICT")
	var notes []string
	var hint string
	for _, p := range parents[:min(len(parents), maxHostRows)] {
		cells := CellsOf(record.Target{State: record.Unknown, Census: p.Census})
		Row(table, p.Label(), cmp.Or(p.Unit, p.Cgroup), cells.Zombies, cells.Pids, cells.Verdict)
		if p.Census == nil {
			notes = append(notes, Clean(fmt.Sprintf("(!) %s: %s", p.Label(), p.Error)))
		} else if hint == "" && !p.Refused {
			hint = fmt.Sprintf("For the cause and the fix: reapctl explain --pid %d", p.PID)
		}
	}
	if more := len(parents) - maxHostRows; more > 0 {
		notes = append(notes, fmt.Sprintf("%d more hold fewer; -o json has them all.", more))
	}
	if hint != "" {
		notes = append(notes, hint)
	}
	writeNotes(table, notes)
}
