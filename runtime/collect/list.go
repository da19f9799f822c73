package collect

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// A round trip through ptrace costs several times as much as a wait4. So a thread
// may be given a list of pids, in free slots after its stub:
//
//	0   a signal set that holds the marker
//	8   the thread's own value of the register that walks the list
//	16  code:  wait4 for each pid
//	           jump to the stub, whose first instruction then unblocks the marker
//	    the pids, 4 bytes each, and a 0
//
// The marker is a signal that the parent ignores. We make it pending as the thread
// sets out, so that its delivery stops the thread at the end of the list. If we have
// died, the kernel discards it, and the thread goes on through the stub.
//
// Only the sole thread of a process gets a list, and it walks it with every signal
// blocked. No code of the parent's can then run before the end of the list, however
// long that takes. So nobody can collect a child on it and have the pid reused, or
// give the marker a handler.
const (
	listCode = 16
	// minList is the fewest pids that are worth a list.
	minList = 4
	// allSignals is the mask of a thread on a list. The kernel never blocks these two.
	allSignals = ^uint64(1<<(unix.SIGKILL-1) | 1<<(unix.SIGSTOP-1))
)

// marker returns a signal that the thread can be sent without any effect, or 0 if
// it must not be given a list.
func marker(status procfs.Status, ownMask uint64) unix.Signal {
	// If its own mask had the fault signals, allSignals would not show that it is on a list.
	if status.Threads != 1 || ownMask&faultSignals == faultSignals {
		return 0
	}
	for _, sig := range []unix.Signal{unix.SIGURG, unix.SIGWINCH} {
		if signalSet(sig)&(status.Caught|ownMask) == 0 {
			return sig
		}
	}
	return 0
}

// listCapacity returns how many pids a list can hold in so many bytes.
func listCapacity(room uint64) int { return max(0, (int(room&^7)-int(listPIDs))/4-1) }

// list returns the content of a list at address, for the stub in slot.
func list(address, slot uint64, marker unix.Signal, own registers, children []child) []byte {
	data := le.AppendUint64(nil, signalSet(marker))
	data = le.AppendUint64(data, own.cursor())
	data = append(data, listStart...)
	data = appendJump(data, address+uint64(len(data)), slot+slotCode)
	for _, c := range children {
		data = le.AppendUint32(data, uint32(c.local))
	}
	data = le.AppendUint32(data, 0)
	return append(data, make([]byte, len(data)%8)...)
}

// prepareList drops the children that the parent has collected since the batch was made
// up, and reports whether the rest can go on a list. The thread must have made a call
// on the stub in this stop. That has shown that it can run code there without a fault,
// which would be fatal with every signal blocked.
func (l *borrowing) prepareList() bool {
	if l.marker == 0 || l.room != l.announced || !l.called || len(l.batch) < minList || len(l.batch) > listCapacity(l.room.size()) {
		return false
	}
	l.batch = slices.DeleteFunc(slices.Clone(l.batch), func(c child) bool { return !l.accept(c.check()) })
	for i, c := range l.batch {
		wait4 := l.own.calling(l.room.start+listWaited, unix.SYS_WAIT4, uint64(c.local), 0, waitFlags, 0)
		wait4.args[4] = l.room.start + listPIDs + uint64(4*i) + cursorLead
		if !l.seccomp.allow(wait4) {
			return false
		}
	}
	return l.seccomp.allow(l.own.calling(l.slot+slotCalled, unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK, l.room.start, 0, 8))
}

// collectList has the thread wait for the whole batch.
func (l *borrowing) collectList() error {
	if err := l.write(l.room.start, list(l.room.start, l.slot, l.marker, l.own.registers, l.batch)); err != nil {
		return err
	}
	if err := l.setMask(allSignals); err != nil {
		return err
	}
	start := l.onStub().at(l.room.start + listCode).withCursor(l.room.start + listPIDs)
	if err := l.setRegisters(start); err != nil {
		return err
	}
	if err := l.walkList(); err != nil {
		l.stranded = true
		return err
	}
	// SIGSTOP or SIGCONT can stop the thread before the marker does. It must be off
	// the list before any signal is unblocked.
	if err := l.setRegisters(l.onStub()); err != nil {
		l.stranded = true
		return err
	}
	finished := l.stop.signal() == l.marker
	if finished {
		l.stop = syscallStop // as after any other call of ours
	}
	var left []child
	for _, c := range l.batch {
		switch {
		case procfs.Gone(c.handle.Check()):
			l.collected = append(l.collected, c.PID)
		case finished:
			l.leftover = withheld(c)
		default:
			left = append(left, c)
		}
	}
	l.batch = left
	return l.checkStop(syscallStop)
}

func (l *borrowing) walkList() (err error) {
	if l.stop, err = l.runWith(l.marker); err != nil {
		return err
	}
	// If a kernel lost the marker, the thread would be back at its own work by now, and
	// must not be given the registers that it had before.
	now, err := l.registers()
	if err == nil && (now.pc() < l.slot || now.pc() >= l.room.end) {
		return skipf(HelperFailed, "the parent did not stop at the end of its list of children")
	}
	return err
}
