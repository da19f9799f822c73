package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/hostproc"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/rescue"
	"github.com/reapshim/reapshim/runtime/settings"
)

// This file holds what the commands do for single processes: --pid, and the
// host's part of status.

// maxHostRows bounds the table, not the JSON.
const maxHostRows = 20

// processExplanation and processCollection are part of the JSON output.
type (
	processExplanation struct {
		hostproc.Parent
		Refusal   *rescue.Refusal    `json:"refusal,omitempty"`
		Processes []*process         `json:"processes"`
		Findings  []diagnose.Finding `json:"findings"`
	}
	processCollection struct {
		hostproc.Identity
		outcome
	}
)

// everyBundle ignores --address and --namespace: a process is in its container,
// and has that container's protection, whichever containerd was asked about.
func everyBundle() (all []bundle.Bundle) {
	for _, tasks := range daemon.AllTasks() {
		bundles, _ := bundle.List(tasks, "") // only root can, and only root can collect
		all = append(all, bundles...)
	}
	return all
}

// findProcess returns the process that --pid names, and what the rules say of it.
func (o *options) findProcess(cmd *cobra.Command, pid int) (p hostproc.Process, set settings.Settings, refusal *rescue.Refusal, err error) {
	ctx := cmd.Context()
	if p, err = hostproc.Find(ctx, pid, everyBundle(), o.timeout); errors.Is(err, hostproc.ErrNoProcess) {
		err = exitcode.With(exitcode.NoMatch, err)
	}
	if err == nil {
		set, refusal = o.rules(cmd).Process(p, inventory.ProgramOf(ctx, pid, o.timeout))
	}
	return p, set, refusal, err
}

func (o *options) explainProcess(cmd *cobra.Command, pid int) error {
	p, set, refusal, err := o.findProcess(cmd, pid)
	if err != nil {
		return err
	}
	e := explanation{Container: inventory.Container{OneProcess: true, Refusal: byHand(set, refusal)}}
	if p.Bundle != nil {
		e.Bundle, e.Init = *p.Bundle, p.Bundle.Init
	}
	if e.Census, err = inventory.CensusOf(cmd.Context(), p.Scope(), o.timeout); err == nil {
		e.Processes, err = o.examine(cmd.Context(), &e.Container, p.Scope())
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", p.Label(), err)
	}
	e.Findings = diagnose.Container(e.Container)
	if o.json {
		return writeJSON(cmd.OutOrStdout(), []explanation{}, []processExplanation{{hostproc.Parent{Process: p, Census: e.Census}, e.Refusal, e.Processes, e.Findings}})
	}
	var out strings.Builder
	fmt.Fprintln(&out, p.Label())
	field(&out, "In", e.Bundle.Label())
	field(&out, "Unit", p.Unit)
	field(&out, "Cgroup", p.Cgroup)
	e.writeBody(&out)
	_, err = io.WriteString(cmd.OutOrStdout(), out.String())
	return err
}

func (c *collector) collectProcess(cmd *cobra.Command) error {
	p, set, refusal, err := c.findProcess(cmd, c.pid)
	if err != nil {
		return err
	}
	result := processCollection{p.Identity, c.newOutcome(p.Label())}
	if refusal != nil {
		result.Error = refusal.Detail
	} else {
		c.byOurselves(cmd, &result.outcome, p.Scope(), set)
	}
	outcomes := []outcome{result.outcome}
	if c.json {
		err = writeJSON(cmd.OutOrStdout(), []collection{}, []processCollection{result})
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), collectionText(outcomes))
	}
	return cmp.Or(err, collectionError(outcomes, false))
}

// writeHost writes nothing if no process on the host holds a zombie.
func writeHost(out io.Writer, parents []hostproc.Parent) error {
	if len(parents) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nHOST PROCESS\tUNIT OR CGROUP\tZOMBIES\tPIDS")
	var notes []string
	var hint string
	for _, p := range parents[:min(len(parents), maxHostRows)] {
		count, pids := string(inventory.Unknown), ""
		if p.Census == nil {
			notes = append(notes, clean(fmt.Sprintf("(!) %s: %s", p.Label(), p.Error)))
		} else if count, pids = strconv.Itoa(p.Zombies), p.PidsCell(); p.Truncated {
			count += "+"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", p.Label(), cmp.Or(p.Unit, p.Cgroup), count, cmp.Or(pids, "-"))
		if hint == "" && p.Census != nil && !p.Refused() {
			hint = fmt.Sprintf("For the cause and the fix: reapctl explain --pid %d", p.PID)
		}
	}
	if more := len(parents) - maxHostRows; more > 0 {
		notes = append(notes, fmt.Sprintf("%d more hold fewer; -o json has them all.", more))
	}
	if hint != "" {
		notes = append(notes, hint)
	}
	if len(notes) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(notes, "\n"))
	}
	return table.Flush()
}
