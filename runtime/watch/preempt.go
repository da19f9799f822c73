package watch

import (
	"context"
	"errors"
	"slices"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/policy"
)

// errPreempted ends a round's visits so that the policy can decide anew. It is no
// setback for the parents.
var errPreempted = &model.Skip{Reason: collect.Interrupted, Detail: "a pids limit is about to be hit", Retry: true}

// preemptible returns a context for a round's visits. They may wait seconds for a
// good moment, and nothing polls meanwhile, so it ends when use rises to the
// policy's mark. Visits that begin there are the cure: they end only if use has
// been well below it since.
func (w *Watcher) preemptible(atMark bool) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(w.ctx)
	guard.Go("watch-preempt", func() {
		for clock.Sleep(ctx, busySleep) {
			_ = w.withCensus(ctx, func() error { // the next poll reports any error
				container, pod, err := w.census.Usage()
				switch {
				case err != nil:
				case !reach(container, pod, policy.NearMark):
					atMark = false
				case !atMark && reach(container, pod, policy.ActMark):
					w.pace.preempted = true
					w.poked.Store(true)
					cancel(errPreempted)
				}
				return err
			})
		}
	})
	return ctx, func() { cancel(nil) }
}

func preempted(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errPreempted) }

// reach reports whether the container or its pod uses so many percent of its limit.
func reach(container, pod model.Usage, percent int) bool {
	return container.Reaches(percent) || pod.Reaches(percent)
}

// makesRoom reports whether a limit is so full, and the container's zombies take
// so much of it, that a helper must hurry whatever the policy's reason.
func makesRoom(s model.Snapshot) bool {
	const share = 5 // percent
	return slices.ContainsFunc([]model.Limit{s.Container, s.Pod}, func(l model.Limit) bool {
		return l.Reaches(policy.ActMark) && model.Usage{Used: s.Zombies(), Max: l.Max}.Reaches(share)
	})
}
