package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

// maxHostRows bounds the table, not the JSON.
const maxHostRows = 20

// Status writes the tables of status.
func Status(out io.Writer, status record.Status) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POD\tCONTAINER\tID\tSHIM\tINIT\tZOMBIES\tPARENT\tREAPED\tCOLLECTED\tPIDS")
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
type Cells struct{ Name, Zombies, Parent, Pids string }

// CellsOf returns a target's cells.
func CellsOf(c record.Target) Cells {
	cells := Cells{Name: c.Name, Zombies: string(c.State)}
	if c.Sandbox {
		cells.Name = "(sandbox)"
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
	return []string{c.Pod.String(), cells.Name, ShortID(c.ID), shim, pid1, cells.Zombies, cells.Parent, reaped, collected, cells.Pids}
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
			note("Some containers run as under the stock shim, because the node's config was broken when they were created: %s", c.ConfigError)
		}
		if c.ShimPanics > 0 {
			note("%s: the shim has contained %s; see containerd's log", cmp.Or(c.Pod.String(), label), Count(c.ShimPanics, "internal error"))
		}
		if c.Census == nil {
			continue
		}
		for _, p := range c.Parents {
			if p.Skip != nil {
				note("%s: cannot collect from %s[%d] (%s): %s", label, p.Name, p.PID, p.Skip.Reason, p.Skip.Detail)
			}
		}
	}
	if len(containers) > 0 && containers[0].Held() > 0 {
		note("For the cause and the fix: reapctl explain %s", ShortID(containers[0].ID))
	}
	return notes
}

func writeHost(table io.Writer, parents []record.HostProcess) {
	fmt.Fprintln(table, "\nHOST PROCESS\tUNIT OR CGROUP\tZOMBIES\tPIDS")
	var notes []string
	var hint string
	for _, p := range parents[:min(len(parents), maxHostRows)] {
		cells := CellsOf(record.Target{State: record.Unknown, Census: p.Census})
		Row(table, p.Label(), cmp.Or(p.Unit, p.Cgroup), cells.Zombies, cells.Pids)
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
