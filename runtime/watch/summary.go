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
	out.Cleared = s.Cleared
	out.Ceiling = s.Ceiling
	out.Ceiling.Name = text.Clean(s.Ceiling.Name, model.MaxSentence)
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
	if p.Origin.Cause == "" { // no watcher may have looked
		p.Origin = mostFrequent(p, func(z model.Zombie) model.Origin { return new(clues).originOf(p, z) })
	}
	out := model.Pile{
		PID: p.InnerPID, HostPID: p.PID, Name: text.Clean(p.Name, model.MaxName), Zombies: len(p.Zombies),
		Shape: shapeOf(p.Origin.Cause), Origin: p.Origin, Children: children(p.Zombies),
		Due: len(d.Take), Reason: string(d.Reason), Detail: text.Clean(d.Detail, model.MaxSentence),
		Evidence: map[model.Evidence]uint64{}, Source: p.Source,
	}
	firstDeath := now
	firstStart := now
	lastStart := time.Duration(0)
	starts := p.Collected
	for _, z := range p.Zombies {
		starts = starts.With(startOf(z, now))
		firstStart = min(firstStart, z.Started())
		firstDeath = min(firstDeath, z.Died)
		lastStart = max(lastStart, z.Started())
		if z.Evidence != "" {
			out.Evidence[z.Evidence]++
		} else if z.Failed() {
			out.UnprovenFailures++
		}
	}
	out.DeadForSeconds = (now - firstDeath).Truncate(time.Millisecond).Seconds()
	out.SpanSeconds = max(lastStart-firstStart, 0).Truncate(time.Second).Seconds()
	out.PerMinute = perMinute(starts, now)
	out.FromStartup = lastStart-p.Started() < startup
	if f := d.Forecast; f != nil {
		out.Forecast = &model.Forecast{WouldCollect: f.WouldCollect, Reason: f.Reason, Detail: text.Clean(f.Detail, model.MaxSentence)}
	}
	if skip := d.Skip; skip != nil {
		out.Skip = &model.Skip{Reason: skip.Reason, Detail: text.Clean(skip.Detail, model.MaxSentence)}
	}
	return out
}

// startOf returns a zombie's part in a rate.
func startOf(z model.Zombie, now time.Duration) model.Starts {
	if z.Started() <= now-rateWindow {
		return model.Starts{}
	}
	return model.Starts{Count: 1, First: z.Started(), Last: z.Started()}
}

// perMinute returns how fast zombies come, from when they were started. It is 0 if
// they came in a burst, or have stopped coming.
func perMinute(s model.Starts, now time.Duration) float64 {
	if span := s.Last - s.First; s.Count > 2 && span > time.Second && now-s.Last < span {
		return float64(int(10*float64(s.Count-1)/span.Minutes())) / 10
	}
	return 0
}

func count(group *model.Children, z model.Zombie) {
	group.Count++
	if z.Failed() {
		group.Failed++
	}
	if _, signal := model.Decode(z.Status); signal != 0 {
		group.Killed++
	}
}

func children(zombies []model.Zombie) (groups []model.Children) {
	index := map[string]int{}
	for _, z := range zombies {
		if _, known := index[z.Name]; !known {
			index[z.Name] = len(groups)
			groups = append(groups, model.Children{Name: z.Name})
		}
		count(&groups[index[z.Name]], z)
	}
	slices.SortStableFunc(groups, func(a, b model.Children) int { return cmp.Compare(b.Count, a.Count) })
	groups = groups[:min(len(groups), maxChildren)]
	for i := range groups {
		groups[i].Name = text.Clean(groups[i].Name, model.MaxName)
	}
	return groups
}
