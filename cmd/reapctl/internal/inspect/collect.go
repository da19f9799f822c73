package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/rescue"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/shim/api"
)

// maxAtOnce bounds the containers that are collected from at the same time.
const maxAtOnce = 16

// collection is part of the JSON output.
type collection struct {
	inventory.Identity
	outcome
}

// outcome is what became of a container's zombies, or of one process's.
type outcome struct {
	DryRun bool `json:"dry_run"`
	model.Collection
	Error string `json:"error,omitempty"`

	label string
}

// collector is one run of the command.
type collector struct {
	options
	dryRun, all bool
	pid         int
}

func collectCommand() *cobra.Command {
	var c collector
	cmd := &cobra.Command{
		Use:   "collect CONTAINER|POD | --all | --pid N",
		Short: "Make parents wait for their zombies now",
		Long: "Make a container's parents wait for their zombies now, whatever its collect and grace\n" +
			"settings say. It works under the stock shim too, and restarts nothing. A parent that\n" +
			"cannot be stopped safely is skipped, and what the node's config protects is left alone.\n\n" +
			"The exit statuses are then gone: a program that meant to wait later gets an error,\n" +
			"hangs, or takes a failure for a success. Look with --dry-run first.",
		Example: "  reapctl collect --dry-run monitoring/cadvisor-x7k2p\n  reapctl collect --all\n  reapctl collect --pid 812",
		Args:    oneTarget("all", "pid"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("pid") {
				return c.collectProcess(cmd)
			}
			containers, err := c.read(cmd, args)
			if err != nil {
				return err
			}
			results := c.collectAll(cmd, containers)
			outcomes := make([]outcome, len(results))
			for i, r := range results {
				outcomes[i] = r.outcome
			}
			if c.json {
				err = writeJSON(cmd.OutOrStdout(), results, []processCollection{})
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), cmp.Or(collectionText(outcomes), "No container holds zombies.\n"))
			}
			return cmp.Or(err, collectionError(outcomes, c.all))
		},
	}
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "only say what would be collected")
	cmd.Flags().BoolVar(&c.all, "all", false, "collect from every container of the node, but for those with collect=off")
	cmd.Flags().IntVar(&c.pid, "pid", 0, "collect from the one process with the pid `N` on the host")
	return c.attach(cmd, 30*time.Second)
}

func (c *collector) collectAll(cmd *cobra.Command, containers []inventory.Container) []collection {
	several := len(containers) > 1 || c.all
	containers = slices.DeleteFunc(containers, func(container inventory.Container) bool {
		healthy := container.Error == "" && zombies(container) == 0 && container.Bundle.SandboxRuntime() == ""
		// A pod's pause process reaps by itself.
		return container.Sandbox && several || c.all && healthy
	})
	rules, results := c.rules(cmd), make([]collection, len(containers))
	var group sync.WaitGroup
	slots := make(chan struct{}, maxAtOnce)
	for i, container := range containers {
		r := &results[i]
		r.Identity, r.outcome = container.Identity, c.newOutcome(container.Bundle.Label())
		set, err := c.permit(cmd.Context(), container, rules)
		if err != nil {
			r.Error = err.Error()
			continue
		}
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			if container.Bundle.Ours && !container.ShimStandsBy() && set.LeftAlone == "" {
				c.carryOut(cmd, &r.outcome, c.byShim(container.Bundle))
			} else if scope, err := inventory.Scope(cmd.Context(), container.Bundle, c.timeout); err == nil {
				c.byOurselves(cmd, &r.outcome, scope, set)
			} else if !procfs.Gone(err) { // what does not run holds no zombies
				r.Error = err.Error()
			}
		})
	}
	group.Wait()
	return results
}

func (c *collector) newOutcome(label string) outcome {
	return outcome{DryRun: c.dryRun, Collection: inventory.CollectionOf(nil), label: label}
}

