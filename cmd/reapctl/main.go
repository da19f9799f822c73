// Command reapctl shows which containers hold zombies and why, and installs
// reapshim on a node.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/agent"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inspect"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/rollout"
	"github.com/reapshim/reapshim/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to finish; a second one ends it.
	context.AfterFunc(ctx, stop)
	os.Exit(int(run(ctx, newRoot())))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "reapctl",
		Short:         "Find the containers that leak zombies, and set up reapshim on a node",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringP("address", "a", os.Getenv("CONTAINERD_ADDRESS"),
		"containerd's socket; found by itself if not given [$CONTAINERD_ADDRESS]")
	flags.StringP("namespace", "n", os.Getenv("CONTAINERD_NAMESPACE"),
		"containerd namespace, such as k8s.io; all if not given [$CONTAINERD_NAMESPACE]")

	root.AddCommand(inspect.Commands()...)
	root.AddCommand(agent.Command())
	root.AddCommand(rollout.Command())
	root.AddCommand(install.Commands()...)
	return root
}

func run(ctx context.Context, root *cobra.Command) exitcode.Code {
	// Whatever cobra refuses before a command starts is a mistake of usage.
	started := false
	cobra.EnableTraverseRunHooks = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmd.ValidateRequiredFlags(); err != nil {
			return err
		}
		if err := cmd.ValidateFlagGroups(); err != nil {
			return err
		}
		started = true
		return nil
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitcode.OK
	}
	fmt.Fprintln(root.ErrOrStderr(), "reapctl:", err)
	if !started {
		fmt.Fprintf(root.ErrOrStderr(), "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitcode.Usage
	}
	return exitcode.Of(err)
}
