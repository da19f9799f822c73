package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/reaper"
)

// pass is one collection, or one dry run.
type pass func(ctx context.Context, dryRun bool) (model.Collection, error)

func (c Collector) byWatcher(container Container) pass {
	return func(ctx context.Context, dryRun bool) (model.Collection, error) {
		if container.watcher == nil { // the shim has yet to create it, or has ended
			return reaper.DecodeCollection(nil), nil
		}
		answer, err := container.watcher.Collect(ctx, &api.CollectRequest{ContainerId: container.watchedAs, DryRun: dryRun})
		return reaper.DecodeCollection(answer), err
	}
}

func (c Collector) byOurselves(ctx context.Context, label string, scope census.Container, set settings.Settings) record.Outcome {
	engine, err := watchOnDemand(scope, set)
	if err != nil {
		return c.failed(err)
	}
	defer engine.Stop()
	return c.carryOut(ctx, label, func(ctx context.Context, dryRun bool) (model.Collection, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("not done within %v", c.Timeout))
		defer cancel()
		result, err := engine.Collect(ctx, dryRun)
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
		return result, err
	})
}

// carryOut begins with a dry run, so that the warning comes before the loss.
func (c Collector) carryOut(ctx context.Context, label string, run pass) record.Outcome {
	o := record.Outcome{DryRun: c.DryRun}
	warned := map[int]bool{}
	warn := func(verb string) {
		for _, p := range o.Parents {
			if p.UnprovenFailures > 0 && p.Due > 0 && !warned[p.HostPID] {
				warned[p.HostPID] = true
				c.Warn(label, verb, p.Pile)
			}
		}
	}
	var err error
	o.Collection, err = run(ctx, true)
	switch {
	case c.DryRun:
		warn("this would take")
	case err == nil && o.Zombies > 0:
		warn("taking")
		o.Collection, err = run(ctx, false)
		o.CutShort = err != nil
		warn("took") // of children that failed between the two passes
	}
	if err != nil {
		o.Error = err.Error()
	}
	return o
}
