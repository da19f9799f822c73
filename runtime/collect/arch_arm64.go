package collect

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	auditArch = unix.AUDIT_ARCH_AARCH64

	// arm64 lacks these calls, and no thread shows these numbers.
	sysPause     = -10
	sysPoll      = -11
	sysSelect    = -12
	sysEpollWait = -13

	syscallInstruction = "\x01\x00\x00\xd4" // svc #0
	instructionSize    = 4

	// stubStart makes the call in the registers, and then restores the mask.
	// No instruction of the stub changes the flags.
	stubStart = syscallInstruction +
		"\xe8\x10\x80\xd2" + // mov x8, #SYS_rt_sigprocmask
		"\x40\x00\x80\xd2" + // mov x0, #SIG_SETMASK
		"\x61\xff\xff\x10" + // adr x1, slotMask
		"\x02\x00\x80\xd2" + // mov x2, #0
		"\x03\x01\x80\xd2" + // mov x3, #8
		syscallInstruction

	slotUnblocked = slotCode + uint64(len(stubStart))
	slotSize      = 128

	// listStart is the code of a list, but for its last jump. It starts with the
	// registers of a wait4, and x4 at the first pid. It too leaves the flags alone.
	listStart = listLoop +
		"\xfd\xff\xff\x17" + // b listCode
		"\xe8\x10\x80\xd2" + // end: mov x8, #SYS_rt_sigprocmask
		"\x20\x00\x80\xd2" + // mov x0, #SIG_UNBLOCK
		"\xc1\xfe\xff\x10" + // adr x1, (offset 0)
		"\x02\x00\x80\xd2" + // mov x2, #0
		"\x03\x01\x80\xd2" + // mov x3, #8
		"\xa4\xfe\xff\x58" // ldr x4, (offset 8)
	listLoop = "\x80\x44\x40\xb8" + // ldr w0, [x4], #4
		"\x60\x00\x00\x34" + // cbz w0, end
		syscallInstruction

	listWaited = listCode + uint64(len(listLoop))
	listPIDs   = listCode + uint64(len(listStart)) + instructionSize
	// cursorLead is how far past a pid the cursor is during its wait4.
	cursorLead = 4
)

// Register sets.
const (
	noteSystemCall   = 0x404
	noteSVE          = 0x405
	noteStreamingSVE = 0x40b
	noteGCS          = 0x410
)

var stubMark = stubStart[:markSize]

type registers unix.PtraceRegs

// changedSize covers the registers that we change.
const changedSize = unsafe.Sizeof(registers{})

// moment is the state of a stopped thread.
type moment struct {
	registers
	inCall bool   // it is at the exit of a system call
	arg0   uint64 // of that call; the result has taken its place
}

func (r registers) pc() uint64    { return r.Pc }
func (r registers) sp() uint64    { return r.Sp }
func (r registers) result() int64 { return int64(r.Regs[0]) }

// stub returns the content of a slot at address that leaves the thread in the
// state of r. No register is free to jump through, so it ends in a direct
// branch, which BTI does not check either.
func stub(address uint64, r registers, mask uint64) []byte {
	const (
		movz = 0xd2800000
		movk = 0xf2800000
	)
	slot := append(le.AppendUint64(le.AppendUint64(nil, r.Sp), mask), stubStart...)
	for _, x := range []uint32{0, 1, 2, 3, 8} {
		slot = le.AppendUint32(slot, movz|uint32(uint16(r.Regs[x]))<<5|x)
		for part := uint32(1); part < 4; part++ {
			if bits := uint32(uint16(r.Regs[x] >> (16 * part))); bits != 0 {
				slot = le.AppendUint32(slot, movk|part<<21|bits<<5|x)
			}
		}
	}
	slot = appendJump(slot, address+uint64(len(slot)), r.Pc)
	return append(slot, make([]byte, len(slot)%8)...)
}

// cursor is the register that walks a list. It is a call's fifth argument, which
// wait4 does not use.
func (r registers) cursor() uint64 { return r.Regs[4] }

func (r registers) at(pc uint64) registers {
	r.Pc = pc
	return r
}

func (r registers) withCursor(address uint64) registers {
	r.Regs[4] = address
	return r
}