// permit says why a container is not to be collected from. The settings are for
// one whose shim does not do that itself, or does not know to leave it alone.
func (c *collector) permit(ctx context.Context, container inventory.Container, rules *rescue.Rules) (set settings.Settings, _ error) {
	b, inForce := container.Bundle, container.Settings
	switch {
	case b.SandboxRuntime() == "" && b.Ours && !container.ShimStandsBy():
		if inForce == nil && container.Error != "" {
			return set, errors.New(container.Error)
		}
		// The shim goes by the node config as it was when it created the container.
		if inForce != nil && inForce.LeftAlone == "" {
			set.LeftAlone = rules.LeftAlone(b)
		}
	case b.SandboxRuntime() == "" && b.PID == 0:
		return set, errors.New("its processes cannot be found: it is being created, or its runtime keeps no init.pid as runc does")
	default:
		var refusal *rescue.Refusal
		set, refusal = rules.Container(ctx, b)
		inForce = inventory.SettingsOf(set)
		switch {
		case refusal == nil:
		case (refusal.Reason == rescue.BadAnnotation || refusal.Reason == rescue.Protected) && zombies(container) > 0:
			return set, fmt.Errorf("%w. To collect all the same: reapctl collect --pid %d", refusal, container.Parents[0].HostPID)
		// No annotation can keep away an operator who names the container.
		case refusal.Reason != rescue.AnnotationsUnknown || c.all:
			return set, refusal
		}
	}
	if c.all && inForce != nil && inForce.Collect == string(settings.CollectOff) && inForce.LeftAlone == "" {
		return set, errors.New("collect is off for it, which --all respects. Name it to collect all the same")
	}
	return set, nil
}

// pass is one collection, or one dry run.
type pass func(ctx context.Context, dryRun bool) (model.Collection, error)

func (c *collector) byShim(b bundle.Bundle) pass {
	return func(ctx context.Context, dryRun bool) (model.Collection, error) {
		answer, err := inventory.Call(ctx, b.ShimAddress, c.timeout, func(ctx context.Context, shim *api.Client) (*api.CollectResponse, error) {
			return shim.Collect(ctx, &api.CollectRequest{ContainerId: b.ID, DryRun: dryRun})
		})
		return inventory.CollectionOf(answer), err
	}
}

func (c *collector) byOurselves(cmd *cobra.Command, o *outcome, scope census.Container, set settings.Settings) {
	engine, err := rescue.Open(scope, set)
	if err != nil {
		o.Error = err.Error()
		return
	}
	defer engine.Stop()
	c.carryOut(cmd, o, func(ctx context.Context, dryRun bool) (model.Collection, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("not done within %v, though some may have been collected: run it again, or raise --timeout", c.timeout))
		defer cancel()
		result, err := engine.Collect(ctx, dryRun)
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
		return result, err
	})
}

// carryOut begins with a dry run, so that the warning comes before the loss.
func (c *collector) carryOut(cmd *cobra.Command, o *outcome, run pass) {
	warned := map[int]bool{}
	warn := func(verb string) {
		for _, p := range o.Parents {
			if n := diagnose.UnprovenFailures(p.Pile); n > 0 && p.Due > 0 && !warned[p.HostPID] {
				warned[p.HostPID] = true
				cmd.PrintErrln(clean(fmt.Sprintf(
					"Warning: %s: %s the status of %s from %s[%d], with no evidence that it will never wait. If it does wait, it may take a failure for a success.",
					o.label, verb, diagnose.Count(n, "failed child"), p.Name, p.PID)))
			}
		}
	}
	var err error
	if o.Collection, err = run(cmd.Context(), true); c.dryRun {
		warn("this would take")
	} else if err == nil && o.Zombies > 0 {
		warn("taking")
		o.Collection, err = run(cmd.Context(), false)
		warn("took") // of those that failed between the two
	}
	if err != nil {
		o.Error = err.Error()
	}
}

func collectionText(results []outcome) string {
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
func collectionError(results []outcome, all bool) error {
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
	case failed == len(results) && !all:
		return errors.New("nothing was collected")
	case failed > 0:
		return exitcode.With(exitcode.Incomplete, fmt.Errorf("nothing was collected from %s", diagnose.Count(failed, "container")))
	case left > 0:
		return exitcode.With(exitcode.Found, fmt.Errorf("%s cannot be collected", diagnose.Count(left, "zombie")))
	}
	return nil
}
