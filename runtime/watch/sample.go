package watch

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/policy"
)

const (
	// A sample lasts for at least shortSample, to see each of a pod's probes, and for
	// longSample if some zombies stay unexplained. Another waits for sampleRest.
	shortSample = time.Minute
	longSample  = 10 * time.Minute
	sampleRest  = time.Minute
	// maxSamples is for one process. Rings are locked memory, of which an agent has
	// only so much, and the records that give evidence need it more.
	maxSamples = 8
	// maxLiving is the most threads of a container that a sample begins by listing.
	// The listing must not hold up a collection.
	maxLiving = 4096
)

var samples = semaphore.NewWeighted(maxSamples)

// sample keeps a lineage open just for long enough to learn where a container's
// orphans come from.
type sample struct {
	lineage evidence.Lineage
	// changed is when it was last opened or closed, or could not be opened.
	changed time.Duration
	// wanted says that zombies of a kind that has lately been seen are unexplained.
	wanted bool
	err    error
}

func (s *sample) open(c *census.Census, first int, now time.Duration) {
	rest := sampleRest
	if s.err != nil {
		rest = forksRetry
	}
	if s.lineage.IsOpen() || s.changed > 0 && now < s.changed+rest || !samples.TryAcquire(1) {
		return
	}
	s.changed = now
	var dir string
	dir, s.err = c.CgroupDir("perf_event")
	if s.err == nil {
		s.err = s.lineage.Open(dir)
	}
	if s.err != nil {
		samples.Release(1)
		return
	}
	processes, err := c.Living()
	if err != nil { // the next census tells of it
		s.close()
		return
	}
	var living []evidence.Living
	for _, p := range processes {
		living = append(living, evidence.Living{PID: p.PID, PPID: p.PPID, Name: p.Name})
	}
	s.lineage.Begin(living, first)
}

func (s *sample) close() {
	if s.lineage.IsOpen() {
		s.lineage.Close()
		s.changed = census.Now()
		samples.Release(1)
	}
}

// poll empties the rings, and ends the sample when it has done its job.
func (s *sample) poll(now time.Duration) (crowded bool) {
	if age := now - s.changed; age > longSample || age > shortSample && !s.wanted || s.lineage.Full() && age > sampleRest {
		s.close()
	}
	return s.lineage.Read(now)
}

// findCauses sets each parent's Origin. If mayRecord is set, it starts a sample for
// new zombies that nothing explains. The caller holds reading.
func (w *Watcher) findCauses(s *model.Snapshot, mayRecord bool) {
	sample := &w.forks.sample
	ledger := &w.histories.ledger
	sample.lineage.Read(census.Now())
	ledger.learn(s, sample.lineage.Origin)

	sample.wanted = false
	for _, a := range ledger.accounts {
		sample.wanted = sample.wanted || a.seen >= sample.changed && a.unexplained()
	}
	since := max(s.Now-longSample, sample.changed)
	worthIt := func(p model.Parent) bool {
		// Ignore zombies under a second old: PID 1 may be about to reap them.
		return s.Now >= p.Zombies[0].Died+policy.Settle && slices.ContainsFunc(p.Zombies, func(z model.Zombie) bool {
			a := ledger.accounts[names{p.Name, z.Name}]
			return z.Started() > since && a != nil && vague(a.originOf(p, z).Cause)
		})
	}
	mayRecord = mayRecord && !w.settings.Disabled && w.config.Container.Scope != census.OneProcess
	small := s.Container.Used-s.Container.Dead <= maxLiving
	if mayRecord && small && sample.wanted && !sample.lineage.IsOpen() && slices.ContainsFunc(s.Parents, worthIt) {
		sample.open(w.census, w.config.Container.PID, s.Now)
	}
}

// AwaitCauses is for a watch that has only just begun. It waits for a new zombie in
// each pile whose cause is not known, if one is likely to come before ctx's deadline.
func (w *Watcher) AwaitCauses(ctx context.Context) {
	const (
		longest = 30 * time.Second
		step    = 200 * time.Millisecond
	)
	began := time.Now()
	limit := longest
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)-2*step) // the caller still wants a report
	}
	for {
		report, err := w.Report(ctx)
		if err != nil || report.ForkRecordError != nil {
			return
		}
		// A process has to start, and to die, within the wait.
		expected := func(p model.Pile) bool {
			if !vague(p.Cause) || p.PerMinute == 0 {
				return false
			}
			every := time.Duration(float64(time.Minute) / p.PerMinute)
			return every < 2*limit && time.Since(began) < min(2*every+5*time.Second, limit-step)
		}
		if !slices.ContainsFunc(report.Summary().Parents, expected) || !clock.Sleep(ctx, step) {
			return
		}
	}
}
