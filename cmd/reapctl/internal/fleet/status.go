package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/internal/model"
)

func statusCommand(o *options) *cobra.Command {
	var s clusterStatus
	var failAt uint
	cmd := &cobra.Command{
		Use:   "status [POD...]",
		Short: "List the pods that leak, with their owner and the guilty program",
		Long: "List the containers that hold zombies, or that reapshim has had to collect from, the largest\n" +
			"pile first. A pod that is named is listed in any case. Nothing is changed.",
		Example: o.example("  PROGRAM status EVERY\n  PROGRAM status SHOP\n  PROGRAM status EVERY --fail-at 50 -o json"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if s.parallel < 1 || s.wait <= 0 {
				return exitcode.With(exitcode.Usage, errors.New("--parallel and --wait must be above zero"))
			}
			if s.session, err = o.connect(); err != nil {
				return err
			}
			targets, err := s.scope(args)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), s.wait, fmt.Errorf("--wait (%v) has run out", s.wait))
			defer cancel()
			if err := s.plan(ctx, targets); err != nil {
				return err
			}
			s.run(ctx)
			if err := context.Cause(cmd.Context()); err != nil {
				return err // Ctrl-C is not the nodes' fault
			}
			rows := s.rows()
			if o.json() {
				err = s.writeJSON(cmd.OutOrStdout(), rows)
			} else {
				err = s.writeText(cmd.OutOrStdout(), rows)
			}
			return cmp.Or(err, s.verdict(rows, failAt))
		},
	}
	cmd.Flags().UintVar(&failAt, "fail-at", 0, "exit with 3 if a container holds `N` zombies or more")
	cmd.Flags().IntVar(&s.parallel, "parallel", 64, "how many nodes to ask at once")
	cmd.Flags().DurationVar(&s.wait, "wait", time.Minute, "how long to wait for all nodes together")
	return cmd
}

// scope returns the pods that args name, or takes NAMESPACE/ as the namespace.
func (s *clusterStatus) scope(args []string) ([]target, error) {
	var targets []target
	for _, arg := range args {
		t, err := parseTarget(arg, s.namespace, s.plugin)
		switch {
		case err != nil:
			return nil, err
		case t.pod != "":
			targets = append(targets, t)
		case len(args) > 1:
			return nil, exitcode.With(exitcode.Usage, fmt.Errorf("%q names a whole namespace, so it must be the only argument", arg))
		default:
			s.namespace = t.namespace
		}
	}
	return targets, nil
}

func (s *clusterStatus) verdict(rows []row, failAt uint) error {
	silent := s.silent()
	switch {
	case failAt > 0 && len(rows) > 0 && rows[0].Zombies >= int(failAt):
		return exitcode.With(exitcode.Found, fmt.Errorf("%s holds %s", rows[0].label(), count(rows[0].Zombies, "zombie")))
	case len(silent) > 0 && len(silent) == len(s.nodes):
		return fmt.Errorf("no node answered: %s", sentence(explainRefusal(silent[0].err, "read").Error()))
	case len(silent) > 0:
		return exitcode.With(exitcode.Incomplete, fmt.Errorf("%s did not answer", count(len(silent), "node")))
	}
	for _, n := range s.nodes {
		if n.omitted > 0 || slices.ContainsFunc(n.rows, func(r row) bool { return r.Error != "" }) {
			return exitcode.With(exitcode.Incomplete, errors.New("some containers could not be read in full"))
		}
		for _, t := range n.query.Targets {
			if !slices.ContainsFunc(n.rows, func(r row) bool { return r.Is(t) }) {
				return exitcode.With(exitcode.NoMatch, fmt.Errorf("%s has no container on its node, %s", t, n.name))
			}
		}
	}
	return nil
}

func (r row) label() string {
	if r.Pod.Name == "" {
		return cell(cmp.Or(r.ID, r.Name)) + " on " + r.node
	}
	return cell(r.Pod.Namespace) + "/" + cell(r.Pod.Name) + "/" + cell(r.Name)
}

