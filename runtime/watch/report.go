package watch

import (
	"context"
	"time"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// requestPatience is how long a helper waits for a safe moment at an operator's request.
const requestPatience = 2500 * time.Millisecond

// Report is the state of a container's watch.
type Report struct {
	Snapshot model.Snapshot
	// Outcomes has an entry for each parent of the snapshot, in the same order. Its
	// Skip is that of the last attempt on the parent.
	Outcomes []Outcome
	// Collected counts the zombies collected since the container started.
	Collected uint64
	// WaitedAfterAll is as in model.Census.
	WaitedAfterAll uint64
	// LoanError says why the last loan of pids could not be made.
	LoanError error
	// ForkRecordError says why the kernel's record of forks could not be opened.
	ForkRecordError error
}

// Report takes a census and says what the policy makes of it. It collects
// nothing. However often it is called, a large container's census is repeated
// only as often as its cost allows.
func (w *Watcher) Report(ctx context.Context) (Report, error) { return w.report(ctx, false) }

// Glance is Report for a caller that asks again and again. It takes no census of
// a container in which the polls have seen no change since the last.
func (w *Watcher) Glance(ctx context.Context) (Report, error) { return w.report(ctx, true) }

func (w *Watcher) report(ctx context.Context, trustPolls bool) (Report, error) {
	return serve(ctx, w, "watch-report", func(ctx context.Context) (report Report, err error) {
		err = w.withCensus(ctx, func() error {
			if !w.census.Running() {
				return ErrStopped
			}
			still := trustPolls && w.pace.confirms(w.snapshot, census.Now())
			current := !still && !w.stale && w.unchanged()
			if w.snapshot.Now == 0 || w.stale || !still && !current && census.Now() >= w.pace.thorough.restedAt(urgentRest) {
				if _, err := w.scan(true, w.showsEvidence()); err != nil {
					return err
				}
			}
			in := w.input()
			if current { // the zombies have only aged
				in.Snapshot.Now = census.Now()
			}
			report = Report{
				Snapshot: in.Snapshot, Outcomes: w.outcomes(policy.Decide(in)), Collected: w.collected.Load(),
				WaitedAfterAll: w.rehearsal.waitedAfterAll, ForkRecordError: w.forks.err, LoanError: w.loan.err,
			}
			w.addCauses(&report)
			for i, o := range report.Outcomes {
				if s := w.histories.of(o.Parent).backoff; s.attempts > 0 {
					report.Outcomes[i].Skip = &s.Skip
				}
			}
			return nil
		})
		return report, err
	})
}

// CollectNow collects every zombie that has been dead for policy.Settle,
// whatever the mode and the grace, and returns an outcome for each parent. It
// waits that long for zombies that it finds for the first time. A dry run only
// decides.
func (w *Watcher) CollectNow(ctx context.Context, dryRun bool) ([]Outcome, error) {
	return serve(ctx, w, "watch-collect", func(ctx context.Context) ([]Outcome, error) {
		if err := w.letSettle(ctx); err != nil {
			return nil, err
		}
		if err := w.deciding.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer w.deciding.Release(1)
		outcomes, err := w.decideManually(ctx)
		if err != nil {
			return nil, err
		}
		if !dryRun {
			w.collectRequested(ctx, outcomes)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return outcomes, nil
	})
}

// collectRequested carries out an operator's decisions, and polls between its
// rounds so that a loan is kept up. The caller holds deciding.
func (w *Watcher) collectRequested(ctx context.Context, outcomes []Outcome) {
	for len(outcomes) > 0 && ctx.Err() == nil {
		outcomes = outcomes[w.collectAll(ctx, outcomes, time.Now().Add(requestPatience)):]
		if len(outcomes) == 0 {
			w.Poke() // the operator need not wait for this poll
			return
		}
		_ = w.withCensus(ctx, func() error { // the next round reports any error
			_, err := w.poll()
			return err
		})
	}
}

// showsEvidence reports whether an operator who asks is told the evidence.
func (w *Watcher) showsEvidence() bool {
	set := w.settings.Rehearsed()
	return set.Collect != settings.CollectBounded && set.LeftAlone == ""
}

// letSettle returns once the zombies that are there now are old enough to take.
func (w *Watcher) letSettle(ctx context.Context) error {
	decisions, err := w.decideManually(ctx)
	var until time.Duration
	for _, d := range decisions {
		if d.Due > 0 || d.Forecast != nil {
			until = max(until, d.Parent.Zombies[len(d.Parent.Zombies)-1].Died+policy.Settle)
		}
	}
	if !clock.Sleep(ctx, until-census.Now()) {
		return ctx.Err()
	}
	return err
}

func (w *Watcher) decideManually(ctx context.Context) (outcomes []Outcome, err error) {
	err = w.withCensus(ctx, func() error {
		if !w.census.Running() {
			return ErrStopped
		}
		if _, err := w.scan(true, w.showsEvidence()); err != nil {
			return err
		}
		outcomes = w.outcomes(policy.Manual(w.input()))
		return nil
	})
	return outcomes, err
}

// serve runs fn in another goroutine, so that the caller keeps its deadline even
// if a read of /proc hangs. At most one goroutine can hang, the one that holds
// w.reading. The others give up when ctx ends.
func serve[T any](ctx context.Context, w *Watcher, name string, fn func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)() //nolint:gocritic // it runs no code of ours
	answer, err := guard.Await(ctx, name, w.config.Container.ID, func() (T, error) { return fn(ctx) })
	if err != nil && (w.ctx.Err() != nil || procfs.Gone(err)) {
		err = ErrStopped
	}
	return answer, err
}
