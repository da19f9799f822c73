// Package cli holds the commands that work on this machine, with their flags.
package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/agent"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/nodeconfig"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/rollout"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
	"github.com/reapshim/reapshim/internal/version"
)

// Root returns the commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "reapctl",
		Short:         "Find the containers that leak zombies, and set up reapshim on a node",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringP("address", "a", os.Getenv("CONTAINERD_ADDRESS"),
		"one containerd's socket; every engine is covered if not given [$CONTAINERD_ADDRESS]")
	flags.StringP("namespace", "n", os.Getenv("CONTAINERD_NAMESPACE"),
		"containerd namespace, such as k8s.io or moby, or podman or cri-o; all if not given [$CONTAINERD_NAMESPACE]")

	root.AddCommand(statusCommand(), explainCommand(), eventsCommand(), collectCommand())
	root.AddCommand(agent.Command())
	root.AddCommand(rollout.Command(), nodeconfig.Command())
	root.AddCommand(install.Commands()...)
	root.AddCommand(checkConfigCommand())
	kube.Advertise(root)
	return root
}
