package collect

import (
	"errors"
	"fmt"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// afterStep runs after each ptrace request, and with -1 after each wait. Only
// tests set it.
var afterStep = func(_ int) {}

// tracee is one traced thread. Its methods must run on the OS thread that
// seized it.
type tracee int

// A stop is the kernel's code for why a tracee has stopped: a signal that it
// is about to get, or one of these.
type stop int

const (
	syscallStop   = stop(unix.SIGTRAP) | 0x80
	interruptStop = stop(unix.SIGTRAP) | unix.PTRACE_EVENT_STOP<<8
)

// signal returns the signal that must be passed on when the stop ends, or 0.
func (s stop) signal() unix.Signal {
	if s >= 0x80 {
		return 0
	}
	return unix.Signal(s)
}

func (t tracee) outcome(request int, result uintptr, errno unix.Errno) (int, error) {
	afterStep(request)
	if errno != 0 {
		return 0, fmt.Errorf("ptrace request %#x: %w", request, errno)
	}
	return int(result), nil
}

func (t tracee) request(request int, addr, data uintptr) error {
	result, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), addr, data, 0, 0)
	_, err := t.outcome(request, result, errno)
	return err
}

func (t tracee) transfer(request int, addr uintptr, data unsafe.Pointer) (int, error) {
	result, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), addr, uintptr(data), 0, 0)
	return t.outcome(request, result, errno)
}

// seize does not disturb the thread. If a tracer dies, the kernel sends the
// code of a syscall stop as a signal; TRACESYSGOOD makes that code no signal.
func (t tracee) seize() error { return t.request(unix.PTRACE_SEIZE, 0, unix.PTRACE_O_TRACESYSGOOD) }

func (t tracee) interrupt() error { return t.request(unix.PTRACE_INTERRUPT, 0, 0) }

// interruptIn stops the thread if it is still in c. Nothing slow lies between that
// look and the stop, so a thread that wakes just then has no time to begin a call
// that the stop would cut short.
func (t tracee) interruptIn(c call) (stopped bool, err error) {
	if c.number == procfs.Running {
		return true, t.interrupt()
	}
	fd, err := unix.Open(procfs.TaskPath(int(t), int(t), "syscall"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	var first, last [256]byte
	n, err := unix.Pread(fd, first[:], 0)
	if err != nil {
		return false, err
	}
	if s, err := procfs.ParseSyscall(first[:n]); err != nil || s.Number != c.number || s.Args != c.args {
		return false, err
	}
	if _, err := unix.Pread(fd, last[:], 0); err != nil || last != first {
		return false, err
	}
	return true, t.interrupt()
}

func (t tracee) detach(sig unix.Signal) error { return t.request(unix.PTRACE_DETACH, 0, uintptr(sig)) }

// advance runs the thread to its next stop, at the latest a system call's
// entry or exit.
func (t tracee) advance() (stop, error) {
	if err := t.request(unix.PTRACE_SYSCALL, 0, 0); err != nil {
		return 0, err
	}
	return t.wait(0)
}

// runWith lets the thread run from a syscall stop until a signal stops it. The
// kernel makes sig pending as the thread sets out.
func (t tracee) runWith(sig unix.Signal) (stop, error) {
	if err := t.request(unix.PTRACE_CONT, 0, uintptr(sig)); err != nil {
		return 0, err
	}
	return t.wait(0)
}

// siginfo is siginfo_t, with the fields of SIGCHLD.
type siginfo struct {
	signo, errno, code, _, pid, uid, status int32
	_                                       [100]byte
}

// wait returns the thread's stop, or 0 if WNOHANG finds none. It only peeks: a
// wait that consumed the stop would lose its signal if we died next.
func (t tracee) wait(flags int) (stop, error) {
	const cldTrapped = 4
	var info siginfo
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, int(t), (*unix.Siginfo)(unsafe.Pointer(&info)), flags|unix.WSTOPPED|unix.WEXITED|unix.WALL|unix.WNOWAIT, nil)
	}
	afterStep(-1)
	if errors.Is(err, unix.ECHILD) || info.pid != 0 && info.code != cldTrapped {
		err = fs.ErrNotExist
	}
	return stop(info.status), err
}

