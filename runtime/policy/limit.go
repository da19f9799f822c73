package policy

import (
	"fmt"
	"slices"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// relieve adds to the decisions what it takes to get well below a limit that has
// been passed: first the zombies with evidence, then the largest pile.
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

	// A container that holds little is not the trouble, and must not pay in vain.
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
			// A smaller pile does not pay for what a larger one keeps or is about to
			// give, nor for a margin.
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

// Loan returns by how many pids a limit is to be raised. A batch that waits at its
// end looks just like a leak, but fits under its limit and never uses the loan. A
// leak runs into it, and so shows itself without a failed fork.
func Loan(in Input, limit model.Limit) int {
	if !collects(in.Settings) || !in.Settings.LendPids || 2*max(limit.Used, limit.Peak) < limit.Max {
		return 0
	}
	if n := min(collectable(in), limit.Dead); n >= limit.Least() {
		return min(n, limit.Max/2)
	}
	return 0
}
