package collect

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	auditArch = unix.AUDIT_ARCH_X86_64

	sysPause     = unix.SYS_PAUSE
	sysPoll      = unix.SYS_POLL
	sysSelect    = unix.SYS_SELECT
	sysEpollWait = unix.SYS_EPOLL_WAIT

	syscallInstruction = "\x0f\x05"

	// stubStart makes the call in the registers, and then restores the mask.
	// No instruction of the stub changes the flags.
	stubStart = syscallInstruction +
		"\xb8\x0e\x00\x00\x00" + // mov $SYS_rt_sigprocmask, %eax
		"\xbf\x02\x00\x00\x00" + // mov $SIG_SETMASK, %edi
		"\x48\x8d\x35\xe5\xff\xff\xff" + // lea slotMask, %rsi
		"\xba\x00\x00\x00\x00" + // mov $0, %edx
		"\x41\xba\x08\x00\x00\x00" + // mov $8, %r10d
		syscallInstruction

	slotUnblocked = slotCode + uint64(len(stubStart))
	slotSize      = 136

	// listStart is the code of a list, but for its last jump. It starts with the
	// registers of a wait4, and r8 at the first pid. It too leaves the flags alone.
	listStart = listLoop +
		"\x4d\x8d\x40\x04" + // lea 4(%r8), %r8
		"\xeb\xec" + // jmp listCode
		"\xb8\x0e\x00\x00\x00" + // end: mov $SYS_rt_sigprocmask, %eax
		"\xbf\x01\x00\x00\x00" + // mov $SIG_UNBLOCK, %edi
		"\x48\x8d\x35\xcb\xff\xff\xff" + // lea (offset 0), %rsi
		"\xba\x00\x00\x00\x00" + // mov $0, %edx
		"\x41\xba\x08\x00\x00\x00" + // mov $8, %r10d
		"\x4c\x8b\x05\xc1\xff\xff\xff" // mov (offset 8), %r8
	listLoop = "\x41\x8b\x08" + // mov (%r8), %ecx
		"\xe3\x0f" + // jrcxz end
		"\x89\xcf" + // mov %ecx, %edi
		"\xb8\x3d\x00\x00\x00" + // mov $SYS_wait4, %eax
		syscallInstruction

	jumpSize   = 5
	listWaited = listCode + uint64(len(listLoop))
	listPIDs   = listCode + uint64(len(listStart)) + jumpSize
	// cursorLead is how far past a pid the cursor is during its wait4.
	cursorLead = 0
)

var stubMark = stubStart[:markSize]

type registers unix.PtraceRegs

// changedSize covers the registers that we change. Of those that follow, the
// kernel refuses some values that a thread can have, but keeps what came first.
const changedSize = unsafe.Offsetof(registers{}.Cs)

// moment is the state of a stopped thread.
type moment struct {
	registers
	inCall bool // it is on its way out of a system call
}

func (r registers) pc() uint64    { return r.Rip }
func (r registers) sp() uint64    { return r.Rsp }
func (r registers) result() int64 { return int64(r.Rax) }

// stub returns the content of a slot that leaves the thread in the state of r.
func stub(_ uint64, r registers, mask uint64) []byte {
	slot := append(le.AppendUint64(le.AppendUint64(nil, r.Rsp), mask), stubStart...)
	for _, load := range []struct {
		opcode string
		value  uint64
	}{
		{"\x48\xb8", r.Rax}, {"\x48\xbf", r.Rdi}, {"\x48\xbe", r.Rsi}, {"\x48\xba", r.Rdx}, {"\x49\xba", r.R10}, // movabs
		{"\x48\xb9", r.Rcx}, {"\x49\xbb", r.R11}, // which the syscall instruction overwrites
		{"\x3e\xff\x25\x03\x00\x00\x00\xcc\xcc\xcc", r.Rip}, // notrack jmp *3(%rip)
	} {
		slot = le.AppendUint64(append(slot, load.opcode...), load.value)
	}
	return slot
}