// appendJump appends an instruction at from that jumps to an address within reach.
func appendJump(code []byte, from, to uint64) []byte {
	const branch = 0x14000000
	return le.AppendUint32(code, branch|uint32((to-from)/instructionSize)&(1<<26-1))
}

// reaches reports whether a stub at from can jump to pc.
func reaches(from, pc uint64) bool {
	const reach = 128 << 20
	return pc-from+reach < 2*reach
}

// calling returns a call of ours by an instruction that ends at pc, as seccomp
// will see it.
func (m moment) calling(pc uint64, number int, a, b, c, d uint64) call {
	return call{number, [6]uint64{a, b, c, d, m.Regs[4], m.Regs[5]}, m.Sp, pc}
}

// before returns the registers that make the thread run c next.
func (m moment) before(c call) registers {
	const branchType = 3 << 10 // after an indirect branch, BTI would fault on the stub
	r := m.registers
	r.Pc = c.pc - instructionSize
	r.Regs[8] = uint64(c.number)
	r.Pstate &^= branchType
	copy(r.Regs[:4], c.args[:])
	return r
}

func (m moment) ownCall() call {
	return m.calling(m.Pc, int(int32(m.Regs[8])), m.arg0, m.Regs[1], m.Regs[2], m.Regs[3])
}

func (m moment) restarting() bool { return m.inCall && restarts(m.result()) }

// resumed returns the registers with which the kernel would send the thread
// back to its code, if no handler ran.
func (m moment) resumed() registers {
	r := m.registers
	if m.restarting() {
		r.Pc -= instructionSize
		r.Regs[0] = m.arg0
		if m.result() == restartBlock {
			r.Regs[8] = unix.SYS_RESTART_SYSCALL
		}
	}
	return r
}

// nextCall returns the call that the thread is about to make, if any. The
// kernel rewinds an interrupted call before the stop, so this includes those.
func (l *borrowing) nextCall() (call, bool) {
	m := l.own
	c := m.calling(m.Pc+instructionSize, int(int32(m.Regs[8])), m.Regs[0], m.Regs[1], m.Regs[2], m.Regs[3])
	return c, l.holds(m.Pc, syscallInstruction)
}

// mend turns an EINTR that our stop has caused into a restart of the call. The
// result has overwritten the first argument in x0, so this works only for the call
// whose arguments we read just before the stop.
func (l *borrowing) mend() error {
	m := &l.own
	seen := l.thread.call
	if m.result() != -int64(unix.EINTR) || m.Pc != seen.pc || m.Sp != seen.sp ||
		m.Regs[8] != uint64(seen.number) || m.Regs[1] != seen.args[1] || !l.mendable(seen) {
		return nil
	}
	l.mended = true
	m.Pc -= instructionSize
	m.Regs[0] = seen.args[0]
	return l.setRegisters(m.registers)
}

// unmend restores the EINTR if a signal handler will run before the thread
// re-enters its call. The kernel would not do it: after mend, the thread appears
// to be outside any system call.
func (l *borrowing) unmend() error {
	if !l.mended || l.own.inCall {
		return nil
	}
	status, err := procfs.ReadStatus(l.thread.tid)
	due := (status.Pending | status.SharedPending) &^ status.Blocked
	if sig := l.stop.signal(); sig != 0 {
		due |= signalSet(sig)
	}
	if err != nil || due&status.Caught == 0 {
		return err
	}
	return l.failCall()
}

func (l *borrowing) failCall() error {
	result := -int64(unix.EINTR)
	l.own.Pc += instructionSize
	l.own.Regs[0] = uint64(result)
	return l.setRegisters(l.own.registers)
}

// checkRestart protects a thread whose seccomp filter forbids restart_syscall. Our
// stop alone would make the kernel use that call. The only way to prevent it is to
// move the thread past its call, which then fails with EINTR.
func (l *borrowing) checkRestart() error {
	c, ok := l.nextCall()
	timed := c.number == unix.SYS_NANOSLEEP ||
		c.number == unix.SYS_CLOCK_NANOSLEEP && c.args[1]&unix.TIMER_ABSTIME == 0 ||
		c.number == unix.SYS_FUTEX && c.args[3] != 0 && isFutexWait(c.args[1])
	c.number = unix.SYS_RESTART_SYSCALL
	if !ok || !timed || l.seccomp.allow(c) {
		return nil
	}
	if err := l.failCall(); err != nil {
		return err
	}
	return refusedBySeccomp("restart_syscall")
}

