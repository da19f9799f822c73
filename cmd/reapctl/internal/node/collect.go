package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// maxAtOnce bounds the containers that are collected from at the same time.
const maxAtOnce = 16

// Collector collects at an operator's request.
type Collector struct {
	Node
	DryRun bool
	// All says that the operator has named no container.
	All bool
	// Warn is told of each parent that is to lose failed children without evidence.
	// verb is "this would take", "taking" or "took". It may be called at once.
	Warn func(label, verb string, parent model.Pile)
}

// Collect collects from the containers that args name.
func (c Collector) Collect(ctx context.Context, args []string) ([]record.Collection, error) {
	containers, err := c.Containers(ctx, args)
	if err != nil {
		return nil, err
	}
	several := len(containers) > 1 || c.All
	containers = slices.DeleteFunc(containers, func(container Container) bool {
		healthy := container.Error == "" && container.Held() == 0 && container.Bundle.SandboxRuntime() == ""
		// A pod's pause process reaps by itself.
		return container.Sandbox && several || c.All && healthy
	})
	rules := c.rules()
	results := make([]record.Collection, len(containers))
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	for i, container := range containers {
		results[i].Identity = container.Identity
		set, err := c.permit(ctx, container, rules)
		group.Go(func() error {
			results[i].Outcome = c.collectFrom(ctx, container, set, err)
			return nil
		})
	}
	return results, group.Wait()
}

func (c Collector) collectFrom(ctx context.Context, container Container, set settings.Settings, refusal error) record.Outcome {
	if refusal != nil {
		return c.failed(refusal)
	}
	if container.Watched() && set.LeftAlone == "" {
		return c.carryOut(ctx, container.Label(), c.byWatcher(container))
	}
	scope, err := Within(ctx, container.Bundle.Dir, c.Timeout, container.Bundle.Scope)
	switch {
	case procfs.Gone(err): // what does not run holds no zombies
		return c.failed(nil)
	case err != nil:
		return c.failed(err)
	}
	return c.byOurselves(ctx, container.Label(), scope, set)
}

// CollectProcess collects from the one process that an operator has named.
func (c Collector) CollectProcess(ctx context.Context, pid int) (record.ProcessCollection, error) {
	p, err := c.findProcess(ctx, pid)
	result := record.ProcessCollection{ProcessIdentity: p.ProcessIdentity}
	if err != nil {
		return result, err
	}
	if set, refusal := c.rulesFor(ctx, p); refusal != nil {
		result.Outcome = c.failed(refusal)
	} else {
		result.Outcome = c.byOurselves(ctx, p.Label(), p.Scope(), set)
	}
	return result, nil
}

// failed returns the outcome where nothing was tried.
func (c Collector) failed(err error) record.Outcome {
	o := record.Outcome{DryRun: c.DryRun, Collection: model.Collection{Parents: []model.CollectedPile{}}}
	if err != nil {
		o.Error = err.Error()
	}
	return o
}

// permit says why a container is not to be collected from. The settings are for
// one that nobody watches, or whose watcher does not know to leave it alone.
func (c Collector) permit(ctx context.Context, container Container, rules *Rules) (set settings.Settings, _ error) {
	b := container.Bundle
	inForce := container.Settings
	refusal := container.Refusal
	switch {
	case b.SandboxRuntime() != "":
		return set, sandboxed(b.SandboxRuntime())
	// The rules of a watcher that does not answer may be to keep away.
	case container.unanswered != nil && container.Held() > 0:
		return set, fmt.Errorf("%w. To collect all the same: reapctl collect --pid %d", container.unanswered, container.Parents[0].HostPID)
	case container.unanswered != nil:
		return set, container.unanswered
	case container.Watched():
		// A shim goes by the node config as it was when it created the container, and
		// an agent in a pod may have another.
		if inForce != nil && inForce.LeftAlone == "" {
			set.LeftAlone = rules.LeftAlone(b)
		}
	case b.PID == 0:
		return set, errors.New("its processes cannot be found: it is being created, or its runtime keeps no init.pid as runc does")
	default:
		set, refusal = rules.Container(ctx, b)
		inForce = &set
	}
	switch {
	case refusal == nil:
	case (refusal.Reason == BadAnnotation || refusal.Reason == Protected) && container.Held() > 0:
		return set, fmt.Errorf("%w. To collect all the same: reapctl collect --pid %d", refusal, container.Parents[0].HostPID)
	// No annotation can keep away an operator who names the container.
	case refusal.Reason != AnnotationsUnknown || c.All:
		return set, refusal
	}
	if c.All && inForce != nil && inForce.Collect == settings.CollectOff && inForce.LeftAlone == "" {
		return set, errors.New("collect is off for it, which --all respects. Name it to collect all the same")
	}
	return set, nil
}
