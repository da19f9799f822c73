package pid1

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel has two rules for a signal to PID 1 (sig_ignored and get_signal in
// kernel/signal.c):
//
//  1. If the main thread blocks the signal, or waits for it in sigtimedwait,
//     the signal is queued.
//  2. Otherwise, or once a thread unblocks it, it is dropped unless there is a
//     handler.
//
// The workload is not PID 1, and would die where rule 2 drops. So we hold a
// signal back and sample the workload until one rule is seen to apply.

const (
	sampleEvery = 10 * time.Millisecond

	// Shells and libc block all signals for a moment around a fork. So a blocked
	// signal is held until the thread has kept it blocked for blockedSamples, not
	// counting those in which it was stalled, and for blockedLimit at most.
	blockedSamples = 20
	blockedLimit   = time.Second

	// sigtimedwait unblocks what it waits for until the thread runs again, and
	// /proc cannot tell that from a thread that is busy. But a thread that makes
	// progress in this many samples, and does not sleep between them, is busy.
	busySamples = 3

	// A thread that never blocks the signal may still give no proof of that: its
	// sleeps are too short to examine, or it gets no CPU.
	doubtSamples = 100
	doubtLimit   = 10 * time.Second

	// Where tracing is forbidden only wchan names a call. It names none until the
	// thread has left the run queue, which on a busy node is well after it fell
	// asleep. Some kernels have no wchan at all.
	unreadableLimit = time.Second
)

var (
	// Some of these cannot be caught, and the rest do no harm without a handler.
	alwaysSent = []unix.Signal{unix.SIGKILL, unix.SIGSTOP, unix.SIGCONT, unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH}
	// These ask a program to stop, so they are dropped only on proof.
	stopSignals = []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGQUIT}
)

type verdict int

const (
	undecided verdict = iota
	send
	drop
)

// reachesPID1 reports whether the workload would have got sig as PID 1. When the
// workload cannot be examined it says yes.
func reachesPID1(pid int, sig unix.Signal) bool {
	if sig < 1 || sig > maxSignal || slices.Contains(alwaysSent, sig) {
		return true
	}
	history := sampleHistory{stopSignal: slices.Contains(stopSignals, sig)}
	for start := time.Now(); ; time.Sleep(sampleEvery) {
		main := sampleThread(pid, pid, sig)
		firstBlock := main.blocks && !history.everBlocked
		result := history.add(main, time.Since(start))
		// The other threads may settle at once what the main one leaves open.
		if main.blocks && !main.takes && (firstBlock || result == send) {
			if others := otherThreadsVerdict(pid, sig); others != undecided {
				result = others
			}
		}
		if result != undecided {
			return result == send
		}
	}
}

// sampleHistory is what the samples of the main thread have shown so far.
type sampleHistory struct {
	stopSignal bool

	last           *sample
	everBlocked    bool
	everUnreadable bool
	blocked, busy  int // samples in a row
	progress       int // samples in which the thread had run
}

// add takes the next sample, and returns what follows from all of them.
func (h *sampleHistory) add(now sample, held time.Duration) verdict {
	slept := h.last == nil || now.sleeps != h.last.sleeps
	ran := h.last != nil && (slept || now.ticks != h.last.ticks || now.preemptions != h.last.preemptions)
	h.last = &now
	h.everBlocked = h.everBlocked || now.blocks
	h.everUnreadable = h.everUnreadable || now.unreadable
	if ran {
		h.progress++
	}
	switch {
	case !now.blocks:
		h.blocked = 0
	case ran || now.idle:
		h.blocked++
	}
	switch {
	case now.blocks || slept:
		h.busy = 0
	case ran:
		h.busy++
	}

	switch {
	case now.takes:
		return send
	case now.asleep && !now.blocks, h.busy >= busySamples:
		return drop
	case h.everUnreadable && held >= unreadableLimit:
		return send
	case h.everBlocked && (h.blocked >= blockedSamples || held >= blockedLimit):
		return send
	case h.everBlocked || h.progress < doubtSamples && held < doubtLimit:
		return undecided
	case h.stopSignal:
		return send
	}
	return drop
}