// regset reads or writes a register set, and returns its size.
func (t tracee) regset(request int, note uintptr, data unsafe.Pointer, size uintptr) (uintptr, error) {
	vector := unix.Iovec{Base: (*byte)(data), Len: uint64(size)}
	_, err := t.transfer(request, note, unsafe.Pointer(&vector))
	return uintptr(vector.Len), err
}

func (t tracee) registers() (r registers, err error) {
	size, err := t.regset(unix.PTRACE_GETREGSET, unix.NT_PRSTATUS, unsafe.Pointer(&r), unsafe.Sizeof(r))
	if err == nil && size != unsafe.Sizeof(r) {
		err = errForeignABI
	}
	return r, err
}

// setRegisters writes all registers in one request, so they cannot be left half
// written if the helper dies.
func (t tracee) setRegisters(r registers) error {
	_, err := t.regset(unix.PTRACE_SETREGSET, unix.NT_PRSTATUS, unsafe.Pointer(&r), changedSize)
	return err
}

// mask returns the blocked signals. In ppoll and its like, that is the mask to
// which the call will return, not the one that it has put in for the wait, if
// the kernel has Kernel.OwnMask.
func (t tracee) mask() (mask uint64, err error) {
	_, err = t.transfer(unix.PTRACE_GETSIGMASK, unsafe.Sizeof(mask), unsafe.Pointer(&mask))
	return mask, err
}

func (t tracee) setMask(mask uint64) error {
	_, err := t.transfer(unix.PTRACE_SETSIGMASK, unsafe.Sizeof(mask), unsafe.Pointer(&mask))
	return err
}

// faulted reports whether the signal of this stop came from the thread's own
// last instruction rather than from a sender.
func (t tracee) faulted(sig unix.Signal) bool {
	var info siginfo
	_, err := t.transfer(unix.PTRACE_GETSIGINFO, 0, unsafe.Pointer(&info))
	return err == nil && signalSet(sig)&faultSignals != 0 && info.code > 0
}

// write changes read-only code as a debugger does: the process gets a private
// copy of the page. len(data) and address are multiples of 8.
func (t tracee) write(address uint64, data []byte) error {
	for i := 0; i < len(data); i += 8 {
		if err := t.request(unix.PTRACE_POKETEXT, uintptr(address)+uintptr(i), uintptr(le.Uint64(data[i:]))); err != nil {
			return err
		}
	}
	return nil
}

// read needs no stop, and no tracing. It fills data or fails.
func (t tracee) read(address uint64, data []byte) error {
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	n, err := unix.ProcessVMReadv(int(t), local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	if err == nil && n < len(data) {
		return unix.EFAULT
	}
	return err
}

func (t tracee) holds(address uint64, code string) bool {
	data := make([]byte, len(code))
	return t.read(address, data) == nil && string(data) == code
}

// dispatchesSyscalls reports whether the thread uses syscall user dispatch. Before
// Linux 6.4 it is always false. There our call raises a SIGSYS instead, which
// borrowing.call suppresses.
func (t tracee) dispatchesSyscalls() bool {
	var config struct{ mode, selector, offset, length uint64 }
	_, err := t.transfer(unix.PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG, unsafe.Sizeof(config), unsafe.Pointer(&config))
	return err == nil && config.mode != 0
}

// checkOutsideRseq refuses a thread in a restartable sequence. Any stop must
// abort the sequence, but the kernel does that only if it finds the thread
// there when it next runs, and it would find it in our stub.
func (t tracee) checkOutsideRseq(pc uint64) error {
	var config struct {
		address                   uint64
		size, signature, flags, _ uint32
	}
	if _, err := t.transfer(unix.PTRACE_GET_RSEQ_CONFIGURATION, unsafe.Sizeof(config), unsafe.Pointer(&config)); err != nil {
		return notNow("the parent is computing, and before Linux 5.13 only a thread in a system call can be borrowed")
	}
	var rseq [16]byte    // cpu_id_start, cpu_id, rseq_cs
	var section [24]byte // version, flags, start_ip, post_commit_offset
	if config.address == 0 || t.read(config.address, rseq[:]) == nil && le.Uint64(rseq[8:]) == 0 {
		return nil
	}
	if t.read(le.Uint64(rseq[8:]), section[:]) != nil || pc-le.Uint64(section[8:]) < le.Uint64(section[16:]) {
		return notNow("the parent is inside a restartable sequence")
	}
	return nil
}
