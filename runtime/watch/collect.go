package watch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/policy"
)

const (
	// maxRequest is the most zombies of one visit to a parent.
	maxRequest = 8192
	// childCost is about what each of them costs, even if it is not collected.
	childCost = 20 * time.Microsecond

	// A helper may wait seconds for a safe moment in one parent. If no visit has
	// ended for helperPatience, another helper takes on the next parents.
	helperPatience = 40 * time.Millisecond
	maxHelpers     = 16
)

// Held is the reason for a Skip while the container is being paused or
// checkpointed, or after a change of its settings. All other reasons are those of package collect.
const Held collect.Reason = "held"

var errBraked = &model.Skip{Reason: Held, Detail: "the node's config has changed, and now forbids it"}

// Outcome is what became of a decision.
type Outcome struct {
	policy.Decision
	Collected int
	Skip      *model.Skip     // nil if nothing stood in the way
	Forecast  *model.Forecast // nil except under report-only
}

// helper is a *collect.Helper, except in tests.
type helper interface {
	Collect(ctx context.Context, parent model.Parent, take []model.Zombie, haste collect.Haste, memory *model.Tracing) ([]int, error)
	ReadRuntime(context.Context, model.Parent) (evidence.Runtime, error)
	Close()
}

// limiters bound how much work a container can cause. Helpers run as root, so
// their CPU time does not count against the pod's quota.
type limiters struct{ helpers, visits, urgentVisits *rate.Limiter }

const (
	helperRate  = 2
	helperBurst = 32
	visitRate   = 20
	visitBurst  = 128
)

func newLimiters() limiters {
	return limiters{rate.NewLimiter(helperRate, helperBurst), rate.NewLimiter(visitRate, visitBurst), rate.NewLimiter(visitRate, visitBurst)}
}

// throttle returns the visits that the limiters allow now. Urgent visits have a
// limiter of their own, sized for twice assumedLeak even if each visit collects
// only one zombie.
func (w *Watcher) throttle(due []Outcome, limit int) []Outcome {
	r := w.limiters
	wanted := len(due)
	r.urgentVisits.SetLimit(rate.Limit(max(visitRate, 2*limit*assumedLeak/100)))
	r.urgentVisits.SetBurst(max(visitBurst, limit/2))
	if !r.helpers.Allow() && !due[0].Urgent() {
		due = nil
	}
	due = slices.DeleteFunc(due, func(o Outcome) bool { return (!o.Urgent() || !r.urgentVisits.Allow()) && !r.visits.Allow() })
	if len(due) < wanted {
		w.log.trouble("some parents have to wait their turn", errors.New("the container has used up its ration of collections for now"))
	}
	return due
}

// collectAll carries out decisions, and fills in their outcomes. After the
// deadline until, helpers stop waiting for a safe moment and start on no further
// parent. It returns how many decisions it has begun. The caller holds deciding.
func (w *Watcher) collectAll(ctx context.Context, outcomes []Outcome, until time.Time) (begun int) {
	w.visiting(time.Until(until) + collect.RunLimit)
	defer w.visiting(0)
	var next atomic.Int64
	var helpers sync.WaitGroup
	more := func() bool { return next.Load() == 0 || time.Now().Before(until) }
	visited := make(chan struct{}, len(outcomes)+maxHelpers)
	work := func() {
		h := w.newHelper()
		defer h.Close()
		for more() {
			i := next.Add(1) - 1
			if i >= int64(len(outcomes)) {
				return
			}
			w.collectFrom(ctx, h, &outcomes[i], until)
			visited <- struct{}{}
		}
	}
	for started := 0; started < maxHelpers && next.Load() < int64(len(outcomes)) && more() && ctx.Err() == nil; {
		select {
		case <-visited:
			continue
		case <-time.After(time.Duration(min(started, 1)) * helperPatience):
		}
		if started == 0 || next.Load() < int64(len(outcomes)) && w.limiters.helpers.Allow() {
			started++
			helpers.Go(func() { w.log.trouble("could not collect zombies", guard.Do("watch-helper", work)) })
		}
	}
	helpers.Wait()
	return min(max(int(next.Load()), 1), len(outcomes))
}

func (w *Watcher) visiting(atMost time.Duration) {
	_ = w.withCensus(w.ctx, func() error { // fails only once the watch has ended
		w.census.Visiting(census.Now() + atMost)
		return nil
	})
}

// collectFrom carries out one decision. It makes one visit, of at most maxRequest
// zombies. For an operator's request it makes as many visits as it takes.
func (w *Watcher) collectFrom(ctx context.Context, h helper, o *Outcome, until time.Time) {
	for take := range slices.Chunk(o.Take, maxRequest) {
		collected, skip := w.visit(ctx, h, o.Decision, take, until)
		o.Collected += collected
		o.Skip = skip
		if skip != nil || o.Reason != policy.Requested {
			return
		}
	}
}

func (w *Watcher) visit(ctx context.Context, h helper, d policy.Decision, take []model.Zombie, until time.Time) (collected int, skip *model.Skip) {
	var tracing model.Tracing
	possible := make(map[int]model.Exit, len(take))
	err := w.withCensus(ctx, func() error {
		if !policy.Allows(w.settings, d) {
			return errBraked
		}
		tracing = w.histories.of(d.Parent).tracing
		inner := w.census.InnerPIDs(take)
		for i, z := range take {
			status, signal := model.Decode(z.Status)
			possible[z.PID] = model.Exit{
				ContainerID: w.config.Container.ID, By: model.ByCollector, InnerPID: inner[i], Name: z.Name,
				Status: status, Signal: signal, ParentName: d.Parent.Name, Evidence: z.Evidence,
			}
		}
		return nil
	})
	if err != nil {
		return 0, w.skipOf(err)
	}
	if d.Reason == policy.Requested { // an operator's request needs no evidence, so the helper must not check it
		take = slices.Clone(take)
		for i := range take {
			take[i].Evidence = ""
		}
	}
	var pids []int
	err = w.holds.unlessHeld(ctx, func(ctx context.Context) (err error) {
		pids, err = h.Collect(ctx, d.Parent, take, collect.Haste{Urgent: d.Urgent(), Patience: time.Until(until)}, &tracing)
		return err
	})
	skip = w.skipOf(err)

	var exits []model.Exit
	for _, pid := range pids {
		if exit, ok := possible[pid]; ok {
			delete(possible, pid)
			exit.Time = time.Now()
			exits = append(exits, exit)
		}
	}
	w.collected.Add(uint64(len(exits)))
	w.log.collected(d, exits, w.config.Collected)
	_ = w.withCensus(w.ctx, func() error { // fails only once the watch has ended
		history := w.histories.of(d.Parent)
		history.tracing = tracing
		w.noteCollected(d.Parent, pids)
		w.stale = true
		if history.record(len(exits), d.Urgent(), skip, census.Now()) {
			w.log.skipped(d, skip)
		}
		if skip != nil && len(exits) == 0 {
			w.pace.update.cost += time.Duration(len(take)) * childCost
		}
		return nil
	})
	return len(exits), skip
}

func (w *Watcher) skipOf(err error) *model.Skip {
	skip, known := errors.AsType[*model.Skip](err)
	interrupted := !known || skip.Reason == collect.Interrupted
	switch {
	case err == nil:
		return nil
	case interrupted && w.holds.recent(census.Now()):
		return errHeld
	case !known:
		return &model.Skip{Reason: collect.HelperFailed, Detail: err.Error(), Retry: true}
	}
	return skip
}
