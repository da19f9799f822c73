package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	// fewHelpers is the most that an entrypoint script is likely to leave behind.
	fewHelpers = 3
	// longestBatch is how long a parent may add to its zombies and still pass for a
	// batch. It only chooses our words: nothing is collected on it.
	longestBatch = time.Hour
)

// leak is the zombies of one cause, under the parents of one name.
type leak struct {
	c record.Target
	// held sums up the piles of so many parents, and cleared what they have lost to
	// the collector. Either may be empty.
	held, cleared model.Pile
	parents       int
	largest       int // the most that one of them holds
}

// leaksOf returns a target's leaks, those that hold the most first.
func leaksOf(c record.Target) (leaks []leak) {
	var held, cleared []model.Pile
	if c.Census != nil {
		held = c.Parents
		cleared = c.Cleared
	}
	if len(cleared) == 0 && c.Collected() > 0 {
		cleared = []model.Pile{clearedByTotals(c)}
	}
	leakOf := func(p model.Pile, same func(leak) bool) *leak {
		i := slices.IndexFunc(leaks, func(l leak) bool { return l.pile().Name == p.Name && same(l) })
		if i < 0 {
			i = len(leaks)
			leaks = append(leaks, leak{c: c})
		}
		return &leaks[i]
	}
	for _, p := range held {
		// Even a parent that waits holds each child for a moment. That must not hide a leak.
		if len(cleared) > 0 && p.Zombies <= fewHelpers && p.DeadForSeconds < policy.Settle.Seconds() {
			continue
		}
		l := leakOf(p, func(l leak) bool { return l.cause() == causeOf(p) })
		l.held = merge(l.held, p)
		l.parents++
		l.largest = max(l.largest, p.Zombies)
	}
	slices.SortStableFunc(leaks, func(a, b leak) int { return cmp.Compare(b.held.Zombies, a.held.Zombies) })

	// A pile takes in what was collected only if that includes its own kind of child:
	// a parent may forget one helper, and wait properly for a batch.
	var rest []model.Pile
	for _, p := range cleared {
		i := slices.IndexFunc(leaks, func(l leak) bool { return l.held.Name == p.Name && topChild(l.held) == topChild(p) })
		if i < 0 {
			rest = append(rest, p)
		} else {
			leaks[i].cleared = p
		}
	}
	for _, p := range rest {
		l := leakOf(p, func(l leak) bool { return l.cleared.Zombies > 0 && l.cause() == causeOf(p) })
		l.cleared = merge(l.cleared, p)
	}
	return leaks
}

// clearedByTotals stands in for Census.Cleared where the container has ended, or
// its shim is of an earlier release.
func clearedByTotals(c record.Target) model.Pile {
	p := model.Pile{Shape: model.Neglected, Zombies: int(min(c.Collected(), 1<<31-1)), Evidence: maps.Clone(c.Totals.CollectedOn)}
	delete(p.Evidence, model.NoEvidence)
	if last := c.LastCollected; last != nil {
		p.Name = last.ParentName
		p.Children = []model.Children{{Name: last.Name, Count: 1}}
		if last.Evidence.Orphan() {
			p.Shape = model.Orphans
		}
	}
	return p
}

// merge adds a pile to a sum. What cannot be added stays as in the first pile.
func merge(sum, p model.Pile) model.Pile {
	if sum.Name == "" && sum.Zombies == 0 {
		return p
	}
	sum.Zombies += p.Zombies
	sum.Due += p.Due
	sum.UnprovenFailures += p.UnprovenFailures
	sum.PerMinute += p.PerMinute
	sum.DeadForSeconds = max(sum.DeadForSeconds, p.DeadForSeconds)
	sum.SpanSeconds = max(sum.SpanSeconds, p.SpanSeconds)
	sum.FromStartup = sum.FromStartup && p.FromStartup
	sum.Skip = cmp.Or(sum.Skip, p.Skip)
	if sum.Forecast != nil && p.Forecast != nil {
		forecast := *sum.Forecast
		if forecast.WouldCollect == 0 {
			forecast = *p.Forecast
		} else {
			forecast.WouldCollect += p.Forecast.WouldCollect
		}
		sum.Forecast = &forecast
	}
	evidence := map[model.Evidence]uint64{}
	maps.Copy(evidence, sum.Evidence)
	for kind, n := range p.Evidence {
		evidence[kind] += n
	}
	sum.Evidence = evidence
	sum.Children = mergeChildren(slices.Concat(sum.Children, p.Children))
	return sum
}

