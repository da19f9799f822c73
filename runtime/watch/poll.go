package watch

import (
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// poll reads the pid usage, and counts or scans the processes if the pace allows.
// It returns the decisions to carry out now, the urgent ones first.
func (w *Watcher) poll() ([]Outcome, error) {
	if w.settings.Disabled {
		if w.loan != (loan{}) { // the change of settings could not end it
			w.lend(0, 0)
		}
		return nil, nil
	}
	container, pod, err := w.census.Usage()
	if err != nil {
		return nil, err
	}
	now := census.Now()
	w.pace.polled(now, container, pod)
	w.pace.crowded = w.forks.poll(now)
	if w.pace.wantsCount(now) {
		dead, cost, err := w.census.Count(container.Used)
		if err != nil {
			return nil, err
		}
		if dead > 0 {
			peaked, more := w.census.Peaked()
			w.pace.peaked = peaked
			cost += more
		}
		w.pace.counted(now, dead, cost)
	}
	thorough := w.pace.wantsThorough(now)
	if !thorough && !w.pace.wantsUpdate(now) {
		w.keepLoan(container, pod)
		return nil, nil
	}
	search, err := w.scan(thorough, w.collectsOnEvidence())
	if err != nil {
		return nil, err
	}
	w.pace.judged(w.snapshot)
	if !allProven(w.snapshot) {
		w.pace.remind(search.Again)
	}
	if w.config.Container.Scope != census.OneProcess {
		w.log.trouble("could not record who starts whom", w.forks.adjust(w.census, w.snapshot, search.WantsForks))
	}

	in := w.input()
	w.lend(policy.Loan(in, w.snapshot.Container), policy.Loan(in, w.snapshot.Pod))
	if w.settings.Rehearsal != "" {
		w.rehearse()
	}
	var urgent, others []Outcome
	for _, d := range policy.Decide(in) {
		w.pace.remind(d.Due)
		if len(d.Take) == 0 {
			continue
		}
		// Schedule another update whatever becomes of this decision.
		retry := w.histories.of(d.Parent).backoff.retryAt(d.Urgent())
		w.pace.remind(max(now, retry))
		switch {
		case retry > now:
		case d.Urgent():
			urgent = append(urgent, Outcome{Decision: d})
		default:
			others = append(others, Outcome{Decision: d})
		}
	}
	return append(urgent, others...), nil
}

// allProven reports whether another search could add nothing to the evidence. The
// census that comes just before a collection searches again in any case.
func allProven(s model.Snapshot) bool {
	for _, p := range s.Parents {
		for _, z := range p.Zombies {
			// The record of forks is opened for these two.
			if !z.Proven(s.Now) || z.Evidence == model.Daemonised || z.Evidence == model.NoPidfd {
				return false
			}
		}
	}
	return true
}

// noteEmptied spares the census that follows a collection, if that took every zombie
// of the snapshot at a moment. This is the usual end of a probe's orphan. The caller
// holds reading.
func (w *Watcher) noteEmptied(moment time.Duration, collected int) {
	// After a larger collection, the limits that cannot be lent need a new reading.
	const few = 16
	s := &w.snapshot
	if s.Now != moment || collected != s.Zombies() || collected > few || s.Truncated || len(s.Overruns) > 0 || w.pace.near() {
		return
	}
	s.Parents = nil
	for _, limit := range []*model.Limit{&s.Container, &s.Pod} {
		limit.Used = max(limit.Used-collected, 0)
		limit.Dead = max(limit.Dead-collected, 0)
	}
	w.stale = false
	w.pace.emptied(s.Container.Dead)
}

func (w *Watcher) collectsOnEvidence() bool {
	mode := w.settings.Rehearsed().Collect
	return mode == settings.CollectAuto || mode == settings.CollectEager
}

// scan takes a new snapshot, and adds to it each parent's history and, if that is
// wanted, the evidence.
func (w *Watcher) scan(thorough, withEvidence bool) (evidence.Search, error) {
	snapshot, err := w.census.Scan(thorough)
	if err != nil {
		return evidence.Search{}, err
	}
	if w.config.Exempt != nil {
		snapshot.Parents = slices.DeleteFunc(snapshot.Parents, w.config.Exempt)
	}
	w.histories.learn(snapshot)
	w.rehearsal.learn(snapshot)
	search := evidence.Search{Now: snapshot.Now, Grace: w.settings.Grace, Forks: &w.forks.ForkRecord, ReadRuntime: w.readRuntime}
	w.forks.Read() // up to the newest zombie's fork
	for i := range snapshot.Parents {
		p := &snapshot.Parents[i]
		h := w.histories.of(*p)
		h.fillIn(p)
		if withEvidence {
			search.Mark(p, &h.program)
		} else if set := w.settings.Rehearsed(); set.Collect == settings.CollectBounded && set.LeftAlone == "" {
			search.Describe(p, &h.program)
		}
	}
	w.findCauses(&snapshot, withEvidence)
	snapshot.Cost += search.Cost
	w.snapshot = snapshot
	// An operator who asks is shown the evidence, so needs another scan.
	w.stale = len(snapshot.Parents) > 0 && !withEvidence && w.showsEvidence()
	if len(snapshot.Parents) > 0 {
		// After a Scan, Peaked no longer reports an earlier failed fork. This scan may
		// be an operator's, so schedule a run of the policy to act on it.
		w.pace.remind(snapshot.Now)
	}
	if thorough {
		w.pace.thorough = effort{at: snapshot.Now, cost: snapshot.Cost}
	}
	return search, nil
}

func (w *Watcher) input() policy.Input {
	in := policy.Input{Snapshot: w.snapshot, Settings: w.settings, Stuck: map[int]bool{}}
	for _, p := range w.snapshot.Parents {
		in.Stuck[p.PID] = w.histories.of(p).backoff.stuck()
	}
	return in
}
