package collect

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// stopBudget is the time after which a stop starts no further wait4.
	stopBudget = 700 * time.Microsecond
	// minBatch is how many children a stop handles even after stopBudget. Without
	// it, a slow machine could spend the whole budget on stopping the thread.
	minBatch = 4
	// waitFlags never block, and take a child whatever its exit signal.
	waitFlags = unix.WNOHANG | unix.WALL
	// maxPutOff bounds what is remembered of a parent whose threads come and go.
	maxPutOff = 1024
)

// A borrowing is one stop of one thread, in which it calls wait4 for some of a batch.
//
// The thread is parked on a stub that we write into its process:
//
//	system call            whichever the registers ask for
//	rt_sigprocmask         back to the thread's own mask
//	load the registers that these calls change
//	jump to where the thread was
//
// For each child we point it at the stub's start, and stop it after the first
// instruction. In the end we put back its mask and registers ourselves. So the
// rest of the stub runs only if we die, and this is the invariant: after every
// ptrace request, the thread either has its own state or is on the stub, or on a
// list (list.go) that ends in the stub.
//
// Nothing else is touched: not the stack, the floating-point state, nor the
// kernel's record of an interrupted sleep's deadline.
type borrowing struct {
	*job
	tracee
	thread    thread
	batch     []child // what is still to do
	announced span    // where the caller has been told that a list may go
	collected []int
	learned   *model.Tracing // if this stop has added to it
	length    time.Duration  // of the stop

	began    time.Time
	stop     stop   // the current one
	own      moment // what the thread must go back to
	mended   bool   // we have turned an EINTR into a restart
	seccomp  filters
	ownMask  uint64
	slot     uint64
	room     span        // for a list
	marker   unix.Signal // 0 if the thread must not be given a list
	parked   bool
	called   bool // it has made a call on the stub
	stranded bool // it is not in a stop at which it can be let go
}

func (l *borrowing) run() error {
	l.tracee = tracee(l.thread.tid)
	if err := l.attach(); err != nil {
		return err
	}
	stopped := time.Now()
	err := l.inspect()
	if err == nil {
		err = l.collect()
		l.keepDeadline(time.Since(stopped))
	}
	var s *skip
	if errors.As(err, &s) && s.Reason == Seccomp {
		l.Memory.Barred = s
		l.learned = &l.Memory
	}
	err = cmp.Or(l.giveBack(), err)
	l.length = time.Since(l.began)
	return err
}

// attach stops the thread. If it fails, the thread has not been disturbed.
func (l *borrowing) attach() error {
	if err := l.seize(); err != nil {
		// EPERM also stands for a thread that is exiting, or has a tracer.
		status, statusErr := procfs.ReadStatus(l.thread.tid)
		if status.State == 'Z' || status.State == 'X' {
			err = unix.ESRCH
		}
		return cmp.Or(statusErr, checkUntraced(status), err)
	}
	// A traced thread's id is not reused. Once it is known to be the parent's,
	// which readThread proves by its path, it stays so.
	if err := l.checkParent(); err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(50*time.Microsecond + time.Since(start)/8) {
		now, err := readThread(l.Parent.PID, l.thread.tid)
		if err != nil {
			return err
		}
		l.began = time.Now()
		inTime := l.thread.effect != postpones || now.effect != postpones || l.began.Before(l.chooser.windowEnd)
		if inTime && now.effect < unknown && now.effect <= l.thread.effect || now.effect == unknown && l.thread.effect == unknown {
			if stopped, err := l.interruptIn(now.call); err != nil {
				return err
			} else if stopped {
				l.thread = now
				l.stop, err = l.wait(0)
				return err
			}
		}
		// Now that it is traced, even a signal that it ignores wakes it and
		// stops it. There is then an EINTR to mend, so we wait for that stop.
		status, _ := procfs.ReadStatus(l.thread.tid)
		signalled := (status.Pending|status.SharedPending)&^status.Blocked != 0
		l.stop, err = l.wait(unix.WNOHANG)
		if l.stop != 0 || err != nil {
			return err
		}
		inOtherCall := now.effect != unknown && now.call.number != procfs.NoSyscall
		if !signalled && (inOtherCall || time.Since(start) > lastResort) {
			return notNow("the parent's threads do not stay in a safe place for long enough")
		}
	}
}