func mergeChildren(groups []model.Children) (merged []model.Children) {
	const kept = 16
	for _, group := range groups[:min(len(groups), 2*kept)] {
		i := slices.IndexFunc(merged, func(other model.Children) bool { return other.Name == group.Name })
		if i < 0 {
			merged = append(merged, group)
			continue
		}
		merged[i].Count += group.Count
		merged[i].Failed += group.Failed
		merged[i].Killed += group.Killed
	}
	slices.SortStableFunc(merged, func(a, b model.Children) int { return cmp.Compare(b.Count, a.Count) })
	return merged[:min(len(merged), kept)]
}

// causeOf falls back on the shape, which is all that an earlier release's shim tells.
func causeOf(p model.Pile) model.Cause {
	switch {
	case p.Cause != "":
		return p.Cause
	case p.Shape == model.Orphans:
		return model.AnyOrphans
	case p.Shape == model.Neglected:
		return model.OwnChildren
	}
	return ""
}

func topChild(p model.Pile) string {
	if len(p.Children) == 0 {
		return ""
	}
	return p.Children[0].Name
}

// pile returns the pile that describes the leak.
func (l leak) pile() model.Pile {
	if l.parents > 0 {
		return l.held
	}
	return l.cleared
}

func (l leak) cause() model.Cause { return causeOf(l.pile()) }

// source is known only once a zombie has lasted, so a young pile may lack it.
func (l leak) source() model.Source {
	if l.held.Language != "" {
		return l.held.Source
	}
	return l.cleared.Source
}

// perMinute is the leak's own rate. That of cleared includes what is still held.
func (l leak) perMinute() float64 { return max(l.held.PerMinute, l.cleared.PerMinute) }

// proven reports whether there is evidence that the parent never waits for most such
// zombies. That against a few strays says nothing of the batch beside them.
func (l leak) proven() bool {
	return slices.ContainsFunc([]model.Pile{l.held, l.cleared}, func(p model.Pile) bool {
		var proven uint64
		for kind, n := range p.Evidence {
			if l.cause().Orphans() || !kind.Orphan() {
				proven += n
			}
		}
		return 2*proven > uint64(p.Zombies)
	})
}

// collecting reports whether a watcher collects from the leak when its policy says so.
func (l leak) collecting() bool {
	c := l.c
	off := c.Refusal != nil || c.Settings != nil && c.Settings.Collect == settings.CollectOff
	passing := []model.SkipReason{"timed-wait", "no-safe-moment", "interrupted", "held"}
	stuck := l.held.Skip != nil && !slices.Contains(passing, l.held.Skip.Reason)
	return c.Watched() && !off && !stuck && l.held.Reason != string(policy.KeepsFailures)
}

// fillsLimit reports whether forks fail, or have failed, for want of the pids that
// these zombies take up.
func (l leak) fillsLimit() bool {
	if l.c.Census == nil {
		return false
	}
	pids, _ := l.c.Tightest()
	full := pids.Used >= pids.Limit || pids.FailedForks > 0 && pids.Used*10 >= pids.Limit*9
	return l.held.Reason == string(policy.KeepsFailures) || pids.Limit > 0 && full && uint64(l.held.Zombies)*10 >= pids.Limit
}

// reason is why the policy takes or leaves the zombies, or would without report-only.
func (l leak) reason() policy.Reason {
	if f := l.held.Forecast; f != nil {
		return policy.Reason(f.Reason)
	}
	return policy.Reason(l.held.Reason)
}

func (l leak) verdict() record.Verdict {
	p := l.held
	mostAreDue := 2*p.Due > p.Zombies || l.proven() && l.reason() == policy.Evidence
	// The policy gives a PID 1 that could reap orphans the time to show that it does.
	onTrial := l.cause().Orphans() && l.reason() == policy.Unproven
	switch {
	case l.collecting() && (l.cleared.Zombies > 0 || mostAreDue), l.parents == 0 && l.perMinute() == 0:
		return record.Contained
	case l.parents == 0, l.fillsLimit():
		return record.Leaking
	case l.largest <= fewHelpers && l.perMinute() == 0 && l.cleared.Zombies == 0:
		return record.Holding
	case !onTrial && (l.proven() || l.cause().Orphans()), l.outlastsBatch():
		return record.Leaking
	}
	return record.Holding
}

func (l leak) outlastsBatch() bool { return l.held.SpanSeconds > longestBatch.Seconds() }

// VerdictOf returns the worst verdict of a target's leaks, or "" if it has none.
func VerdictOf(c record.Target) record.Verdict {
	leaks := leaksOf(c)
	for _, verdict := range record.Verdicts {
		if slices.ContainsFunc(leaks, func(l leak) bool { return l.verdict() == verdict }) {
			return verdict
		}
	}
	if t := c.Totals; t != nil && (t.ReapedByInit > 0 || t.ReapedByShim > 0) {
		return record.Contained
	}
	return ""
}

// AddVerdicts fills in each target's Verdict.
func AddVerdicts(targets []record.Target) {
	for i, c := range targets {
		targets[i].Verdict = VerdictOf(c)
	}
}