func (s *clusterStatus) writeText(out io.Writer, rows []row) error {
	silent := s.silent()
	if len(rows)+len(silent) > 0 {
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAMESPACE\tPOD\tCONTAINER\tOWNER\tNODE\tZOMBIES\tPARENT\tCOLLECTED\tPIDS")
		line := func(cells ...string) {
			for i := range cells {
				cells[i] = cell(cells[i])
			}
			fmt.Fprintln(table, strings.Join(cells, "\t"))
		}
		for _, r := range rows {
			line(r.cells()...)
		}
		for _, n := range silent {
			state := "no-answer"
			if n.agent.err != nil {
				state = "no-agent"
			}
			line("", "", "", "", n.name, state, "", "", "")
		}
		fmt.Fprintln(table)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	for _, note := range s.footnotes(rows) {
		if _, err := fmt.Fprintln(out, sentence(note)); err != nil {
			return err
		}
	}
	return nil
}

func (r row) cells() []string {
	name := cmp.Or(r.Name, r.ID[:min(len(r.ID), 13)])
	if r.Sandbox {
		name = "(sandbox)"
	}
	owner := r.owner.String()
	if r.host {
		name, owner = "(host)", r.Unit
	}
	zombies := r.State
	if r.State == "running" || r.host {
		zombies = strconv.Itoa(r.Zombies)
	}
	if r.Truncated {
		zombies += "+"
	}
	if r.Error != "" {
		zombies += "(!)"
	}
	parent := r.LastCollected.Parent
	if p := r.Parents[0]; p.Name != "" {
		parent = fmt.Sprintf("%s[%d]", p.Name, p.PID)
	}
	var collected string
	if r.Totals.Collected > 0 {
		collected = strconv.FormatUint(r.Totals.Collected, 10)
	}
	pids := (&model.Census{Pids: r.Pids, PodPids: r.PodPids}).PidsCell()
	return []string{r.Pod.Namespace, r.Pod.Name, name, owner, r.node, zombies, parent, collected, pids}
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
			problems = append(problems, fmt.Sprintf("(!) %s: %s with smaller piles did not fit in its answer", n.name, count(n.omitted, "container")))
		}
	}
	leaking := 0
	var ownerErr error
	for _, r := range rows {
		if r.Error != "" {
			problems = append(problems, fmt.Sprintf("(!) %s: %s", r.label(), r.Error))
		}
		if r.Leaks() && !r.host {
			leaking++
		}
		if r.ownerErr != nil && !cluster.Refused(r.ownerErr, http.StatusNotFound) {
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

	summary := fmt.Sprintf("%d of %s answered, with %s", len(s.nodes)-len(s.silent()), count(len(s.nodes), "node"), count(leaking, "leaking container"))
	if len(s.nodes) > 0 && s.nodes[0].query.Namespace != "" {
		summary += " in the namespace " + s.namespace
	}
	notes = append(notes, summary+".")
	// The hint is for pasting into a shell, so it takes no name that is not one.
	if i := slices.IndexFunc(rows, func(r row) bool { return r.Leaks() && isName(r.Pod.Namespace) && isName(r.Pod.Name) }); i >= 0 {
		notes = append(notes, "For the cause and the fix: "+s.hint("explain", rows[i].Pod.Namespace, rows[i].Pod.Name))
	}
	if i := slices.IndexFunc(rows, func(r row) bool { return r.host }); i >= 0 {
		notes = append(notes, fmt.Sprintf("A process outside any pod holds zombies. On %s: reapctl explain --pid %d", rows[i].node, rows[i].HostPID))
	}
	return notes
}

func (s *clusterStatus) writeJSON(out io.Writer, rows []row) error {
	type nodeState struct {
		Name    string `json:"name"`
		Error   string `json:"error,omitempty"`
		Omitted int    `json:"omitted,omitempty"`
	}
	document := struct {
		Version    int         `json:"version"`
		Containers []fields    `json:"containers"`
		Host       []fields    `json:"host_processes,omitempty"`
		Nodes      []nodeState `json:"nodes"`
		Notes      []string    `json:"notes,omitempty"`
	}{jsonVersion, []fields{}, nil, []nodeState{}, s.notes}
	for _, r := range rows {
		container, err := cleanObject(r.raw)
		if err != nil {
			return err
		}
		list := &document.Containers
		if r.host {
			list = &document.Host
		}
		*list = append(*list, container.placed(r.node, r.owner))
	}
	for _, n := range s.nodes {
		state := nodeState{Name: n.name, Omitted: n.omitted}
		if n.err != nil {
			state.Error = sentence(n.err.Error())
		}
		document.Nodes = append(document.Nodes, state)
	}
	return writeJSON(out, document)
}
