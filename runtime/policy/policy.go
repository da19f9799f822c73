// Package policy decides which zombies to collect. It reads no file and no
// clock.
//
// Collecting a child takes its exit status away from a parent that may yet ask
// for it. So the mode auto wants proof that the parent never will (evidence.go),
// or a limit that has been passed (limit.go). An operator who knows a leaker can
// ask for more (leak.go).
package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Settle is the minimum age of a zombie that may be collected. Younger ones are
// normal: even a parent that reaps promptly holds each zombie for a moment.
const Settle = time.Second

// Reason is a stable code that says why zombies are taken or left.
type Reason string

// Reasons to collect.
const (
	Evidence   Reason = "evidence"    // the parent will never wait for them
	Leaker     Reason = "leaker"      // over the mark, and still growing
	Pressure   Reason = "pressure"    // a limit has been passed
	ForkFailed Reason = "fork-failed" // a pids limit has refused a fork
	Eager      Reason = "eager"       // dead for longer than the grace
	Requested  Reason = "manual"      // the operator asked
)

// Reasons to leave alone.
const (
	Off           Reason = "off"            // collect=off
	LeftAlone     Reason = "left-alone"     // the node forbids any change to the container
	Young         Reason = "young"          // not dead for long enough
	Unproven      Reason = "unproven"       // no proof, and no limit has been passed
	KeepsFailures Reason = "keeps-failures" // a limit has been passed, but a lost failure might read as success
	Few           Reason = "few"            // no more than max-zombies
	Waiting       Reason = "waiting"        // the parent was seen blocked in a wait
	LateWaiter    Reason = "late-waiter"    // the parent has collected such old zombies before
	NotGrowing    Reason = "not-growing"    // the pile has stopped growing
)

// Input is all that a decision depends on.
type Input struct {
	Snapshot model.Snapshot
	Settings settings.Settings
	// Stuck holds the pids of parents that could not be made to collect. No
	// relief is expected from them.
	Stuck map[int]bool
}

// Decision says what to do about one parent.
type Decision struct {
	Parent model.Parent
	// Take lists the zombies to collect, in order. It may be empty.
	Take   []model.Zombie
	Reason Reason
	Detail string // a sentence for the operator
	// Due is when the passing of time alone may add to Take; 0 if never.
	Due time.Duration
}

// Urgent reports whether a limit has been passed.
func (d Decision) Urgent() bool { return d.Reason == Pressure || d.Reason == ForkFailed }

// remind sets Due to at if that is earlier. An at of 0 is ignored.
func (d *Decision) remind(at time.Duration) {
	if at > 0 && (d.Due == 0 || at < d.Due) {
		d.Due = at
	}
}

// notTaken returns those of zombies that are not in d.Take.
func (d *Decision) notTaken(zombies []model.Zombie) []model.Zombie {
	taken := make(map[int]bool, len(d.Take))
	for _, z := range d.Take {
		taken[z.PID] = true
	}
	return slices.DeleteFunc(slices.Clone(zombies), func(z model.Zombie) bool { return taken[z.PID] })
}

// Decide returns a decision for each parent of the snapshot, in the same order.
func Decide(in Input) []Decision {
	set := in.Settings
	decisions := make([]Decision, len(in.Snapshot.Parents))
	for i, p := range in.Snapshot.Parents {
		switch {
		case forbidden(set):
			decisions[i] = leaveAlone(p, set)
		case collects(set):
			decisions[i] = judge(p, in.Snapshot.Now, set)
		default:
			decisions[i] = Decision{Parent: p, Reason: Off, Detail: "collect is off"}
		}
	}
	if collects(set) {
		for _, over := range in.Snapshot.Overruns {
			relieve(in, decisions, over)
		}
	}
	return decisions
}

func collects(set settings.Settings) bool {
	return !forbidden(set) && slices.Contains([]settings.CollectMode{settings.CollectAuto, settings.CollectBounded, settings.CollectEager}, set.Collect)
}

