package watch

import (
	"maps"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// maxHistories bounds the table where parents outlive their zombies.
const maxHistories = 8192

// history is all that is remembered of one parent. model.Parent explains the
// fields that fillIn copies.
type history struct {
	lastWait, longestDelay time.Duration

	program evidence.Program
	tracing model.Tracing
	backoff backoff
	// collected is for the rate of its leak.
	collected startLog
}

type histories struct {
	byParent map[model.Process]*history
	sweepAt  int
	ledger   ledger
}

func (t *histories) of(p model.Parent) *history {
	if t.byParent == nil {
		t.byParent = map[model.Process]*history{}
	}
	h := t.byParent[p.Process()]
	if h == nil {
		h = &history{}
		t.byParent[p.Process()] = h
	}
	return h
}

// learn records the zombies that parents have reaped since the last snapshot. It
// resets the backoff of parents without zombies, and forgets those that have
// exited.
func (t *histories) learn(s model.Snapshot) {
	for _, gone := range s.Departures {
		if h := t.byParent[gone.Parent]; h != nil {
			h.departed(gone)
		}
	}
	holding := map[model.Process]bool{}
	for _, p := range s.Parents {
		holding[p.Process()] = true
	}
	sweep := len(t.byParent) > t.sweepAt
	full := len(t.byParent) > maxHistories
	maps.DeleteFunc(t.byParent, func(p model.Process, h *history) bool {
		if holding[p] {
			return false
		}
		h.backoff = backoff{}
		return full || sweep && !procfs.Alive(p)
	})
	if sweep {
		t.sweepAt = 2*len(t.byParent) + 16
	}
}

func (h *history) departed(gone model.Departure) {
	h.longestDelay = max(h.longestDelay, gone.Delay)
	h.program.Reaped(gone)
}

func (h *history) fillIn(p *model.Parent) {
	h.lastWait = max(h.lastWait, p.LastWait)
	p.LastWait = h.lastWait
	p.LongestDelay = h.longestDelay
	p.Collected = h.collected.sum(census.Now())
}

// record updates the backoff after a visit. It reports whether the visit was
// skipped for a new reason, which is worth logging.
func (h *history) record(collected int, urgent bool, skip *model.Skip, now time.Duration) (news bool) {
	last := h.backoff
	h.backoff = backoff{}
	switch {
	case skip == nil:
		return false
	case skip.Reason == collect.NoPidfds:
		h.program.NoPidfds = true
		return true
	case collected > 0 || urgent != last.urgent:
		last.attempts = 0
	}
	h.backoff = backoff{Skip: *skip, at: now, attempts: last.attempts + 1, urgent: urgent}
	return last.Reason != skip.Reason
}

// The pauses before another attempt on a parent whose zombies could not all be
// collected. The pause doubles with each failed attempt in a row.
const (
	firstRetry    = 100 * time.Millisecond
	lastRetry     = time.Minute
	urgentRetry   = 500 * time.Millisecond // at most, past a limit
	refusedRetry  = time.Minute            // where no better moment is expected
	refusedUrgent = 5 * time.Second
	// stuckAfter is the number of urgent attempts after which the policy is told
	// not to count on a parent.
	stuckAfter = 3
	// timedWaitRetries is the number of attempts that follow each other without a pause,
	// while a helper watches for the end of a timed wait.
	timedWaitRetries = 30
)

// backoff tracks consecutive failed attempts on one parent.
type backoff struct {
	model.Skip
	at       time.Duration
	attempts int
	urgent   bool
}

func (s backoff) stuck() bool {
	return s.attempts > 0 && !s.Retry || s.urgent && s.attempts >= stuckAfter
}

// retryAt returns when to try again, or 0 if there is no need to wait.
func (s backoff) retryAt(urgent bool) time.Duration {
	pause := min(firstRetry<<min(max(s.attempts-1, 0), 16), lastRetry)
	switch {
	case s.attempts == 0, s.Retry && urgent && !s.urgent:
		return 0
	case s.Reason == collect.TimedWait && !urgent && s.attempts < timedWaitRetries:
		pause = 0
	case !s.Retry && urgent:
		pause = refusedUrgent
	case !s.Retry:
		pause = refusedRetry
	case urgent:
		pause = min(pause, urgentRetry)
	}
	return s.at + pause
}
