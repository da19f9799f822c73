package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

func eventsCommand() *cobra.Command {
	var o options
	var replay bool
	cmd := &cobra.Command{
		Use:   "events [CONTAINER|POD...]",
		Short: "Follow the processes that reapshim reaps or collects",
		Long: "Follow the processes that reapshim reaps or collects, in containers that run now or start\n" +
			"later. Exits that come too fast are summed, and none goes uncounted.",
		Example: "  reapctl events\n  reapctl events --replay -o json default/operator-0",
		RunE: func(cmd *cobra.Command, args []string) error {
			follower := &node.Follower{
				Node: o.node(cmd), Replay: replay, Queue: node.NewQueue(),
				Wanted: func(b node.Bundle) bool { return len(args) == 0 || slices.ContainsFunc(args, b.Matches) },
				Ready: func(shims, agents int) {
					watchers := report.Count(shims, "shim") + " of reapshim"
					if agents > 0 {
						watchers += " and " + report.Count(agents, "agent")
					}
					cmd.PrintErrf("Following %s, and any that start later.\n", watchers)
				},
				Trouble: func(label string, err error) {
					cmd.PrintErrln(report.Clean(fmt.Sprintf("Cannot follow %s: %v. Still trying.", label, err)))
				},
			}
			warnOfSilence(cmd, follower, args)
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			done := make(chan error, 1)
			go func() { done <- follower.Run(ctx) }()
			for {
				select {
				case <-follower.Queue.Wake():
					if err := report.Events(cmd.OutOrStdout(), follower.Queue.Take(), o.json); err != nil {
						return err
					}
				case err := <-done:
					return cmp.Or(err, report.Events(cmd.OutOrStdout(), follower.Queue.Take(), o.json))
				}
			}
		},
	}
	cmd.Flags().BoolVar(&replay, "replay", false, "start with each container's last exits, and a sum of the earlier ones")
	return o.attach(cmd, node.DefaultTimeout)
}

// warnOfSilence says which of the containers asked for will have no event.
func warnOfSilence(cmd *cobra.Command, f *node.Follower, args []string) {
	bundles, err := f.Bundles(cmd.Context(), nil)
	if exitcode.Of(err) == exitcode.NoMatch {
		cmd.PrintErrln(err)
	}
	for _, arg := range args {
		if !slices.ContainsFunc(bundles, func(b node.Bundle) bool { return b.Matches(arg) }) && err == nil {
			cmd.PrintErrln(report.Clean(fmt.Sprintf("Nothing matches %q yet.", arg)))
		}
	}
	others := slices.DeleteFunc(bundles, func(b node.Bundle) bool { return b.Ours || b.Sandbox || !f.Wanted(b) })
	silent := slices.DeleteFunc(f.Read(cmd.Context(), others), func(c node.Container) bool { return c.Agent })
	if len(silent) == 0 {
		return
	}
	which := silent[0].Label()
	if len(silent) > 1 {
		which += " and " + report.Count(len(silent)-1, "other container")
	}
	cmd.PrintErrln(report.Clean("No events will come from " + which + ": neither reapshim nor an agent that collects watches there. reapctl status shows the zombies."))
}
