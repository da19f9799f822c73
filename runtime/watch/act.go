package watch

import (
	"context"
	"maps"
	"time"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/policy"
)

// A helper spends root's CPU outside the pod's quota, so a container may cause
// only so many of them. One request is bounded too.
const (
	helperBurst = 32
	helperEvery = 500 * time.Millisecond
	maxRequest  = 8192
	// childCost is about what each child of a request costs, even a futile one.
	childCost = 40 * time.Microsecond
)

// How long a parent is left in peace after a collection fell short. The pause
// doubles with each attempt in a row.
const (
	firstRetry    = 100 * time.Millisecond
	lastRetry     = time.Minute
	urgentRetry   = 500 * time.Millisecond // at most, near a limit
	refusedRetry  = time.Minute            // where no better moment is expected
	refusedUrgent = 5 * time.Second
	// stuckAfter is the number of attempts after which the policy is told
	// not to count on a parent.
	stuckAfter = 3
)

// Held is the reason for a Skip while the container is being paused or
// checkpointed. All other reasons are those of package collect.
const Held collect.Reason = "held"

// Skip says why zombies that were to be collected are still there.
type Skip struct {
	Reason collect.Reason
	Detail string
	// Retry says that a better moment may come soon.
	Retry bool
}

// Outcome is what became of a decision.
type Outcome struct {
	policy.Decision
	Collected int
	Skip      *Skip // nil if nothing stood in the way
}

// setback is a run of attempts on one parent that fell short.
type setback struct {
	Skip
	at       time.Duration
	attempts int
}

func (s setback) stuck() bool { return !s.Retry || s.attempts >= stuckAfter }

// retryAt returns when to try again; 0 if there has been no setback.
func (s setback) retryAt(urgent bool) time.Duration {
	pause := min(firstRetry<<min(max(s.attempts-1, 0), 16), lastRetry)
	switch {
	case s.attempts == 0:
		return 0
	case !s.Retry && urgent:
		pause = refusedUrgent
	case !s.Retry:
		pause = refusedRetry
	case urgent:
		pause = min(pause, urgentRetry)
	}
	return s.at + pause
}

func identify(p census.Parent) collect.Process {
	return collect.Process{PID: p.PID, StartTime: p.StartTime}
}

// forgetSetbacks drops those of parents that hold no zombies any more.
func (w *Watcher) forgetSetbacks() {
	if len(w.setbacks) == 0 {
		return
	}
	present := map[collect.Process]bool{}
	for _, p := range w.snapshot.Parents {
		present[identify(p)] = true
	}
	maps.DeleteFunc(w.setbacks, func(p collect.Process, _ setback) bool { return !present[p] })
}

// act carries out one decision. The caller holds acting.
func (w *Watcher) act(ctx context.Context, d policy.Decision) Outcome {
	outcome := Outcome{Decision: d}
	take := d.Take[:min(len(d.Take), maxRequest)]
	request := collect.Request{Parent: identify(d.Parent), Cgroup: d.Parent.Cgroup}
	exits := make(map[int]Exit, len(take))
	err := w.look(ctx, func() error {
		w.census.Claim(d.Parent.PID, take)
		for _, z := range take {
			request.Children = append(request.Children, collect.Process{PID: z.PID, StartTime: z.StartTime})
			exits[z.PID] = Exit{
				PID: z.PID, InnerPID: w.census.InnerPID(z.PID), Name: z.Name, Status: z.Status,
				ParentPID: d.Parent.PID, ParentName: d.Parent.Name,
			}
		}
		return nil
	})
	var result collect.Result
	ran := err != nil || w.gate.pass(ctx, func(ctx context.Context) { result, err = w.run(ctx, w.config.Spawn, request) })
	switch {
	case !ran || (err != nil || result.Reason == collect.Interrupted) && w.gate.closed(census.Now()):
		outcome.Skip = &Skip{Reason: Held, Detail: "the container is being paused or checkpointed", Retry: true}
	case err != nil:
		outcome.Skip = &Skip{Reason: collect.HelperFailed, Detail: err.Error(), Retry: true}
	case result.Reason != "":
		outcome.Skip = &Skip{Reason: result.Reason, Detail: result.Detail, Retry: result.Retry}
	}

	var collected []Exit
	for _, pid := range result.Collected {
		if exit, ok := exits[pid]; ok {
			delete(exits, pid)
			exit.Time = time.Now()
			collected = append(collected, exit)
		}
	}
	outcome.Collected = len(collected)
	w.collected.Add(uint64(len(collected)))
	w.journal.collected(census.Now(), d, collected)
	if w.config.Collected != nil {
		for _, exit := range collected {
			w.config.Collected(exit)
		}
	}
	w.remember(outcome)
	return outcome
}

// remember keeps a setback for Report and for the next attempt, and logs it if
// it is news.
func (w *Watcher) remember(o Outcome) {
	parent, news := identify(o.Parent), false
	_ = w.look(w.ctx, func() error { // fails only once the watch has ended
		w.stale = true
		last := w.setbacks[parent]
		if o.Skip == nil {
			delete(w.setbacks, parent)
			return nil
		}
		if o.Collected > 0 {
			last.attempts = 0
		} else {
			w.pace.update.cost += time.Duration(min(len(o.Take), maxRequest)) * childCost
		}
		if w.setbacks == nil {
			w.setbacks = map[collect.Process]setback{}
		}
		w.setbacks[parent] = setback{Skip: *o.Skip, at: census.Now(), attempts: last.attempts + 1}
		news = last.Reason != o.Skip.Reason
		return nil
	})
	if news {
		w.journal.skipped(census.Now(), o)
	}
}