func isFutexWait(operation uint64) bool {
	const (
		command    = 0x7f
		wait       = 0
		waitBitset = 9
	)
	return operation&command == wait || operation&command == waitBitset
}

// settle finds out how the thread's call is to be restarted, which the registers
// do not show at the first stop. It lets the thread enter the call again with an
// interrupt pending, and reads the restart code at the call's exit.
func (l *borrowing) settle() (err error) {
	var gcs struct{ enabled, locked, pointer uint64 }
	if _, err := l.regset(unix.PTRACE_GETREGSET, noteGCS, unsafe.Pointer(&gcs), unsafe.Sizeof(gcs)); err == nil && gcs.enabled&1 != 0 {
		return errShadowStack
	}
	c, ok := l.nextCall()
	if !ok {
		return l.checkVectors()
	}
	if classify(c, l.tracee).effect >= unknown {
		return notNow("the parent is busy with system calls that a stop could cut short")
	}
	if !l.seccomp.allow(c) { // it could raise a SIGSYS, which we would take for the stub's
		return notNow("the parent is making a call that its seccomp filter intercepts")
	}
	for _, interrupt := range []bool{false, true} {
		if interrupt {
			err = l.interrupt()
		}
		if err == nil {
			l.stop, err = l.advance()
		}
		if err != nil {
			l.stranded = true
			return err
		}
		if err := l.checkStop(syscallStop); err != nil {
			return err
		}
	}
	r, err := l.registers()
	if err != nil {
		return err
	}
	r.Regs[7] = l.own.Regs[7] // at a syscall stop, x7 shows entry or exit
	l.own = moment{r, true, c.args[0]}
	if r.result() != -int64(unix.EINTR) || !l.mendable(c) {
		return nil
	}
	result := int64(restartNoHand)
	l.own.Regs[0] = uint64(result)
	l.mended = true
	return l.setRegisters(l.own.registers)
}

// checkVectors refuses a thread that has state which any system call discards:
// SME's streaming mode, and of SVE all but the low 128 bits of each vector.
func (l *borrowing) checkVectors() error {
	const (
		header    = 16
		maxSize   = 9 << 10
		sveFormat = 1
		vectors   = 32
	)
	data := make([]byte, maxSize)
	live := func(note uintptr) bool {
		_, err := l.regset(unix.PTRACE_GETREGSET, note, unsafe.Pointer(&data[0]), maxSize)
		return err == nil && le.Uint16(data[12:])&sveFormat != 0
	}
	inUse := notNow("the parent is computing with SVE or SME registers, which a system call would clear")
	if live(noteStreamingSVE) {
		return inUse
	}
	if !live(noteSVE) {
		return nil
	}
	length := int(le.Uint16(data[8:]))
	size := vectors*length + 17*length/8 // then 16 predicates and FFR
	if header+size > maxSize {
		return inUse
	}
	state := data[header:][:size]
	for z := range vectors {
		clear(state[z*length:][:16])
	}
	if slices.Max(state) != 0 {
		return inUse
	}
	return nil
}

// lastCall is a wait4 that fails at once for its flags. It is there for its
// first argument: the kernel restarts a call with the x0 of the latest entry,
// and ptrace cannot set that.
func (l *borrowing) lastCall() (c call, needed bool) {
	return l.wait4(l.own.arg0, unix.WNOHANG|unix.WEXITED), l.own.restarting()
}

// prepareReturn returns the registers that end the stop. At the exit of a call
// the kernel can still decide on a restart; at any other stop we do it.
func (l *borrowing) prepareReturn() (registers, error) {
	// Mark the thread as outside any system call, so that the kernel does not
	// mistake the value in x0 for a restart code.
	none := int32(procfs.NoSyscall)
	if _, err := l.regset(unix.PTRACE_SETREGSET, noteSystemCall, unsafe.Pointer(&none), unsafe.Sizeof(none)); err != nil {
		return registers{}, err
	}
	if last, needed := l.lastCall(); needed && l.stop == syscallStop {
		_, err := l.call(last)
		if err == nil || l.stranded {
			return l.own.registers, err
		}
	}
	return l.own.resumed(), nil
}
