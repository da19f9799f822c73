package watch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/text"
)

// The bounds that shim/api promises.
const (
	maxParents  = 32
	maxChildren = 8
)

const (
	// startup is how long after its start a parent may still have been an entrypoint
	// script, which then called exec.
	startup = 3 * time.Second
	// rateWindow is how far back the starts of zombies count towards a rate.
	rateWindow = 10 * time.Minute
)

// Summary returns the report in the form in which it leaves the process. Whatever
// the container holds, that is small and its text is clean. A report may lack
// Outcomes, where no policy is at work.
func (r Report) Summary() *model.Census {
	s := r.Snapshot
	pids := func(l model.Limit) model.Pids {
		return model.Pids{Used: uint64(l.Used), Limit: uint64(l.Max), FailedForks: uint64(l.FailedForks), Lent: uint64(l.Lent)}
	}
	out := &model.Census{Zombies: s.Zombies(), Truncated: s.Truncated, Parents: []model.Pile{}, Pids: pids(s.Container), PodPids: pids(s.Pod)}
	out.WaitedAfterAll = r.WaitedAfterAll
	if r.LoanError != nil {
		out.LoanError = text.Clean(r.LoanError.Error(), model.MaxSentence)
	}
	if r.ForkRecordError != nil {
		out.ForkRecordError = text.Clean(r.ForkRecordError.Error(), model.MaxSentence)
	}
	for i, p := range s.Parents[:min(len(s.Parents), maxParents)] {
		outcome := Outcome{Decision: policy.Decision{Parent: p}}
		if i < len(r.Outcomes) {
			outcome = r.Outcomes[i]
		}
		out.Parents = append(out.Parents, pileOf(outcome, s.Now))
	}
	return out
}

// Collect is CollectNow, with its outcomes in the form in which they leave the
// process. A container that has ended holds no zombies.
func (w *Watcher) Collect(ctx context.Context, dryRun bool) (model.Collection, error) {
	outcomes, err := w.CollectNow(ctx, dryRun)
	if errors.Is(err, ErrStopped) {
		err = nil
	}
	return collectionOf(outcomes), err
}

func collectionOf(outcomes []Outcome) model.Collection {
	out := model.Collection{Parents: []model.CollectedPile{}}
	now := census.Now()
	for i, o := range outcomes {
		out.Zombies += len(o.Parent.Zombies)
		out.Due += len(o.Take)
		out.Collected += o.Collected
		if i < maxParents {
			out.Parents = append(out.Parents, model.CollectedPile{Pile: pileOf(o, now), Collected: o.Collected})
		}
	}
	return out
}

func pileOf(d Outcome, now time.Duration) model.Pile {
	p := d.Parent
	out := model.Pile{
		PID: p.InnerPID, HostPID: p.PID, Name: text.Clean(p.Name, model.MaxName), Zombies: len(p.Zombies),
		Shape: shape(p), Children: children(p.Zombies), PerMinute: perMinute(p.Zombies, now),
		Due: len(d.Take), Reason: string(d.Reason), Detail: text.Clean(d.Detail, model.MaxSentence),
		Evidence: map[model.Evidence]uint64{}, Source: p.Source,
	}
	firstDeath := now
	lastStart := time.Duration(0)
	for _, z := range p.Zombies {
		firstDeath = min(firstDeath, z.Died)
		lastStart = max(lastStart, z.Started())
		if z.Evidence != "" {
			out.Evidence[z.Evidence]++
		} else if z.Failed() {
			out.UnprovenFailures++
		}
	}
	out.DeadForSeconds = (now - firstDeath).Truncate(time.Millisecond).Seconds()
	out.FromStartup = lastStart-p.Started() < startup
	if f := d.Forecast; f != nil {
		out.Forecast = &model.Forecast{WouldCollect: f.WouldCollect, Reason: f.Reason, Detail: text.Clean(f.Detail, model.MaxSentence)}
	}
	if skip := d.Skip; skip != nil {
		out.Skip = &model.Skip{Reason: skip.Reason, Detail: text.Clean(skip.Detail, model.MaxSentence)}
	}
	return out
}

// shape says whether a parent's zombies are mostly adopted orphans or its own
// children. Without evidence it compares sessions: a process started by a task
// exec or a daemon has its own session, and a zombie keeps it. An orphan from PID
// 1's own session cannot be told from a child of PID 1.
func shape(p model.Parent) string {
	orphans := 0
	for _, z := range p.Zombies {
		if z.Evidence.Orphan() || p.InnerPID == 1 && z.Session != p.Session {
			orphans++
		}
	}
	switch {
	case 2*orphans > len(p.Zombies):
		return model.Orphans
	case p.InnerPID == 1:
		return model.Either
	}
	return model.Neglected
}

// perMinute returns how fast a pile grows, from when its zombies were started. It
// is 0 for one that came in a burst, or that has stopped growing.
func perMinute(zombies []model.Zombie, now time.Duration) float64 {
	n := 0
	first := now
	last := time.Duration(0)
	for _, z := range zombies {
		if started := z.Started(); started > now-rateWindow {
			n++
			first = min(first, started)
			last = max(last, started)
		}
	}
	if span := last - first; n > 2 && span > time.Second && now-last < span {
		return float64(int(10*float64(n-1)/span.Minutes())) / 10
	}
	return 0
}

func children(zombies []model.Zombie) (groups []model.Children) {
	index := map[string]int{}
	for _, z := range zombies {
		if _, known := index[z.Name]; !known {
			index[z.Name] = len(groups)
			groups = append(groups, model.Children{Name: z.Name})
		}
		group := &groups[index[z.Name]]
		group.Count++
		if z.Failed() {
			group.Failed++
		}
		if _, signal := model.Decode(z.Status); signal != 0 {
			group.Killed++
		}
	}
	slices.SortStableFunc(groups, func(a, b model.Children) int { return cmp.Compare(b.Count, a.Count) })
	groups = groups[:min(len(groups), maxChildren)]
	for i := range groups {
		groups[i].Name = text.Clean(groups[i].Name, model.MaxName)
	}
	return groups
}
