package watch

import (
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	firstPoll    = time.Second
	troubleSleep = 10 * time.Second

	// The sleep between polls is at most idleSleep, and shrinks to one of the other
	// values near a limit. Watchers wake at multiples of their sleep, so that those
	// in one process share a wake-up.
	idleSleep  = 5 * time.Second
	shortSleep = time.Second
	stillSleep = 500 * time.Millisecond // nothing moves, or nothing is dead
	busySleep  = 125 * time.Millisecond
	// frugalSleep replaces idleSleep while a container without zombies stands still.
	frugalSleep = 7500 * time.Millisecond

	// assumedLeak is the growth that we are always ready for, in percent of a
	// limit per second, up to fastestLeak pids a second.
	assumedLeak = 20
	fastestLeak = 2000
	// nearMark is the share of a limit, in percent, from which a census may cost more.
	nearMark = 50
	// lively is for how long a container counts as moving after its number
	// of pids has changed.
	lively = 10 * time.Second
	// thoroughEvery spaces the walks that are made without any sign of change.
	// They find zombies that another container's process left to one of ours.
	thoroughEvery = 2 * time.Minute
)

// After a count or a scan, the watcher rests for one of these multiples of what it
// cost. That bounds our share of a core however large the container is.
const (
	urgentRest = 20     // 5%, near a limit
	racingRest = 4      // 25%, while a limit is only moments away
	busyRest   = 200    // 0.5%, while something changes
	idleRest   = 20_000 // 0.005%
)

// effort records when the last count or scan of one kind ran, and its CPU cost.
type effort struct{ at, cost time.Duration }

func (e effort) restedAt(rest time.Duration) time.Duration { return e.at + rest*e.cost }

// pace decides when to look, and how closely. It reads no file and no clock.
type pace struct {
	frugal bool // as in Config

	// usage is of the container's limit, the pod's, and the tightest of the others.
	usage  [3]model.Usage
	growth [3]float64 // pids per second, between the last two polls
	poll   time.Duration
	moved  time.Duration // when usage last changed

	count, update, thorough effort

	dead, deadJudged int           // as last counted, and as the policy last saw it
	peaked           bool          // a limit has been passed since the last update
	overrun          bool          // as the policy last saw it
	crowded          bool          // the record of forks fills up fast
	due              time.Duration // when the policy wants to be asked again; 0 if never
}

func (p *pace) polled(now time.Duration, container, pod model.Usage) {
	for i, u := range [3]model.Usage{container, pod, {Used: container.Used, Max: p.usage[2].Max}} {
		if u.Used != p.usage[i].Used || u.Max != p.usage[i].Max {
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
	p.dead = dead
	p.count = effort{at: now, cost: cost}
}

// judged notes a snapshot that the policy is about to see.
func (p *pace) judged(s model.Snapshot) {
	p.update = effort{at: s.Now, cost: s.Cost}
	p.dead = s.Container.Dead
	p.deadJudged = s.Container.Dead
	p.peaked = false
	p.overrun = len(s.Overruns) > 0
	p.due = 0
	p.usage[2].Max = 0
	if s.Room > 0 {
		p.usage[2].Max = s.Container.Used + s.Room
	}
}

// emptied notes that the policy has nothing left to judge, and how many pids are dead.
func (p *pace) emptied(dead int) {
	p.dead = dead
	p.deadJudged = dead
	p.due = 0
}

// remind schedules an update for at, unless one is due earlier. An at of 0 is
// ignored.
func (p *pace) remind(at time.Duration) {
	if at > 0 && (p.due == 0 || at < p.due) {
		p.due = at
	}
}

func (p *pace) near() bool {
	return slices.ContainsFunc(p.usage[:], func(u model.Usage) bool { return u.Reaches(nearMark) })
}

func (p *pace) moving(now time.Duration) bool { return now-p.moved < lively }

// confirms reports whether the polls give no reason to doubt a snapshot.
func (p *pace) confirms(s model.Snapshot, now time.Duration) bool {
	idle := len(s.Parents) == 0 && p.dead == 0 && p.moved < s.Now
	recent := p.dead == s.Container.Dead && now-s.Now < lively && p.update.at == s.Now && p.usage[0].Used > 0
	return (idle || recent) && !p.near()
}

func (p *pace) rest() time.Duration {
	if !p.near() && !p.peaked {
		return busyRest
	}
	// With thousands of parents an update is so expensive that the container could
	// reach its limit during the usual rest. Rest less in that case.
	for i, u := range p.usage {
		if u.Max > 0 && p.growth[i] > 0 && p.growth[i]*(3*urgentRest*p.update.cost).Seconds() > float64(u.Max-u.Used) {
			return racingRest
		}
	}
	return urgentRest
}

// wantsCount reports whether to count the dead processes. It is sometimes true
// even while pid usage is constant, because a child's death does not change the
// usage.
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
	case p.dead != p.deadJudged, p.peaked, p.due > 0 && now >= p.due:
		return true
	case p.usage[0].Used == 0: // no pids controller, so no count to go by
		return now >= p.update.restedAt(idleRest)
	case p.dead > 0 && p.near():
		// Near a limit, update at every poll only while usage changes or the limit is
		// passed. Otherwise an idle container would cost CPU all the time.
		return p.moving(now) || p.overrun || now >= p.update.at+idleSleep && now >= p.update.restedAt(idleRest)
	}
	return false
}

func (p *pace) wantsThorough(now time.Duration) bool {
	// Before the first thorough scan, estimate its cost from that of a count.
	last := effort{at: p.thorough.at, cost: max(p.thorough.cost, 15*p.count.cost)}
	return now >= last.at+thoroughEvery && now >= last.restedAt(idleRest)
}

// untilFull returns how soon a limit could be reached, at the assumed or the
// measured growth, or else longest.
func (p *pace) untilFull(longest time.Duration) time.Duration {
	for i, u := range p.usage {
		if u.Max > 0 {
			growth := max(p.growth[i], min(float64(u.Max*assumedLeak)/100, fastestLeak))
			longest = min(longest, time.Duration(float64(u.Max-u.Used)/growth*float64(time.Second)))
		}
	}
	return longest
}

// patience returns for how long the visits of a round may wait for safe moments.
func (p *pace) patience(urgent bool) time.Duration {
	if urgent {
		return stillSleep
	}
	return max(p.untilFull(2*idleSleep)/2, busySleep)
}

// sleep returns the time until the next poll. That poll must come early enough to
// lend pids before a limit is reached.
func (p *pace) sleep(now time.Duration, set settings.Settings) time.Duration {
	longest := idleSleep
	if p.frugal && p.dead == 0 && !p.moving(now) {
		longest = frugalSleep
	}
	if set.Collect == settings.CollectOff {
		return untilMultiple(now, longest)
	}
	sleep := max(p.untilFull(2*longest)*4/5, stillSleep)
	if p.moving(now) && p.dead > 0 {
		sleep = max(p.untilFull(2*longest)/2, busySleep)
	}
	if p.moving(now) {
		sleep = min(sleep, max(set.Grace/2, shortSleep)) // ages must be known to within the grace
	}
	if p.crowded {
		sleep = min(sleep, shortSleep)
	}
	for _, step := range [...]time.Duration{longest, idleSleep, frugalSleep / 2, idleSleep / 2, shortSleep} {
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
