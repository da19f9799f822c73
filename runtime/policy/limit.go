package policy

import (
	"fmt"
	"slices"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// relieve adds zombies to the decisions until usage would be well below a limit
// that has been passed. It takes those with evidence first, and then those of the
// parents that hold the most.
func relieve(in Input, decisions []Decision, over model.Overrun) {
	reason := Pressure
	if over.ForkFailed {
		reason = ForkFailed
	}
	now := in.Snapshot.Now
	excess := over.Excess
	margin := over.Margin
	take := func(d *Decision, zombies []model.Zombie) {
		zombies = d.notTaken(zombies)
		settled := diedBy(zombies, now-Settle)
		if len(settled) < min(len(zombies), excess) {
			d.remind(zombies[len(settled)].Died + Settle)
		}
		settled = successesFirst(settled)[:min(len(settled), max(excess, 0))]
		d.Take = append(d.Take, settled...)
		if len(d.Take) > 0 {
			// Zombies that were already due become urgent too.
			d.Reason = reason
			d.Detail = over.Detail
		}
		if !in.Stuck[d.Parent.PID] {
			excess -= len(settled)
		}
	}

	// Collecting so few zombies would not relieve the limit, and would still cost
	// their parents the exit statuses.
	if collectable(in) < over.Least {
		noteFailuresKept(in, decisions, over)
		return
	}
	for _, d := range decisions {
		if !in.Stuck[d.Parent.PID] {
			excess -= len(d.Take)
		}
	}
	if in.Settings.Collect != settings.CollectBounded {
		for i, p := range in.Snapshot.Parents {
			withEvidence, _ := split(p.Zombies) // even if it does not count yet
			take(&decisions[i], withEvidence)
		}
	}
	for i, p := range in.Snapshot.Parents {
		take(&decisions[i], expendable(p, in.Settings))
		if !in.Stuck[p.PID] {
			// Count all of this parent's remaining zombies against the excess, even
			// those that it keeps for now. Parents with fewer zombies then lose theirs
			// only if the larger piles cannot explain the excess. They never lose any
			// just to gain the margin.
			excess -= len(p.Zombies) - len(decisions[i].Take) + margin
			margin = 0
		}
	}
	noteFailuresKept(in, decisions, over)
}

// expendable returns the zombies that a parent may lose once a limit is passed.
func expendable(p model.Parent, set settings.Settings) []model.Zombie {
	if p.ReportsLostStatus || set.Collect != settings.CollectAuto {
		return p.Zombies
	}
	return slices.DeleteFunc(slices.Clone(p.Zombies), func(z model.Zombie) bool { return z.Failed() && z.Evidence == "" })
}

// noteFailuresKept names the parents whose failed children fill a limit.
func noteFailuresKept(in Input, decisions []Decision, over model.Overrun) {
	for i, p := range in.Snapshot.Parents {
		kept := len(p.Zombies) - len(expendable(p, in.Settings))
		if d := &decisions[i]; len(d.Take) == 0 && kept > 0 && (kept >= over.Least || i == 0 && in.Snapshot.Zombies() >= over.Least) {
			d.Reason = KeepsFailures
			d.Detail = over.Detail + ", but " + whyKept(kept)
		}
	}
}

func whyKept(failures int) string {
	return fmt.Sprintf("it keeps the %d that failed, because it might take a lost status for success; "+
		"if it never waits for them, set the annotation reapshim/collect to eager", failures)
}

// collectable counts the zombies that could be collected once a limit is passed.
func collectable(in Input) int {
	n := 0
	for _, p := range in.Snapshot.Parents {
		if !in.Stuck[p.PID] {
			n += len(expendable(p, in.Settings))
		}
	}
	return n
}

// Loan returns by how many pids to raise a limit. A batch job that waits for all
// its children at the end looks like a leak, but it fits under its limit and never
// uses the extra pids. A real leak does use them, so we can detect it before a
// fork fails.
func Loan(in Input, limit model.Limit) int {
	if !Lends(in.Settings) || 2*max(limit.Used, limit.Peak) < limit.Max {
		return 0
	}
	if n := min(collectable(in), limit.Dead); n >= limit.Least() {
		return min(n, limit.Max/2)
	}
	return 0
}

// Lends reports whether the settings allow a loan.
func Lends(set settings.Settings) bool { return collects(set) && set.LendPids }
