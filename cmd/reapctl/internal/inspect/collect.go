package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/shim/api"
)

// collection is part of the JSON output.
type collection struct {
	inventory.Identity
	DryRun bool `json:"dry_run"`
	model.Collection
	Error string `json:"error,omitempty"`

	label string
}

func collectCommand() *cobra.Command {
	var o options
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "collect CONTAINER|POD",
		Short: "Make a container's parents wait for their zombies now",
		Long: "Make a container's parents wait for their zombies now, whatever its collect and grace\n" +
			"settings say. A parent that cannot be stopped safely is skipped, as always.\n\n" +
			"The exit statuses are then gone: a program that meant to wait later gets an error,\n" +
			"hangs, or takes a failure for a success. Look with --dry-run first.",
		Example: "  reapctl collect --dry-run monitoring/cadvisor-x7k2p",
		Args:    oneTarget,
		RunE: func(cmd *cobra.Command, args []string) error {
			bundles, err := selected(cmd, args)
			if err != nil {
				return err
			}
			if len(bundles) > 1 {
				// A pod's pause process reaps by itself.
				bundles = slices.DeleteFunc(bundles, func(b bundle.Bundle) bool { return b.Sandbox })
			}
			if !slices.ContainsFunc(bundles, func(b bundle.Bundle) bool { return b.Ours }) {
				return fmt.Errorf("%s does not run under reapshim: only its own shim can collect from a container", clean(args[0]))
			}
			results := make([]collection, len(bundles))
			for i, b := range bundles {
				results[i] = collect(cmd.Context(), b, dryRun, o.timeout)
			}
			if o.json {
				err = writeJSON(cmd.OutOrStdout(), results)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), collectionText(results))
			}
			return cmp.Or(err, collectionError(results))
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be collected")
	return o.attach(cmd, 30*time.Second)
}

func collect(ctx context.Context, b bundle.Bundle, dryRun bool, timeout time.Duration) collection {
	result := collection{Identity: inventory.Identify(b), DryRun: dryRun, Collection: inventory.CollectionOf(nil), label: b.Label()}
	if !b.Ours {
		result.Error = "the container does not run under reapshim"
		return result
	}
	answer, err := inventory.Call(ctx, b.ShimAddress, timeout, func(ctx context.Context, shim *api.Client) (*api.CollectResponse, error) {
		return shim.Collect(ctx, &api.CollectRequest{ContainerId: b.ID, DryRun: dryRun})
	})
	if err != nil {
		result.Error = err.Error()
	}
	result.Collection = inventory.CollectionOf(answer)
	return result
}

func collectionText(results []collection) string {
	var out strings.Builder
	say := func(format string, args ...any) { out.WriteString(clean(fmt.Sprintf(format, args...)) + "\n") }
	for _, r := range results {
		switch {
		case r.Error != "":
			say("%s: %s", r.label, r.Error)
		case r.Zombies == 0:
			say("%s: no zombies", r.label)
		case r.DryRun:
			say("%s: would collect %d of %s", r.label, r.Due, diagnose.Count(r.Zombies, "zombie"))
		default:
			say("%s: collected %d of %s", r.label, r.Collected, diagnose.Count(r.Zombies, "zombie"))
		}
		for _, p := range r.Parents {
			taken := p.Collected
			if r.DryRun {
				taken = p.Due
			}
			say("  %s[%d]: %d of %d (%s)", p.Name, p.PID, taken, p.Zombies, diagnose.Children(p.Pile))
			if p.Skip != nil {
				say("    skipped (%s): %s", p.Skip.Reason, p.Skip.Detail)
			} else if p.Due == 0 {
				say("    left (%s): %s", p.Reason, p.Detail)
			}
		}
	}
	return out.String()
}

// collectionError counts as left what was refused, and not what was too young:
// a busy container always has some of those.
func collectionError(results []collection) error {
	failed, left := 0, 0
	for _, r := range results {
		if r.Error != "" {
			failed++
		}
		for _, p := range r.Parents {
			if p.Reason == string(policy.LeftAlone) {
				left += p.Zombies
			} else if p.Skip != nil && !r.DryRun {
				left += p.Due - p.Collected
			}
		}
	}
	switch {
	case failed == len(results):
		return errors.New("nothing was collected")
	case failed > 0:
		return exitcode.With(exitcode.Incomplete, fmt.Errorf("%s could not be asked", diagnose.Count(failed, "container")))
	case left > 0:
		return exitcode.With(exitcode.Found, fmt.Errorf("%s cannot be collected", diagnose.Count(left, "zombie")))
	}
	return nil
}
