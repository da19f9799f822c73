package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/hostproc"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
)

func statusCommand() *cobra.Command {
	var o options
	var all bool
	var failAt uint
	cmd := &cobra.Command{
		Use:   "status [CONTAINER|POD...]",
		Short: "Show each container's zombies, and who holds them",
		Long: "Show each container's zombies, and who holds them, the largest pile first.\n" +
			"Containers under the stock shim are covered too, and so are processes on the host.\nNothing is changed.",
		Example: "  reapctl status\n  reapctl status kube-system/kube-proxy-node1\n  reapctl status --fail-at 50 -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			containers, err := o.read(cmd, args)
			var host []hostproc.Parent
			var hostErr error
			if len(args) == 0 && (err == nil || errors.Is(err, daemon.ErrNotFound)) {
				host, hostErr = hostproc.Parents(cmd.Context(), everyBundle, o.timeout)
			}
			if err != nil && len(host) == 0 {
				return err
			}
			noContainerd := err
			if !all {
				containers = withoutIdleSandboxes(containers)
			}
			slices.SortStableFunc(containers, func(a, b inventory.Container) int { return cmp.Compare(zombies(b), zombies(a)) })

			if o.json {
				err = writeJSON(cmd.OutOrStdout(), containers, host)
			} else {
				err = cmp.Or(writeStatus(cmd.OutOrStdout(), containers), writeHost(cmd.OutOrStdout(), host))
			}
			return cmp.Or(err, noContainerd, tooMany(containers, failAt), incomplete(containers), exitcode.With(exitcode.Incomplete, hostErr))
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "also list pod sandboxes that have nothing to report")
	cmd.Flags().UintVar(&failAt, "fail-at", 0, "exit with 3 if a container holds `N` zombies or more")
	return o.attach(cmd, defaultTimeout)
}

func zombies(c inventory.Container) int {
	if c.Census == nil {
		return 0
	}
	return c.Zombies
}

// inhabited returns the ids of the sandboxes that have a container.
func inhabited(containers []inventory.Container) map[string]bool {
	ids := map[string]bool{}
	for _, c := range containers {
		if !c.Sandbox {
			ids[c.Bundle.SandboxID] = true
		}
	}
	return ids
}

// withoutIdleSandboxes keeps a sandbox that has something to tell, or that is
// all there is of its pod.
func withoutIdleSandboxes(containers []inventory.Container) []inventory.Container {
	inhabited := inhabited(containers)
	return slices.DeleteFunc(containers, func(c inventory.Container) bool {
		return c.Sandbox && inhabited[c.ID] && len(diagnose.Container(c)) == 0
	})
}

func tooMany(containers []inventory.Container, limit uint) error {
	if limit == 0 || len(containers) == 0 || uint(zombies(containers[0])) < limit {
		return nil
	}
	worst := containers[0]
	return exitcode.With(exitcode.Found, fmt.Errorf("%s holds %s", clean(worst.Bundle.Label()), diagnose.Count(worst.Zombies, "zombie")))
}

func writeStatus(out io.Writer, containers []inventory.Container) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POD\tCONTAINER\tID\tSHIM\tINIT\tZOMBIES\tPARENT\tREAPED\tCOLLECTED\tPIDS")
	for _, c := range containers {
		cells := statusRow(c)
		for i, cell := range cells {
			cells[i] = cmp.Or(clean(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if notes := statusNotes(containers); len(notes) > 0 {
		_, err := fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
		return err
	}
	return nil
}

func statusRow(c inventory.Container) []string {
	name, shim := c.Name, c.Shim
	if c.Sandbox {
		name = "(sandbox)"
	}
	if c.Error != "" {
		shim += "(!)"
	}
	var pid1, reaped, collected string
	switch {
	case c.Init.Injected:
		pid1 = "yes"
	case c.Bundle.Ours && c.Init.Reason != "":
		pid1 = "no:" + string(c.Init.Reason)
	}
	if t := c.Totals; t != nil {
		reaped = strconv.FormatUint(max(t.ReapedByInit, t.ReapedByInit+t.ReapedByShim), 10)
		collected = strconv.FormatUint(t.Collected, 10)
	}
	count, parent, pids := string(c.State), "", ""
	if c.Census != nil {
		count, pids = strconv.Itoa(c.Zombies), c.PidsCell()
		if c.Truncated {
			count += "+"
		}
		if len(c.Parents) > 0 {
			parent = fmt.Sprintf("%s[%d]", c.Parents[0].Name, c.Parents[0].PID)
		}
		if len(c.Parents) > 1 {
			parent += ",..."
		}
	}
	return []string{c.Pod.String(), name, shortID(c.ID), shim, pid1, count, parent, reaped, collected, pids}
}

// statusNotes says below the table what does not fit in a cell.
func statusNotes(containers []inventory.Container) []string {
	var notes []string
	note := func(format string, args ...any) {
		if line := clean(fmt.Sprintf(format, args...)); !slices.Contains(notes, line) {
			notes = append(notes, line)
		}
	}
	inhabited := inhabited(containers)
	for _, c := range containers {
		label := c.Bundle.Label()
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
			note("%s: the shim has contained %s; see containerd's log", cmp.Or(c.Pod.String(), label), diagnose.Count(c.ShimPanics, "internal error"))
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
	if len(containers) > 0 && zombies(containers[0]) > 0 {
		note("For the cause and the fix: reapctl explain %s", shortID(containers[0].ID))
	}
	return notes
}
