package exits

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/reapshim/reapshim/internal/model"
)

const (
	summaryInterval = time.Second

	// maxSummaries bounds a feed whose reader stalls while containers come and
	// go. A pod that is read in time stays far below it.
	maxSummaries = 128
)

// limit is the rate at which a reader gets records. burst is also the most records
// that can be queued for it.
type limit struct {
	perSecond rate.Limit
	burst     int
}

// Feed holds the exits that one reader has yet to take.
type Feed struct {
	limiter *rate.Limiter
	wake    chan struct{}

	mu          sync.Mutex
	pending     Batch
	nextSummary time.Time
	closed      bool
}

func newFeed(l limit) *Feed {
	return &Feed{limiter: rate.NewLimiter(l.perSecond, l.burst), wake: make(chan struct{}, 1)}
}

func (f *Feed) add(r model.Exit, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending.Records) == f.limiter.Burst() || !f.limiter.AllowN(now, 1) {
		f.sum(Summary{ContainerID: r.ContainerID, By: r.By, Count: 1})
		return
	}
	f.pending.Records = append(f.pending.Records, r)
	f.notify()
}

func (f *Feed) addSummary(s Summary) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sum(s)
}

// sum wakes the reader only for a new summary, so a storm costs it one wake-up
// an interval. The caller holds mu.
func (f *Feed) sum(s Summary) {
	find := func() int {
		return slices.IndexFunc(f.pending.Summaries, func(other Summary) bool {
			return other.ContainerID == s.ContainerID && other.By == s.By
		})
	}
	i := find()
	if i < 0 && len(f.pending.Summaries) >= maxSummaries {
		s.ContainerID = ""
		i = find()
	}
	if i >= 0 {
		f.pending.Summaries[i].Count = model.Sum(f.pending.Summaries[i].Count, s.Count)
		return
	}
	f.pending.Summaries = append(f.pending.Summaries, s)
	f.notify()
}

// replay adds a container's past exits.
func (f *Feed) replay(containerID string, tally *Tally) {
	older := map[model.By]uint64{model.ByInit: tally.ReapedByInit, model.ByShim: tally.ReapedByShim, model.ByCollector: tally.Collected}
	for _, r := range tally.Recent {
		f.add(r, time.Now())
		older[r.By]--
	}
	for _, by := range []model.By{model.ByInit, model.ByShim, model.ByCollector} {
		if older[by] > 0 {
			f.addSummary(Summary{ContainerID: containerID, By: by, Count: older[by]})
		}
	}
}

// putBack returns exits that the reader could not deliver, as sums.
func (f *Feed) putBack(b Batch) {
	for _, r := range b.Records {
		f.addSummary(Summary{ContainerID: r.ContainerID, By: r.By, Count: 1})
	}
	for _, s := range b.Summaries {
		f.addSummary(s)
	}
}

func (f *Feed) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.notify()
}

func (f *Feed) isClosed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closed
}

func (f *Feed) notify() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// Next waits for exits. Records come at once, and summaries at most once a
// second. After the last exits of a closed feed it returns io.EOF. A feed has
// one reader.
func (f *Feed) Next(ctx context.Context) (Batch, error) {
	for {
		batch, wait, closed := f.take(time.Now())
		if len(batch.Records)+len(batch.Summaries) > 0 {
			return batch, nil
		}
		if closed {
			return Batch{}, io.EOF
		}
		var due <-chan time.Time
		if wait > 0 {
			due = time.After(wait)
		}
		select {
		case <-f.wake:
		case <-due:
		case <-ctx.Done():
			return Batch{}, ctx.Err()
		}
	}
}

// take removes and returns the exits that are due. If it holds summaries back,
// wait is the time until they are due.
func (f *Feed) take(now time.Time) (batch Batch, wait time.Duration, closed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	batch.Records = f.pending.Records
	f.pending.Records = nil
	if len(f.pending.Summaries) > 0 {
		wait = f.nextSummary.Sub(now)
		if wait <= 0 || f.closed {
			batch.Summaries = f.pending.Summaries
			f.pending.Summaries = nil
			f.nextSummary = now.Add(summaryInterval)
		}
	}
	return batch, wait, f.closed
}
