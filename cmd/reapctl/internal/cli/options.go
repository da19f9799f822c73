package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

// options are what status, explain, events and collect share.
type options struct {
	json    bool
	timeout time.Duration
}

func (o *options) attach(cmd *cobra.Command, timeout time.Duration) *cobra.Command {
	o.timeout = timeout
	cmd.Flags().VarP(formatFlag{&o.json}, "output", "o", "text or json")
	cmd.Flags().Var(timeoutFlag{&o.timeout}, "timeout", "how long to wait for a shim or an agent")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.ValidArgsFunction = o.complete
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return node.Enter(o.node(cmd).Address, false) }
	return cmd
}

type formatFlag struct{ json *bool }

func (formatFlag) Type() string { return "format" }

func (f formatFlag) String() string {
	if *f.json {
		return "json"
	}
	return "text"
}

func (f formatFlag) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("want text or json")
	}
	*f.json = value == "json"
	return nil
}

type timeoutFlag struct{ value *time.Duration }

func (timeoutFlag) Type() string     { return "duration" }
func (f timeoutFlag) String() string { return f.value.String() }

func (f timeoutFlag) Set(value string) (err error) {
	if *f.value, err = time.ParseDuration(value); err != nil || *f.value <= 0 {
		return errors.New("want a duration above zero, such as 5s")
	}
	return nil
}

// oneTarget wants one argument, or else exactly one of the flags.
func oneTarget(flags ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		given := len(args)
		for _, name := range flags {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() != "false" {
				given++
			}
		}
		if given != 1 {
			return fmt.Errorf("name one container or pod (a name, an id or its start, NAMESPACE/POD or NAMESPACE/POD/CONTAINER), or else give one of --%s", strings.Join(flags, ", --"))
		}
		return nil
	}
}

// node returns the node that the flags name.
func (o *options) node(cmd *cobra.Command) node.Node {
	address, _ := cmd.Flags().GetString("address")
	namespace, _ := cmd.Flags().GetString("namespace")
	return node.Node{Address: address, Namespace: namespace, Timeout: o.timeout}
}

// complete offers pods and their containers, and ids once nothing else fits.
func (o *options) complete(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	bundles, _ := o.node(cmd).Bundles(cmd.Context(), nil)
	var names, ids []cobra.Completion
	for _, b := range bundles {
		for _, name := range []string{b.Pod.String(), b.Label()} {
			if name != "" && strings.HasPrefix(name, prefix) && name == report.Clean(name) {
				names = append(names, name)
			}
		}
		if strings.HasPrefix(b.ID, prefix) {
			ids = append(ids, b.ID)
		}
	}
	if len(names) == 0 {
		names = ids
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