// inspect makes sure that the stopped thread can be borrowed, and finds out
// what it must go back to.
func (l *borrowing) inspect() (err error) {
	if l.own.registers, err = l.registers(); err != nil {
		return err
	}
	if err := l.mend(); err != nil {
		return err
	}
	status, err := procfs.ReadStatus(l.thread.tid)
	if err != nil {
		return err
	}
	if status.Seccomp == unix.SECCOMP_MODE_FILTER {
		if l.seccomp, err = l.filters(); err != nil {
			return err
		}
		if err := l.checkRestart(); err != nil {
			return err
		}
	}
	if err := cmp.Or(checkThread(status), l.checkStop(interruptStop)); err != nil {
		return err
	}
	// Our stop comes before a fault that the thread has just raised, and its
	// handler must find the thread where that happened.
	if status.Pending&^status.Blocked&(faultSignals|signalSet(unix.SIGFPE)) != 0 {
		return errSignalled
	}
	if l.dispatchesSyscalls() {
		return errDispatch
	}
	if err := l.settle(); err != nil {
		return err
	}
	if !l.own.inCall {
		if err := l.checkOutsideRseq(l.own.pc()); err != nil {
			return err
		}
	}
	if (l.thread.masked || l.thread.effect == unknown) && (l.Kernel == nil || !l.Kernel.OwnMask) {
		return l.chooser.reject(l.thread.tid, notNow("the kernel was not seen to show the signal mask of a thread in ppoll or its like, as it does from Linux 5.1"))
	}
	l.ownMask, err = l.mask()
	l.marker = marker(status, l.ownMask)
	return err
}

func (l *borrowing) checkStop(want stop) error {
	if l.stop != want {
		return errSignalled
	}
	return nil
}

func (l *borrowing) collect() error {
	if l.IfPidfds && !l.mayUsePidfds() {
		return errNoPidfds
	}
	resumed := l.own.resumed()
	if l.inSlack(l.images, resumed.pc()) {
		return notNow("the parent has yet to finish what an earlier helper left it to do")
	}
	var ok bool
	l.slot, l.room, ok = l.findSlot(l.images, resumed)
	if !ok {
		if l.thread.effect == unknown { // it moves on, perhaps to within reach of a slot
			return notNow(errNoRoom.Detail)
		}
		return l.chooser.reject(l.thread.tid, errNoRoom)
	}
	unblock := l.own.calling(l.slot+slotUnblocked, unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, l.slot+slotMask, 0, 8)
	if !l.seccomp.allow(unblock) {
		return refusedBySeccomp("rt_sigprocmask")
	}
	if last, needed := l.lastCall(); needed && !l.seccomp.allow(last) {
		return refusedBySeccomp("wait4")
	}
	if err := l.write(l.slot, stub(l.slot, resumed, l.ownMask)); err != nil {
		return err
	}
	if err := l.park(); err != nil {
		return err
	}
	if err := l.collectSingly(1); err != nil {
		return err
	}
	if l.prepareList() {
		return l.collectList()
	}
	if err := l.collectSingly(minBatch - 1); err != nil {
		return err
	}
	for len(l.batch) > 0 && time.Since(l.began) < stopBudget {
		if err := l.collectSingly(1); err != nil {
			return err
		}
	}
	return nil
}

// collectSingly deals with the next n children of the batch, one wait4 at a time.
func (l *borrowing) collectSingly(n int) error {
	for _, c := range l.batch[:min(n, len(l.batch))] {
		if err := l.collectChild(c); err != nil {
			return err
		}
		l.batch = l.batch[1:]
	}
	return nil
}

