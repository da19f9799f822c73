package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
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
	// under a quarter of the zombies and is not one of a growing pool: the main
	// culprit gets to pay first.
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
	proven rank = iota // zombies with evidence, whoever holds them
	growing
	doubtful
	pooled // not growing itself, but one of a pool that is
	still  // gives up zombies only after a fork has failed
	stillAndWaiting
)

// candidate is a zombie that may be taken to make room.
type candidate struct {
	model.Zombie
	rank     rank
	decision *Decision
}

// relieve adds to the decisions what it takes to get well below one limit.
func relieve(in Input, decisions []Decision, owner string, limit model.Limit) {
	now, held := in.Snapshot.Now, in.Snapshot.Zombies()
	fills := func(n, percent int) bool { return model.Usage{Used: n, Max: limit.Max}.Reaches(percent) }
	failed := happened(limit.LastFailure, now, recent)
	left := limit.Usage
	if failed && limit.DeadAtFailure > 0 {
		// The limit was full, however briefly. Only fewer zombies make room
		// for the next such peak.
		left.Used = max(left.Used, limit.Max-max(0, limit.DeadAtFailure-limit.Dead))
	}
	switch {
	case !left.Reaches(NearMark) || !fills(held, ownShare):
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

	poolGrows := growingPool(decisions, now, limit)
	var candidates []candidate
	for i := range decisions {
		d := &decisions[i]
		if len(d.Take) > 0 {
			d.Reason, d.Detail = reason, detail // what was due anyway is now urgent
		}
		if !in.Stuck[d.Parent.PID] {
			left.Used -= len(d.Take)
		}
		candidates = append(candidates, candidatesOf(d, now, limit, failed, poolGrows)...)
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

// small reports whether zombies are under a quarter of those in a limit.
func small(zombies int, limit model.Limit) bool { return 4*zombies < limit.Dead }

// grows is the evidence against a leaker, with seconds in place of the grace. A
// batch that is started in one go never supplies it. A live child will do as the
// witness here: there is no time to wait for it to die.
func grows(firstDeath, lastDeath, lastStart, now time.Duration) bool {
	return firstDeath <= lastStart-pressureGrace && now-lastDeath <= recent
}

// growingPool judges the small holders that are not waiting as if they were one
// parent. A pool of workers can fill a limit with one zombie each.
func growingPool(decisions []Decision, now time.Duration, limit model.Limit) bool {
	held, firstDeath := 0, now
	var lastDeath, started time.Duration
	for _, d := range decisions {
		_, zombies := split(d.Parent.Zombies)
		if len(zombies) > 0 && small(len(zombies), limit) && !happened(d.Parent.LastWait, now, recent) {
			held += len(zombies)
			firstDeath, lastDeath = min(firstDeath, zombies[0].Died), max(lastDeath, zombies[len(zombies)-1].Died)
			started = max(started, d.Parent.LastStart, lastStart(zombies))
		}
	}
	return !small(held, limit) && grows(firstDeath, lastDeath, started, now)
}

// candidatesOf returns the zombies that one parent may lose on top of d.Take.
func candidatesOf(d *Decision, now time.Duration, limit model.Limit, failed, poolGrows bool) (candidates []candidate) {
	offer := func(r rank, zombies []model.Zombie) {
		for _, z := range d.notTaken(zombies) {
			candidates = append(candidates, candidate{Zombie: z, rank: r, decision: d})
		}
	}
	withEvidence, zombies := split(d.Parent.Zombies)
	offer(proven, diedBy(withEvidence, now-Settle))
	if len(zombies) == 0 {
		return candidates
	}

	started := max(d.Parent.LastStart, lastStart(zombies))
	waiting, minor := happened(d.Parent.LastWait, now, recent), small(len(zombies), limit)
	inPool := poolGrows && minor && !waiting
	r := growing
	switch itself := grows(zombies[0].Died, zombies[len(zombies)-1].Died, started, now); {
	case !itself && waiting:
		r = stillAndWaiting
	case !itself && inPool:
		r = pooled
	case !itself:
		r = still
	case waiting || minor:
		r = doubtful
	}
	switch {
	case failed || inPool:
		old := diedBy(zombies, now-pressureGrace)
		if offer(r, old); len(old) < len(zombies) {
			d.remind(zombies[len(old)].Died + pressureGrace)
		}
	case r == growing || r == doubtful && limit.Reaches(doubtMark):
		offer(r, diedBy(zombies, started-pressureGrace))
	}
	return candidates
}
