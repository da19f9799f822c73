package policy

import (
	"fmt"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// A parent that is seen to wait for children may keep more zombies, and for
// longer. The allowances are bounded, because many leakers wait for some of their
// children and forget the others.
const (
	waitingAllowance = 4  // times max-zombies, if it was blocked in a wait within the last grace
	habitAllowance   = 2  // times the longest delay after which it did collect
	maxPatience      = 12 // times the grace, whatever its habit
	// recent is for how long a wait counts, however short the grace.
	recent = 10 * time.Second
)

// patience returns the grace, or more for a parent that is known to wait late.
func patience(p model.Parent, set settings.Settings) time.Duration {
	habit := habitAllowance * p.LongestDelay
	if habit/maxPatience >= set.Grace {
		return maxPatience * set.Grace
	}
	return max(habit, set.Grace)
}

// judgeLeak decides about the zombies of p that have no evidence. They are a leak
// if there are more than max-zombies, and p started one of them at least a grace
// period after others had died.
func judgeLeak(p model.Parent, zombies []model.Zombie, now time.Duration, set settings.Settings) Decision {
	held := len(zombies)
	mark := set.MaxZombies
	d := Decision{Parent: p}
	if held <= mark {
		d.Reason = Few
		d.Detail = fmt.Sprintf("it holds no more than max-zombies (%d), and may yet wait for them", mark)
		return d
	}
	if happened(p.LastWait, now, max(set.Grace, recent)) && (held-1)/waitingAllowance < mark {
		d.Reason = Waiting
		d.Detail = fmt.Sprintf("it was seen waiting for a child, so it may hold %d times max-zombies (%d)", waitingAllowance, mark)
		return d
	}

	settled := diedBy(zombies, now-Settle)
	if len(settled) < held {
		d.Due = zombies[len(settled)].Died + Settle
	}
	patience := patience(p, set)
	old := diedBy(zombies, lastStart(settled)-patience)
	switch age := now - zombies[0].Died; {
	case len(old) > 0:
		d.Take = spareFailures(old, held-mark)
		d.Reason = Leaker
		d.Detail = fmt.Sprintf("it holds %d zombies, more than max-zombies (%d), and was still adding to them %s after %d had died",
			held, mark, patience.Round(time.Second), len(old))
	case age < set.Grace:
		d.Reason = Young
		d.Detail = fmt.Sprintf("no child has been dead for the grace of %s yet", set.Grace)
	case patience > set.Grace && age < patience:
		d.Reason = LateWaiter
		d.Detail = fmt.Sprintf("it has collected a child %s late before, so it gets %s", p.LongestDelay.Round(time.Second), patience.Round(time.Second))
	case lastStart(zombies) > now-patience:
		d.Reason = Young
		d.Detail = fmt.Sprintf("it has lately added to its zombies; if it goes on, it loses those that have been dead for %s", patience.Round(time.Second))
	default:
		d.Reason = NotGrowing
		d.Detail = "it has stopped adding to its zombies, and may yet wait for them"
	}
	return d
}

// spareFailures picks the zombies to collect from old: all that exited with 0, and
// failed ones only as far as needed to reach excess zombies in total.
func spareFailures(old []model.Zombie, excess int) []model.Zombie {
	ordered := successesFirst(old)
	n := len(ordered)
	for n > excess && ordered[n-1].Failed() {
		n--
	}
	return ordered[:n]
}
