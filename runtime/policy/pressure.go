package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reapshim/reapshim/runtime/census"
)

// Marks, in percent of a pids limit. A batch of children looks just like a
// leak until it stops, so we act as late as we dare: a leak of 5% a second
// leaves more than two seconds from ActMark.
const (
	// NearMark is where pressure begins. Below it no limit matters.
	NearMark = 80
	// ActMark is where a growing pile is collected before any fork has failed.
	ActMark = 88
	// doubtMark replaces ActMark for a parent that is waiting, or that holds
	// under a quarter of the zombies: the main culprit gets to pay first.
	doubtMark = 92
	// reliefMark is what a collection aims for.
	reliefMark = 60

	// Zombies must fill this much of the limit, or else it is threads that are
	// the trouble. And the container must hold ownShare itself, so that it
	// does not pay in vain for another container of the pod.
	growingShare = 15
	failedShare  = 10
	ownShare     = 5
)

const (
	// pressureGrace replaces the grace near a limit.
	pressureGrace = 2 * time.Second
	// recent is for how long a new zombie, a wait or a failed fork is news.
	recent = 10 * time.Second
)

// rank orders the parents by how surely they are to blame.
type rank int

const (
	growing rank = iota
	doubtful
	still // gives up zombies only after a fork has failed
	stillAndWaiting
)

// candidate is a zombie that may be taken to make room.
type candidate struct {
	census.Zombie
	rank     rank
	decision *Decision
}

// relieve adds to the decisions what it takes to get well below one limit.
func relieve(in Input, decisions []Decision, owner string, limit census.Limit) {
	now, held := in.Snapshot.Now, in.Snapshot.Zombies()
	fills := func(n, percent int) bool { return census.Usage{Used: n, Max: limit.Max}.Reaches(percent) }
	failed := happened(limit.LastFailure, now, recent)
	switch {
	case !limit.Reaches(NearMark) || !fills(held, ownShare):
		return
	case failed && fills(limit.Dead, failedShare):
	case limit.Reaches(ActMark) && fills(limit.Dead, growingShare):
		failed = false
	default:
		return
	}

	reason, detail := Pressure, "it is still adding to its zombies"
	if failed {
		reason, detail = ForkFailed, "a fork has failed"
	}
	detail += fmt.Sprintf(", and the %s uses %d of its %d pids, %d of them for zombies", owner, limit.Used, limit.Max, limit.Dead)

	left := limit.Usage
	var candidates []candidate
	for i := range decisions {
		d := &decisions[i]
		if len(d.Take) > 0 {
			d.Reason, d.Detail = reason, detail // what was due anyway is now urgent
		}
		if !in.Stuck[d.Parent.PID] {
			left.Used -= len(d.Take)
		}
		candidates = append(candidates, candidatesOf(d, now, limit, failed)...)
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(min(a.Status, 1), min(b.Status, 1)), cmp.Compare(a.Died, b.Died))
	})
	for i, c := range candidates {
		// Less guilty parents are asked only if the others did not get us out of danger.
		newRank := i == 0 || c.rank != candidates[i-1].rank
		if !left.Reaches(reliefMark) || newRank && !left.Reaches(NearMark) {
			break
		}
		c.decision.Take = append(c.decision.Take, c.Zombie)
		c.decision.Reason, c.decision.Detail = reason, detail
		if !in.Stuck[c.decision.Parent.PID] {
			left.Used--
		}
	}
}

// candidatesOf returns the zombies that one parent may lose on top of d.Take.
func candidatesOf(d *Decision, now time.Duration, limit census.Limit, failed bool) []candidate {
	p := d.Parent
	if len(p.Zombies) == 0 {
		return nil
	}
	// The evidence against a leaker, with seconds in place of the grace. A
	// batch that is started in one go never supplies it. A live child will do
	// as the witness here: there is no time to wait for it to die.
	old := diedBy(p.Zombies, max(p.LastStart, lastStart(p.Zombies))-pressureGrace)
	r, waiting := growing, happened(p.LastWait, now, recent)
	switch grows := len(old) > 0 && now-p.Zombies[len(p.Zombies)-1].Died <= recent; {
	case !grows && waiting:
		r = stillAndWaiting
	case !grows:
		r = still
	case waiting || 4*len(p.Zombies) < limit.Dead:
		r = doubtful
	}
	if failed {
		old = diedBy(p.Zombies, now-pressureGrace)
		if len(old) < len(p.Zombies) {
			if due := p.Zombies[len(old)].Died + pressureGrace; d.Due == 0 || due < d.Due {
				d.Due = due
			}
		}
	} else if r >= still || r == doubtful && !limit.Reaches(doubtMark) {
		return nil
	}

	taken := make(map[int]bool, len(d.Take))
	for _, z := range d.Take {
		taken[z.PID] = true
	}
	var candidates []candidate
	for _, z := range old {
		if !taken[z.PID] {
			candidates = append(candidates, candidate{Zombie: z, rank: r, decision: d})
		}
	}
	return candidates
}