// park moves the thread onto the stub, past its first instruction, and blocks its
// signals. Only then may it be asked for a wait4: if we died, a handler could
// otherwise run first, and collect that child itself.
func (l *borrowing) park() error {
	if err := l.setRegisters(l.onStub()); err != nil {
		return err
	}
	l.parked = true
	// Block signals until the thread is back in its own call, so that they
	// interrupt that call and not ours. Leave fault signals unblocked: the kernel
	// resets the handler of a fault that is blocked.
	return l.setMask(l.ownMask | ^faultSignals)
}

// onStub returns registers with which the thread makes no call of ours, but goes back.
func (l *borrowing) onStub() registers {
	return l.own.before(l.wait4(0, waitFlags)).at(l.slot + slotCalled)
}

func (l *borrowing) collectChild(c child) error {
	// Another thread may be collecting children too, so look at the last moment.
	if !l.accept(c.check()) {
		return nil
	}
	result, err := l.call(l.wait4(uint64(c.local), waitFlags))
	switch {
	case err != nil:
		return err
	case result == int64(c.local):
		l.collected = append(l.collected, c.PID)
	case c.check() == nil:
		l.leftover = withheld(c)
	}
	return nil
}

func withheld(c child) *skip {
	return skipf(Withheld, "the kernel does not yet let the parent collect process %d: a tracer has to see it first", c.PID)
}

func (l *borrowing) wait4(pid, flags uint64) call {
	return l.own.calling(l.slot+slotCalled, unix.SYS_WAIT4, pid, 0, flags, 0)
}

// call has the parked thread make one system call at the start of the stub.
func (l *borrowing) call(c call) (int64, error) {
	if !l.seccomp.allow(c) {
		return 0, refusedBySeccomp("wait4")
	}
	if err := l.setRegisters(l.own.before(c)); err != nil {
		return 0, err
	}
	for range 2 { // entry and exit
		var err error
		if l.stop, err = l.advance(); err != nil {
			l.stranded = true
			return 0, err
		}
		if sig := l.stop.signal(); sig != 0 && l.faulted(sig) {
			l.stop = interruptStop // our doing, so it is not passed on
			if sig == unix.SIGSYS {
				return 0, errDispatch
			}
			return 0, skipf(HelperFailed, "the parent could not run the stub: %v", sig)
		}
		if err := l.checkStop(syscallStop); err != nil {
			return 0, err
		}
	}
	l.called = true
	r, err := l.registers()
	return r.result(), err
}

// giveBack ends the stop. If it fails half-way, the stub does the rest.
func (l *borrowing) giveBack() error {
	if l.stranded {
		return nil
	}
	if l.parked {
		own, err := l.prepareReturn()
		if err != nil {
			return err
		}
		// Restore the mask before the registers. If we died in between with the thread
		// already off the stub, nothing would restore its mask.
		if err := l.setMask(l.ownMask); err != nil {
			return err
		}
		if err := l.setRegisters(own); err != nil {
			return err
		}
	} else if err := l.unmend(); err != nil {
		return err
	}
	if l.slot != 0 {
		_ = l.write(l.slot+slotCode, make([]byte, markSize)) // at worst the slot stays taken
	}
	if l.Urgent && l.thread.effect == postpones {
		status, _ := procfs.ReadStatus(l.thread.tid)
		if l.Memory.PutOff == nil || len(l.Memory.PutOff) >= maxPutOff {
			l.Memory.PutOff = map[int]model.Postponed{}
		}
		// It is about to go back to sleep, which is one more switch.
		l.Memory.PutOff[l.thread.tid] = model.Postponed{Switches: status.Sleeps + 1, WindowEnd: l.chooser.windowEnd}
		l.learned = &l.Memory
	}
	// Detaching sends the thread through the kernel's signal code, which
	// restarts its call, or fails it if a handler is due.
	return l.detach(l.stop.signal())
}

// mendable reports whether c, having failed with EINTR, has done nothing and
// may be made again.
func (l *borrowing) mendable(c call) bool {
	switch c.number {
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_IO_GETEVENTS, unix.SYS_IO_URING_ENTER:
		return true // never chosen, but a running thread may just have entered one
	}
	effect := classify(c, l.tracee).effect
	return effect == mendable || effect == postpones
}
