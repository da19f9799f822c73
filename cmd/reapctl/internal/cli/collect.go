package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
	"github.com/reapshim/reapshim/internal/model"
)

func collectCommand() *cobra.Command {
	var o options
	var c node.Collector
	var pid int
	cmd := &cobra.Command{
		Use:   "collect CONTAINER|POD | --all [CONTAINER|POD] | --pid N",
		Short: "Make parents wait for their zombies now",
		Long: "Make a container's parents wait for their zombies now, whatever its collect and grace\n" +
			"settings say. It works under the stock shim too, and restarts nothing. A parent that\n" +
			"cannot be stopped safely is skipped, and what the node's config protects is left alone.\n\n" +
			"The exit statuses are then gone: a program that meant to wait later gets an error,\n" +
			"hangs, or takes a failure for a success. Look with --dry-run first.",
		Example: "  reapctl collect --dry-run monitoring/cadvisor-x7k2p\n  reapctl collect --all\n  reapctl collect --pid 812",
		Args: func(cmd *cobra.Command, args []string) error {
			if c.All && len(args) == 1 { // the target narrows --all
				args = nil
			}
			return oneTarget("all", "pid")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			c.Node = o.node(cmd)
			c.Warn = func(label, verb string, parent model.Pile) { cmd.PrintErrln(report.LossWarning(label, verb, parent)) }
			var results record.Collections
			if cmd.Flags().Changed("pid") {
				result, err := c.CollectProcess(cmd.Context(), pid)
				if err != nil {
					return err
				}
				results = record.NewDocument([]record.Collection{}, []record.ProcessCollection{result})
			} else {
				containers, err := c.Collect(cmd.Context(), args)
				if err != nil {
					return err
				}
				results = record.NewDocument(containers, []record.ProcessCollection{})
			}
			return cmp.Or(report.Write(cmd.OutOrStdout(), o.json, results, report.Collections(results)), report.CollectionError(results, c.All))
		},
	}
	cmd.Flags().BoolVar(&c.DryRun, "dry-run", false, "only say what would be collected")
	cmd.Flags().BoolVar(&c.All, "all", false, "collect from every container of the node or of the target, but for those with collect=off")
	cmd.Flags().IntVar(&pid, "pid", 0, "collect from the one process with the pid `N` on the host")
	return o.attach(cmd, 30*time.Second)
}
