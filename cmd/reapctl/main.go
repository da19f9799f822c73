// Command reapctl shows which containers hold zombies and why, and installs
// reapshim on a node. Under the name kubectl-reap it is a plugin of kubectl.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
)

func main() {
	serveAsHelper()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to finish; a second one ends it.
	context.AfterFunc(ctx, stop)
	os.Exit(int(run(ctx, newRoot())))
}

func newRoot() *cobra.Command {
	if kube.Wanted(os.Args) {
		root := kube.Root(kube.IsPlugin(os.Args))
		root.SetArgs(kube.Args(os.Args))
		return root
	}
	return nodeRoot()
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
	fmt.Fprintln(root.ErrOrStderr(), root.Name()+":", err)
	if !started {
		fmt.Fprintf(root.ErrOrStderr(), "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitcode.Usage
	}
	return exitcode.Of(err)
}
