package watch

import (
	"context"
	"errors"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/policy"
)

// errPreempted ends a round's visits so that the policy can decide anew. It is no
// setback for the parents.
var errPreempted = errors.New("a pids limit is about to be hit")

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
				case !container.Reaches(policy.NearMark) && !pod.Reaches(policy.NearMark):
					atMark = false
				case !atMark && (container.Reaches(policy.ActMark) || pod.Reaches(policy.ActMark)):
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

// atMark reports whether the last snapshot left no room for a helper to take its
// time, whatever fills the limit. The caller holds reading.
func (w *Watcher) atMark() bool {
	return w.snapshot.Container.Reaches(policy.ActMark) || w.snapshot.Pod.Reaches(policy.ActMark)
}
