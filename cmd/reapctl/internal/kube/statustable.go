package kube

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

func (r row) label() string {
	switch {
	case r.host != nil:
		return r.host.Name + " on " + r.Node
	case r.Pod.Name == "":
		return r.ID + " on " + r.Node
	}
	return r.Label()
}

func (s *clusterStatus) writeText(out io.Writer, rows []row) error {
	silent := s.silent()
	if len(rows)+len(silent) > 0 {
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAMESPACE\tPOD\tCONTAINER\tOWNER\tNODE\tZOMBIES\tPARENT\tCOLLECTED\tPIDS")
		for _, r := range rows {
			report.Row(table, r.cells()...)
		}
		for _, n := range silent {
			state := "no-answer"
			if n.agent.err != nil {
				state = "no-agent"
			}
			report.Row(table, "", "", "", "", n.name, state, "", "", "")
		}
		fmt.Fprintln(table)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	for _, note := range s.footnotes(rows) {
		if _, err := fmt.Fprintln(out, report.Clean(note)); err != nil {
			return err
		}
	}
	return nil
}

func (r row) cells() []string {
	cells := report.CellsOf(r.Target)
	name := cmp.Or(cells.Name, report.ShortID(r.ID))
	owner := r.Owner.String()
	if r.host != nil {
		name = "(host)"
		owner = r.host.Unit
	}
	if r.Error != "" {
		cells.Zombies += "(!)"
	}
	if cells.Parent == "" && r.LastCollected != nil {
		cells.Parent = r.LastCollected.ParentName
	}
	var collected string
	if r.Collected() > 0 {
		collected = strconv.FormatUint(r.Collected(), 10)
	}
	return []string{r.Pod.Namespace, r.Pod.Name, name, owner, r.Node, cells.Zombies, cells.Parent, collected, cells.Pids}
}

// footnotes says what does not fit in a cell. It always says how many nodes
// answered, so that an empty table cannot be taken for a healthy cluster.
func (s *clusterStatus) footnotes(rows []row) []string {
	const shown = 10
	var problems []string
	for _, n := range s.nodes {
		if n.err != nil {
			problems = append(problems, fmt.Sprintf("(!) %s: %v", n.name, n.err))
		}
		if n.omitted > 0 {
			problems = append(problems, fmt.Sprintf("(!) %s: %s with smaller piles did not fit in its answer", n.name, report.Count(n.omitted, "container")))
		}
	}
	leaking := 0
	var ownerErr error
	for _, r := range rows {
		if r.Error != "" {
			problems = append(problems, fmt.Sprintf("(!) %s: %s", r.label(), r.Error))
		}
		if r.Leaks() && r.host == nil {
			leaking++
		}
		if r.ownerErr != nil && !apierrors.IsNotFound(r.ownerErr) {
			ownerErr = r.ownerErr
		}
	}
	if len(problems) > shown {
		problems = append(problems[:shown], fmt.Sprintf("(!) and %d more, which -o json lists", len(problems)-shown))
	}
	notes := slices.Concat(problems, s.notes)
	if ownerErr != nil {
		notes = append(notes, "Some owners are not shown: "+ownerErr.Error())
	}

	summary := fmt.Sprintf("%d of %s answered, with %s", len(s.nodes)-len(s.silent()), report.Count(len(s.nodes), "node"), report.Count(leaking, "leaking container"))
	if len(s.nodes) > 0 && s.nodes[0].query.namespace != "" {
		summary += " in the namespace " + s.namespace
	}
	notes = append(notes, summary+".")
	// The hint is for pasting into a shell, so it takes no name that is not one.
	if i := slices.IndexFunc(rows, func(r row) bool { return r.Leaks() && isName(r.Pod.Namespace) && isName(r.Pod.Name) }); i >= 0 {
		notes = append(notes, "For the cause and the fix: "+s.hint("explain", rows[i].Pod.Namespace, rows[i].Pod.Name))
	}
	if i := slices.IndexFunc(rows, func(r row) bool { return r.host != nil }); i >= 0 {
		notes = append(notes, fmt.Sprintf("A process outside any pod holds zombies. On %s: reapctl explain --pid %d", rows[i].Node, rows[i].host.PID))
	}
	return notes
}

func (s *clusterStatus) writeJSON(out io.Writer, rows []row) error {
	type nodeState struct {
		Name    string `json:"name"`
		Error   string `json:"error,omitempty"`
		Omitted int    `json:"omitted,omitempty"`
	}
	type container struct {
		record.Target
		placement
	}
	type process struct {
		record.HostProcess
		placement
	}
	var document struct {
		record.Document[container, process]
		Nodes []nodeState `json:"nodes"`
		Notes []string    `json:"notes,omitempty"`
	}
	document.Document = record.NewDocument[container, process](nil, nil)
	document.Nodes = []nodeState{}
	document.Notes = s.notes
	for _, r := range rows {
		if r.host != nil {
			document.Host = append(document.Host, process{*r.host, r.placement})
		} else {
			document.Containers = append(document.Containers, container{r.Target, r.placement})
		}
	}
	for _, n := range s.nodes {
		state := nodeState{Name: n.name, Omitted: n.omitted}
		if n.err != nil {
			state.Error = report.Clean(n.err.Error())
		}
		document.Nodes = append(document.Nodes, state)
	}
	return report.JSON(out, document)
}
