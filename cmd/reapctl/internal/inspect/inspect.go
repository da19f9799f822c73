// Package inspect holds the commands that show and collect a node's zombies.
package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/readport"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/rescue"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// jsonVersion rises only if a field changes its meaning.
const jsonVersion = 1

const defaultTimeout = 2 * time.Second

// Commands returns status, explain, events and collect. The root command must
// define the flags address and namespace.
func Commands() []*cobra.Command {
	return []*cobra.Command{statusCommand(), explainCommand(), eventsCommand(), collectCommand()}
}

// options are what the four commands share.
type options struct {
	json    bool
	timeout time.Duration
}

func (o *options) attach(cmd *cobra.Command, timeout time.Duration) *cobra.Command {
	o.timeout = timeout
	cmd.Flags().VarP(formatFlag{&o.json}, "output", "o", "text or json")
	cmd.Flags().Var(timeoutFlag{&o.timeout}, "timeout", "how long to wait for a shim")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.ValidArgsFunction = complete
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
			return fmt.Errorf("name one container or pod (an id or its start, NAMESPACE/POD or NAMESPACE/POD/CONTAINER), or else give one of --%s", strings.Join(flags, ", --"))
		}
		return nil
	}
}

// rules returns what the node and the pods allow.
func (o *options) rules(cmd *cobra.Command) *rescue.Rules {
	// A containerd that hangs must not hold up a rescue.
	const longest = 10 * time.Second
	d, _, _ := locate(cmd) // without one there are no pods to ask about
	rules := &rescue.Rules{}
	rules.Load(settings.DefaultPath, d.Address, min(o.timeout, longest))
	return rules
}

// locate returns the daemon and the containerd namespace that the flags name.
func locate(cmd *cobra.Command) (daemon.Daemon, string, error) {
	address, _ := cmd.Flags().GetString("address")
	namespace, _ := cmd.Flags().GetString("namespace")
	d, err := daemon.Find(address)
	return d, namespace, err
}

// selected returns the containers that args name, or without args all.
func selected(cmd *cobra.Command, args []string) ([]bundle.Bundle, error) {
	d, namespace, err := locate(cmd)
	if err != nil {
		return nil, err
	}
	tasks, err := d.Tasks()
	if err != nil {
		return nil, err
	}
	all, err := bundle.List(tasks, namespace)
	if err == nil && len(all) == 0 && namespace != "" {
		err = mistakenNamespace(tasks, namespace)
	}
	if err != nil || len(args) == 0 {
		return all, err
	}
	wanted := map[string]bool{}
	for _, arg := range args {
		found, err := bundle.Select(all, arg)
		if errors.Is(err, bundle.ErrNoMatch) && namespace != "" {
			err = fmt.Errorf("%w in containerd's namespace %q; a pod is named as NAMESPACE/POD, without --namespace", err, namespace)
		}
		if err != nil {
			return nil, exitcode.With(exitcode.NoMatch, err)
		}
		for _, b := range found {
			wanted[b.Dir] = true
		}
	}
	return slices.DeleteFunc(all, func(b bundle.Bundle) bool { return !wanted[b.Dir] }), nil
}

// mistakenNamespace returns an error if namespace, in which containerd has
// nothing, is that of some pod. An empty list would read as good news.
func mistakenNamespace(tasks, namespace string) error {
	all, _ := bundle.List(tasks, "")
	if !slices.ContainsFunc(all, func(b bundle.Bundle) bool { return b.Pod.Namespace == namespace }) {
		return nil
	}
	return exitcode.With(exitcode.NoMatch, fmt.Errorf(
		"--namespace is containerd's, and %q is a namespace of pods. Write %s/ for all of them; a pod is named as NAMESPACE/POD", namespace, clean(namespace)))
}

// read returns the containers that args name.
func (o *options) read(cmd *cobra.Command, args []string) ([]inventory.Container, error) {
	bundles, err := selected(cmd, args)
	if err != nil {
		return nil, err
	}
	containers := inventory.Read(cmd.Context(), bundles, o.timeout)
	if os.Getenv(readport.ReadingEnv) != "" {
		if err := inventory.AddAgentReading(containers, cmd.InOrStdin()); err != nil {
			return nil, err
		}
	}
	return containers, context.Cause(cmd.Context()) // Ctrl-C is not the shims' fault
}

// complete offers pods and their containers, and ids once nothing else fits.
func complete(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	bundles, _ := selected(cmd, nil)
	var names, ids []cobra.Completion
	for _, b := range bundles {
		for _, name := range []string{b.Pod.String(), b.Label()} {
			if name != "" && strings.HasPrefix(name, prefix) && name == clean(name) {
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

// incomplete returns the error for containers that could not be read in full.
func incomplete(containers []inventory.Container) error {
	n := 0
	for _, c := range containers {
		if c.Error != "" {
			n++
		}
	}
	if n == 0 {
		return nil
	}
	return exitcode.With(exitcode.Incomplete, fmt.Errorf("%s could not be read in full", diagnose.Count(n, "container")))
}

// writeJSON leaves out host if it is empty.
func writeJSON[C, H any](out io.Writer, containers []C, host []H) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Version    int `json:"version"`
		Containers []C `json:"containers"`
		Host       []H `json:"host_processes,omitempty"`
	}{jsonVersion, append([]C{}, containers...), host})
}

// clean is for all that goes to a terminal: even a pod's name is only an
// annotation, which whoever creates a container may set to anything.
func clean(s string) string { return text.Clean(s, 2*model.MaxSentence) }

// shortID cuts a generated id as crictl does, and leaves a chosen name whole.
func shortID(id string) string {
	const generated, short = 64, 13
	if len(id) == generated && strings.Trim(id, "0123456789abcdef") == "" {
		return id[:short]
	}
	return id
}
