package watch

import (
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	firstPoll    = time.Second
	troubleSleep = 10 * time.Second

	// The sleep between polls lies between idleSleep and, near a limit, one
	// of the others. Each divides idleSleep, so that the watchers of a pod
	// wake together.
	idleSleep  = 5 * time.Second
	calmSleep  = 2500 * time.Millisecond // nothing moves
	shortSleep = time.Second             // no zombies, so nothing can be due sooner
	busySleep  = 125 * time.Millisecond
	// frugalSleep replaces idleSleep while a container without zombies stands
	// still. It is within what assumedLeak allows far from a limit.
	frugalSleep = 7500 * time.Millisecond

	// assumedLeak is the growth that we are always ready for, in percent of a
	// limit per second.
	assumedLeak = 5
	// lively is for how long a container counts as moving after its number
	// of pids has changed.
	lively = 10 * time.Second
	// thoroughEvery spaces the walks that are made without any sign of change.
	// They find zombies that another container's process left to one of ours.
	thoroughEvery = 2 * time.Minute
)

// Each kind of look is followed by a rest that is a multiple of its cost. That
// bounds our share of a core however large the container is.
const (
	racingRest = 4      // 25%, while a limit is only moments away
	urgentRest = 20     // 5%, near a limit
	busyRest   = 200    // 0.5%, while something changes
	idleRest   = 20_000 // 0.005%
)

// effort is the last look of one kind.
type effort struct{ at, cost time.Duration }

func (e effort) restedAt(rest time.Duration) time.Duration { return e.at + rest*e.cost }

// pace decides when to look, and how closely. It reads no file and no clock.
type pace struct {
	frugal bool // as in Config

	usage  [2]model.Usage // the container's and the pod's
	growth [2]float64     // pids per second, between the last two polls
	poll   time.Duration
	moved  time.Duration // when usage last changed

	count, update, thorough effort

	dead, deadJudged int           // as last counted, and as the policy last saw it
	forkFailed       bool          // since the last update
	preempted        bool          // likewise
	crowded          bool          // the record of forks fills up fast
	due              time.Duration // when the policy wants to be asked again; 0 if never
}

func (p *pace) polled(now time.Duration, container, pod model.Usage) {
	for i, u := range [2]model.Usage{container, pod} {
		if u != p.usage[i] {
			p.moved = now
		}
		if p.poll > 0 {
			p.growth[i] = float64(u.Used-p.usage[i].Used) / max(now-p.poll, busySleep).Seconds()
		}
		p.usage[i] = u
	}
	p.poll = now
}

func (p *pace) counted(now time.Duration, dead int, cost time.Duration) {
	p.dead, p.count = dead, effort{at: now, cost: cost}
}

// judged notes a snapshot that the policy is about to see.
func (p *pace) judged(s model.Snapshot) {
	p.update = effort{at: s.Now, cost: s.Cost}
	p.dead, p.deadJudged, p.forkFailed, p.preempted, p.due = s.Container.Dead, s.Container.Dead, false, false, 0
}

// remind asks for an update at a moment, unless that is 0.
func (p *pace) remind(at time.Duration) {
	if at > 0 && (p.due == 0 || at < p.due) {
		p.due = at
	}
}

func (p *pace) near() bool { return reach(p.usage[0], p.usage[1], policy.NearMark) }

func (p *pace) moving(now time.Duration) bool { return now-p.moved < lively }

func (p *pace) rest() time.Duration {
	if p.preempted {
		return racingRest
	}
	if !p.near() && !p.forkFailed {
		return busyRest
	}
	// With thousands of parents an update is so dear that the usual rest would
	// outlast the room that is left.
	for i, u := range p.usage {
		if u.Max > 0 && p.growth[i]*(3*urgentRest*p.update.cost).Seconds() > float64(u.Max-u.Used) && !u.Reaches(100) {
			return racingRest
		}
	}
	return urgentRest
}

// wantsCount is true now and then even while no number moves, because a child
// that dies keeps its pid.
func (p *pace) wantsCount(now time.Duration) bool {
	if p.moving(now) {
		return now >= p.count.restedAt(p.rest())
	}
	return now >= p.count.restedAt(idleRest)
}

func (p *pace) wantsUpdate(now time.Duration) bool {
	switch {
	case now < p.update.restedAt(p.rest()):
		return false
	case p.dead != p.deadJudged, p.forkFailed, p.due > 0 && now >= p.due:
		return true
	case p.usage[0].Used == 0: // no pids controller, so no count to go by
		return now >= p.update.restedAt(idleRest)
	case p.dead > 0 && p.near():
		// A container that stands still near its limit must not pay for an
		// update at every poll.
		return p.moving(now) || now >= p.update.at+idleSleep && now >= p.update.restedAt(idleRest) ||
			reach(p.usage[0], p.usage[1], 100)
	}
	return false
}

func (p *pace) wantsThorough(now time.Duration) bool {
	// Until there has been one, its cost is a guess from the number of threads.
	last := effort{at: p.thorough.at, cost: max(p.thorough.cost, 15*p.count.cost)}
	return now >= last.at+thoroughEvery && now >= last.restedAt(idleRest)
}

// sleep returns the time until the next poll: half of what it would take to
// reach the policy's mark, at the assumed or the measured growth.
func (p *pace) sleep(now time.Duration, set settings.Settings) time.Duration {
	longest := idleSleep
	if p.frugal && p.dead == 0 && !p.moving(now) {
		longest = frugalSleep
	}
	if set.Collect == settings.CollectOff {
		return untilMultiple(now, longest)
	}
	sleep := longest
	for i, u := range p.usage {
		if u.Max > 0 {
			room := float64(u.Max*policy.ActMark)/100 - float64(u.Used)
			growth := max(p.growth[i], float64(u.Max*assumedLeak)/100)
			sleep = min(sleep, time.Duration(room/growth/2*float64(time.Second)))
		}
	}
	switch {
	case p.moving(now) && p.dead > 0:
		sleep = max(sleep, busySleep)
	case p.moving(now):
		sleep = max(sleep, shortSleep)
	default:
		sleep = max(sleep, calmSleep)
	}
	if p.moving(now) {
		sleep = min(sleep, max(set.Grace/2, shortSleep)) // ages must be known to within the grace
	}
	if p.crowded {
		sleep = min(sleep, shortSleep)
	}
	for _, step := range [...]time.Duration{longest, idleSleep, calmSleep, shortSleep} {
		if sleep >= step {
			sleep = untilMultiple(now, step)
			break
		}
	}
	if p.due > 0 {
		soonest := shortSleep
		if p.near() {
			soonest = busySleep
		}
		sleep = min(sleep, max(p.due-now, p.update.restedAt(p.rest())-now, soonest))
	}
	return sleep
}

func untilMultiple(now, step time.Duration) time.Duration { return step - now%step }
