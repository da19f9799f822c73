package cli

import (
	"cmp"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

func statusCommand() *cobra.Command {
	var o options
	var all bool
	var failAt uint
	cmd := &cobra.Command{
		Use:   "status [CONTAINER|POD...]",
		Short: "Show each container's zombies, and who holds them",
		Long: "Show each container's zombies, and who holds them, the largest pile first.\n" +
			"It covers containerd under any runc shim, Docker, nerdctl, Podman, CRI-O and the host.\nNothing is changed.",
		Example: "  reapctl status\n  reapctl status kube-system/kube-proxy-node1\n  reapctl status --fail-at 50 -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			debug.SetGCPercent(400) // the command ends too soon for its garbage to matter
			status, readErr := o.node(cmd).Status(cmd.Context(), args, all)
			if status.Version == 0 { // there are no records
				return readErr
			}
			report.AddVerdicts(status.Containers)
			write := report.Status
			if o.json {
				write = report.JSON
			}
			if err := write(cmd.OutOrStdout(), status); err != nil {
				return err
			}
			var tooMany error
			if len(status.Containers) > 0 {
				tooMany = report.TooMany(status.Containers[0].Label(), status.Containers[0].Held(), failAt)
			}
			return cmp.Or(tooMany, report.Incomplete(status.Containers), readErr)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "also list pod sandboxes that have nothing to report")
	cmd.Flags().UintVar(&failAt, "fail-at", 0, "exit with 3 if a container holds `N` zombies or more")
	return o.attach(cmd, node.DefaultTimeout)
}