// cursor is the register that walks a list. It is a call's fifth argument, which
// wait4 does not use.
func (r registers) cursor() uint64 { return r.R8 }

func (r registers) at(pc uint64) registers {
	r.Rip = pc
	return r
}

func (r registers) withCursor(address uint64) registers {
	r.R8 = address
	return r
}

// appendJump appends an instruction at from that jumps to a nearby address.
func appendJump(code []byte, from, to uint64) []byte {
	return le.AppendUint32(append(code, 0xe9), uint32(to-from-jumpSize))
}

// reaches reports whether a stub at from can jump to pc.
func reaches(_, _ uint64) bool { return true }

// calling returns a call of ours by an instruction that ends at pc, as seccomp
// will see it.
func (m moment) calling(pc uint64, number int, a, b, c, d uint64) call {
	return call{number, [6]uint64{a, b, c, d, m.R8, m.R9}, m.Rsp, pc}
}

// before returns the registers that make the thread run c next.
func (m moment) before(c call) registers {
	r := m.registers
	r.Rip = c.pc - uint64(len(syscallInstruction))
	r.Rax = uint64(c.number)
	r.Rdi = c.args[0]
	r.Rsi = c.args[1]
	r.Rdx = c.args[2]
	r.R10 = c.args[3]
	r.Orig_rax = ^uint64(0) // in no call, so that the kernel restarts none
	return r
}

// resumed returns the registers with which the kernel would send the thread
// back to its code, if no handler ran.
func (m moment) resumed() registers {
	r := m.registers
	if m.inCall && restarts(r.result()) {
		r.Rip -= uint64(len(syscallInstruction))
		r.Rax = r.Orig_rax
		if m.result() == restartBlock {
			r.Rax = unix.SYS_RESTART_SYSCALL
		}
	}
	return r
}

func (m moment) ownCall() call {
	return m.calling(m.Rip, int(int32(m.Orig_rax)), m.Rdi, m.Rsi, m.Rdx, m.R10)
}

func (l *borrowing) setResult(result int64) error {
	l.own.Rax = uint64(result)
	return l.setRegisters(l.own.registers)
}

// mend turns an EINTR that our stop has caused into a restart of the call. If a
// signal handler is about to run, the kernel turns restartNoHand into EINTR again.
func (l *borrowing) mend() error {
	l.own.inCall = int32(l.own.Orig_rax) >= 0
	if !l.own.inCall || l.own.result() != -int64(unix.EINTR) || !l.nativeCall() || !l.mendable(l.own.ownCall()) {
		return nil
	}
	l.mended = true
	return l.setResult(restartNoHand)
}

// nativeCall is false for int $0x80, whose calls have other numbers.
func (l *borrowing) nativeCall() bool {
	return l.holds(l.own.Rip-uint64(len(syscallInstruction)), syscallInstruction)
}

func (l *borrowing) unmend() error { return nil }

// checkRestart protects a thread whose seccomp filter forbids restart_syscall. Our
// stop alone would make the kernel use that call, so we have the thread repeat its
// original call instead, and refuse to borrow it.
func (l *borrowing) checkRestart() error {
	restart := l.own.ownCall()
	restart.number = unix.SYS_RESTART_SYSCALL
	if !l.own.inCall || l.own.result() != restartBlock || l.seccomp.allow(restart) {
		return nil
	}
	if err := l.setResult(restartNoHand); err != nil {
		return err
	}
	return refusedBySeccomp("restart_syscall")
}

// settle only checks the ABI. Unlike on arm64, the registers already show how the
// thread's call will be restarted.
func (l *borrowing) settle() error {
	if l.own.inCall && restarts(l.own.result()) && !l.nativeCall() {
		return errForeignABI
	}
	return nil
}

func (l *borrowing) lastCall() (c call, needed bool) { return call{}, false }

// prepareReturn returns the registers that end the stop. The kernel decides on
// a restart from them alone, at whatever stop they are put back.
func (l *borrowing) prepareReturn() (registers, error) { return l.own.registers, nil }
