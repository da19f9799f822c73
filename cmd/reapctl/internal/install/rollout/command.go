package rollout

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
)

// Command returns `reapctl rollout`. It is hidden because it is an agreement
// between one release's chart and image, not an interface for people.
func Command() *cobra.Command {
	r := &rollout{pause: time.Second}
	cmd := &cobra.Command{
		Use:    "rollout",
		Short:  "The steps that the Helm chart runs on each node",
		Hidden: true,
	}
	for name, flag := range map[string]struct {
		value *string
		usage string
	}{
		"node":            {&r.node, "the name of this node"},
		"lease":           {&r.lease, "the Lease that says which node may restart"},
		"lease-namespace": {&r.namespace, "the namespace of the Lease"},
		"state":           {&r.state, "a folder that lives as long as the pod"},
	} {
		cmd.PersistentFlags().StringVar(flag.value, name, "", flag.usage)
		cobra.CheckErr(cmd.MarkPersistentFlagRequired(name))
	}

	cmd.AddCommand(&cobra.Command{
		Use:   "apply -- install|uninstall [FLAG...]",
		Short: "Wait for this node's turn, and run the installer on it",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] != "install" && args[0] != "uninstall" {
				return errors.New("the first argument must be install or uninstall")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := r.connect(cmd); err != nil {
				return err
			}
			node, err := openHost()
			if err != nil {
				return err
			}
			return r.apply(cmd.Context(), args[0], reapctl{node: node, args: args, log: cmd.ErrOrStderr()})
		},
	}, &cobra.Command{
		Use:   "finish",
		Short: "Label this node once it is Ready, and pass the turn on",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := r.connect(cmd); err != nil {
				return err
			}
			return r.finish(cmd.Context())
		},
	})
	return cmd
}

func (r *rollout) connect(cmd *cobra.Command) error {
	client, err := kube.Connect("")
	if err != nil {
		return err
	}
	r.api = client
	r.log = cmd.ErrOrStderr()
	return nil
}