// judge decides about one parent, whatever the limits.
func judge(p model.Parent, now time.Duration, set settings.Settings) (d Decision) {
	kept := len(p.Zombies) - len(expendable(p, set))
	p, pending := weigh(p, now, set)
	proven, others := split(p.Zombies)
	switch {
	case set.Collect == settings.CollectEager:
		d = olderThan(p, now, set.Grace, Eager, "collect is eager")
	case set.Collect == settings.CollectBounded || set.MaxZombiesSet:
		// Adopted orphans say nothing about how it treats its own children.
		d = judgeLeak(p, others, now, set)
	default:
		d = Decision{Parent: p, Reason: Unproven, Detail: "it may yet wait for them, so it keeps them until a limit is passed"}
		if kept > 0 {
			d.Detail += "; even then " + whyKept(kept)
		}
	}
	if pending > 0 && len(d.Take) == 0 {
		d.Detail += fmt.Sprintf("; the orphans that it has adopted go in %s, unless it reaps one itself", (pending - now).Round(time.Second))
	}
	d.remind(pending)
	d.addProven(proven, now)
	return d
}

// Manual is Decide for an operator who asks to collect now. That overrides the
// mode and the grace, but not the node's order to leave a container alone.
func Manual(in Input) []Decision {
	decisions := make([]Decision, len(in.Snapshot.Parents))
	for i, p := range in.Snapshot.Parents {
		if forbidden(in.Settings) {
			decisions[i] = leaveAlone(p, in.Settings)
		} else {
			p, _ = weigh(p, in.Snapshot.Now, in.Settings)
			decisions[i] = olderThan(p, in.Snapshot.Now, Settle, Requested, "asked to collect now")
		}
	}
	return decisions
}

// Allows reports whether the settings still allow a decision that was made under others.
func Allows(set settings.Settings, d Decision) bool {
	return collects(set) || d.Reason == Requested && !forbidden(set)
}

func forbidden(set settings.Settings) bool { return set.Disabled || set.LeftAlone != "" }

func leaveAlone(p model.Parent, set settings.Settings) Decision {
	why := set.LeftAlone
	if why == "" {
		why = "reapshim is disabled for this container"
	}
	return Decision{Parent: p, Reason: LeftAlone, Detail: why}
}

// olderThan takes every zombie that has been dead for age.
func olderThan(p model.Parent, now, age time.Duration, reason Reason, why string) Decision {
	old := diedBy(p.Zombies, now-age)
	d := Decision{Parent: p, Take: successesFirst(old), Reason: reason}
	if len(old) < len(p.Zombies) {
		d.Due = p.Zombies[len(old)].Died + age
	}
	if len(old) == 0 {
		d.Reason = Young
		d.Detail = fmt.Sprintf("%s, but no child has been dead for %s yet", why, age)
	} else {
		d.Detail = fmt.Sprintf("%s, and %d of %d zombies have been dead for %s", why, len(old), len(p.Zombies), age)
	}
	return d
}

// happened reports whether moment is at most while before now. A moment of 0 means
// never.
func happened(moment, now, while time.Duration) bool { return moment > 0 && now-moment <= while }

// diedBy returns the zombies that were dead at a moment. The census lists the
// oldest first.
func diedBy(zombies []model.Zombie, moment time.Duration) []model.Zombie {
	n := 0
	for n < len(zombies) && zombies[n].Died <= moment {
		n++
	}
	return zombies[:n:n]
}

// lastStart returns when the newest of the zombies was started.
func lastStart(zombies []model.Zombie) time.Duration {
	var last time.Duration
	for _, z := range zombies {
		last = max(last, z.Started())
	}
	return last
}

// successesFirst puts the zombies that exited with 0 first, because collecting
// them does the least harm. Some runtimes report a lost status as success, which
// is the right answer for these.
func successesFirst(zombies []model.Zombie) []model.Zombie {
	var successes, failures []model.Zombie
	for _, z := range zombies {
		if z.Failed() {
			failures = append(failures, z)
		} else {
			successes = append(successes, z)
		}
	}
	return append(successes, failures...)
}
