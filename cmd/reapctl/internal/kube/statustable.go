package kube

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
	"github.com/reapshim/reapshim/internal/model"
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
		fmt.Fprintln(table, "NAMESPACE\tPOD\tCONTAINER\tOWNER\tNODE\tZOMBIES\tPARENT\tCOLLECTED\tPIDS\tVERDICT")
		for _, r := range s.fold(rows) {
			report.Row(table, r.cells()...)
		}
		for _, n := range silent {
			state := "no-answer"
			if n.agent.err != nil {
				state = "no-agent"
			}
			report.Row(table, "", "", "", "", n.name, state, "", "", "", "")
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

// replicas are the rows that make one finding, the largest pile first.
type replicas []row

// fold joins the rows of one owner's container that have one verdict and one parent.
// Pods that were asked for by name keep their rows.
func (s *clusterStatus) fold(rows []row) (folded []replicas) {
	type finding struct {
		namespace, container, parent string
		owner                        owner
		verdict                      record.Verdict
	}
	named := slices.ContainsFunc(s.nodes, func(n *node) bool { return len(n.query.targets) > 0 })
	index := map[finding]int{}
	for _, r := range rows {
		topics := report.Topics(r.Target)
		// A Node owns all its static pods, which have nothing else in common.
		if named || len(topics) == 0 || r.Error != "" || r.Owner.Kind == "" || r.Owner.Kind == "Node" {
			folded = append(folded, replicas{r})
			continue
		}
		key := finding{r.Pod.Namespace, r.Name, topics[0].Parent, r.Owner, report.VerdictOf(r.Target)}
		if _, known := index[key]; !known {
			index[key] = len(folded)
			folded = append(folded, nil)
		}
		folded[index[key]] = append(folded[index[key]], r)
	}
	return folded
}

// cells adds up the replicas' figures. The other cells are those of the first.
func (all replicas) cells() []string {
	r := all[0]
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
	var zombies, wouldCollect int
	var collected uint64
	nodes := map[string]bool{}
	for _, replica := range all {
		zombies += replica.Held()
		wouldCollect += replica.WouldCollect()
		collected = model.Sum(collected, replica.Collected())
		nodes[replica.Node] = true
	}
	if len(all) > 1 {
		cells.Zombies = strconv.Itoa(zombies)
		cells.Verdict = report.VerdictCell(report.VerdictOf(r.Target), wouldCollect, r.Rehearses())
	}
	var collectedCell string
	if collected > 0 {
		collectedCell = strconv.FormatUint(collected, 10)
	}
	return []string{
		r.Pod.Namespace, andMore(r.Pod.Name, len(all)), name, owner, andMore(r.Node, len(nodes)),
		cells.Zombies, cells.Parent, collectedCell, cells.Pids, cells.Verdict,
	}
}

// andMore names the first of so many, as "web-0(+27)".
func andMore(first string, all int) string {
	if all > 1 {
		return fmt.Sprintf("%s(+%d)", first, all-1)
	}
	return first
}

// tally counts the findings of each verdict, as "1 leaking (28 containers), 2 contained".
func (s *clusterStatus) tally(rows []row) string {
	findings := map[record.Verdict]int{}
	containers := map[record.Verdict]int{}
	for _, all := range s.fold(rows) {
		if r := all[0]; r.Leaks() && r.host == nil {
			findings[report.VerdictOf(r.Target)]++
			containers[report.VerdictOf(r.Target)] += len(all)
		}
	}
	var parts []string
	for _, verdict := range record.Verdicts {
		part := fmt.Sprintf("%d %s", findings[verdict], verdict)
		if containers[verdict] > findings[verdict] {
			part += fmt.Sprintf(" (%d containers)", containers[verdict])
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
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
	targets := make([]record.Target, len(rows))
	var noForkRecord []string
	var ownerErr error
	for i, r := range rows {
		targets[i] = r.Target
		if r.Error != "" {
			problems = append(problems, fmt.Sprintf("(!) %s: %s", r.label(), r.Error))
		}
		if r.Census != nil && r.ForkRecordError != "" && !slices.Contains(noForkRecord, r.Node) {
			noForkRecord = append(noForkRecord, r.Node)
			problems = append(problems, fmt.Sprintf("(!) %s refuses the record of forks, so some orphans stay there: %s", r.Node, r.ForkRecordError))
		}
		if r.ownerErr != nil && !apierrors.IsNotFound(r.ownerErr) {
			ownerErr = r.ownerErr
		}
	}
	if len(problems) > shown {
		problems = append(problems[:shown], fmt.Sprintf("(!) and %d more, which -o json lists", len(problems)-shown))
	}
	notes := slices.Concat(problems, s.notes, report.RehearsalNotes(targets))
	if ownerErr != nil {
		notes = append(notes, "Some owners are not shown: "+ownerErr.Error())
	}

	summary := fmt.Sprintf("%d of %s answered", len(s.nodes)-len(s.silent()), report.Count(len(s.nodes), "node"))
	if len(s.nodes) > 0 && s.nodes[0].query.namespace != "" {
		summary += " for the namespace " + s.namespace
	}
	notes = append(notes, fmt.Sprintf("%s: %s.", summary, s.tally(rows)))
	// The hint is for pasting into a shell, so it takes no name that is not one.
	targets = slices.DeleteFunc(targets, func(c record.Target) bool { return !isName(c.Pod.Namespace) || !isName(c.Pod.Name) })
	if i := report.Worst(targets); i >= 0 {
		notes = append(notes, "For the cause and the fix: "+s.hint("explain", targets[i].Pod.Namespace, targets[i].Pod.Name))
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
			r.Verdict = report.VerdictOf(r.Target)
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
