package collect

import (
	"hash/maphash"
	"time"

	"golang.org/x/sys/unix"
)

// A stop restarts the timeout of some waits. The wait is then late by as much of it
// as had gone by, so the helper waits for one that has only just begun.

const (
	// lateness, or half a percent of the timeout if that is more, is how late a
	// wait may end. That is half of what the manual promises.
	lateness = 50 * time.Millisecond
	// maxAwaitedTimeout is the longest timeout whose end is worth watching for.
	maxAwaitedTimeout = 2 * time.Minute
	// longAsleep is how long a thread must have slept on a socket or terminal before
	// its options are read.
	longAsleep = 60 * time.Millisecond
	// stackSample is how much of the stack, on each side of its top, shows whether
	// a thread has run its own code.
	stackSample = 1024
)

// observation is what one look has shown of a thread in a timed wait.
type observation struct {
	at     time.Time
	sleeps uint64 // its voluntary context switches
	call   call
	stack  uint64
	// woke is the time of the last look before its latest wake-up.
	woke time.Time
	// asleep is the first look that found it in this sleep.
	asleep time.Time
	// options is what the descriptor's options say of this sleep; nil until they are read.
	options *wait
}

var stackSeed = maphash.MakeSeed()

// next returns the look that follows this one.
func (s observation) next(t thread, sleeps uint64) observation {
	var hash maphash.Hash
	hash.SetSeed(stackSeed)
	for _, address := range []uint64{t.call.sp - stackSample, t.call.sp} {
		var sample [stackSample]byte
		_ = tracee(t.tid).read(address, sample[:]) // what cannot be read does not change
		_, _ = hash.Write(sample[:])
	}
	now := observation{at: t.seen, sleeps: sleeps, call: t.call, stack: hash.Sum64(), woke: s.woke, asleep: s.asleep, options: s.options}
	if sleeps != s.sleeps || s.at.IsZero() {
		now.woke = s.at
		now.asleep = t.seen
		now.options = nil
	}
	if t.onDescriptor() && now.options == nil && now.at.Sub(now.asleep) >= longAsleep {
		now.options = new(tracee(t.tid).options(t.call.args[0]))
	}
	return now
}

// onDescriptor reports whether a wait's timeout, if it has any, is an option of a
// socket or terminal.
func (t thread) onDescriptor() bool {
	return t.effect == postpones && (isTransfer(t.call.number) || t.call.number == unix.SYS_ACCEPT || t.call.number == unix.SYS_ACCEPT4)
}

// begunSince reports whether a new wait has begun since an earlier look. Waking is
// not enough: another collector's stop wakes a thread too, and so does an event
// that another process takes first.
func (s observation) begunSince(last observation, timeout time.Duration) bool {
	if last.at.IsZero() || s.sleeps == last.sleeps {
		return false
	}
	ranOut := timeout > 0 && (timeout <= lateness/2 || !last.woke.IsZero() && s.at.Sub(last.woke) >= timeout)
	return ranOut || s.call != last.call || s.stack != last.stack
}

// admitTimed reports whether to stop a thread in a wait whose timeout the stop
// restarts, and sets windowEnd, until which further stops are allowed. Normally
// the wait must have just begun. Once a limit is passed, any wait is accepted, but
// each wait gets only one window.
func (c *chooser) admitTimed(t thread, w *watched, sleeps uint64, waited time.Duration) bool {
	// Reuse the open window, unless this wait is shorter than the one that opened
	// it: a shorter wait tolerates less delay.
	if t.tid == c.current.tid && t.timeout >= c.current.timeout && time.Now().Before(c.windowEnd) {
		return true
	}
	last := w.observation
	now := last.next(t, sleeps)
	w.observation = now
	if now.options != nil && now.options.effect != postpones {
		c.windowEnd = time.Now().Add(lateness)
		return now.options.effect == resumes
	}
	putOff := c.memory.PutOff[t.tid]
	// With hundreds of parents, waiting for the ideal moment in each would let the
	// container reach its limit first.
	giveUpWaiting := waited > lastResort || c.threads == 1 && t.timeout > lastResort
	switch {
	case c.urgent && sleeps <= putOff.Switches:
		c.windowEnd = putOff.WindowEnd
	case c.urgent && (giveUpWaiting || now.begunSince(last, t.timeout)):
		c.windowEnd = time.Now().Add(max(t.timeout/4, time.Second))
	case now.begunSince(last, t.timeout):
		c.windowEnd = last.at.Add(max(lateness, t.timeout/200))
	default:
		return false
	}
	return time.Now().Before(c.windowEnd)
}

// keepDeadline subtracts the length of a stop from the timeout of select or ppoll.
// The kernel writes the remaining time into the caller's memory and restarts the
// call with it, so otherwise every stop of a large collection would delay the
// timeout further.
func (l *borrowing) keepDeadline(stop time.Duration) {
	c := l.own.ownCall()
	timeout := c.args[4]
	unit := time.Nanosecond
	switch c.number {
	case sysSelect:
		unit = time.Microsecond
	case unix.SYS_PPOLL:
		timeout = c.args[2]
	case unix.SYS_PSELECT6:
	default:
		return
	}
	// Change only the fraction of a second. It is a single word, so the timeout
	// cannot be left half written if the helper dies.
	var fraction [8]byte
	if timeout == 0 || l.stranded || !l.own.inCall || l.own.result() != restartNoHand || l.mended || l.read(timeout+8, fraction[:]) != nil {
		return
	}
	left := le.Uint64(fraction[:])
	_ = l.write(timeout+8, le.AppendUint64(nil, left-min(left, uint64(stop/unit)))) // at worst it is that late
}
