package watch

import (
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

// rehearsal remembers, under report-only, which zombies the policy has chosen.
// Some reasons hold only for a moment, such as a fork that has just failed.
type rehearsal struct {
	chosen         map[model.Process]*verdict // by zombie
	waitedAfterAll uint64
}

// verdict is the reason of a policy.Decision, without its zombies.
type verdict struct {
	reason policy.Reason
	detail string
}

// learn counts the chosen zombies that their parents have reaped, and forgets all
// that have gone.
func (r *rehearsal) learn(s model.Snapshot) {
	if len(r.chosen) == 0 {
		return
	}
	for _, gone := range s.Departures {
		if r.chosen[gone.Process()] != nil {
			r.waitedAfterAll++
		}
	}
	present := map[model.Process]*verdict{}
	for _, p := range s.Parents {
		for _, z := range p.Zombies {
			if v := r.chosen[z.Process()]; v != nil {
				present[z.Process()] = v
			}
		}
	}
	r.chosen = present
}

func (w *Watcher) decideAsRehearsed() []policy.Decision {
	return policy.Decide(policy.Input{Snapshot: w.snapshot, Settings: w.settings.Rehearsed()})
}

// rehearse notes what the policy would collect now. The caller holds reading.
func (w *Watcher) rehearse() {
	r := &w.rehearsal
	if r.chosen == nil {
		r.chosen = map[model.Process]*verdict{}
	}
	for _, d := range w.decideAsRehearsed() {
		w.pace.remind(d.Due)
		v := &verdict{d.Reason, d.Detail}
		for _, z := range d.Take {
			r.chosen[z.Process()] = v
		}
	}
}

// outcomes returns an outcome for each decision about the snapshot, with a forecast
// under report-only. The caller holds reading.
func (w *Watcher) outcomes(decisions []policy.Decision) []Outcome {
	outcomes := make([]Outcome, len(decisions))
	for i, d := range decisions {
		outcomes[i].Decision = d
	}
	if w.settings.Rehearsal != "" {
		w.rehearse()
		for i, d := range w.decideAsRehearsed() {
			outcomes[i].Forecast = w.rehearsal.forecast(d, w.snapshot)
		}
	}
	return outcomes
}

// forecast counts the zombies that have been chosen, and those that evidence will
// have chosen within seconds. Its reason is that of the newest of them.
func (r *rehearsal) forecast(d policy.Decision, s model.Snapshot) *model.Forecast {
	n := 0
	why := verdict{d.Reason, d.Detail}
	for _, z := range d.Parent.Zombies {
		if v := r.chosen[z.Process()]; v != nil {
			n++
			why = *v
		} else if d.Reason == policy.Evidence && z.Evidence != "" && s.Now >= z.Died+policy.Settle {
			n++
			why = verdict{d.Reason, d.Detail}
		}
	}
	return &model.Forecast{WouldCollect: n, Reason: string(why.reason), Detail: why.detail}
}
