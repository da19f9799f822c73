package collect

import (
	"math/bits"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// call is a system call that a thread is in, or that we would have it make.
type call struct {
	number int // or procfs.NoSyscall, or procfs.Running
	args   [6]uint64
	sp, pc uint64 // pc is past the instruction
}

// What a call returns inside the kernel to have itself restarted.
const (
	restartSys    = -512 // unless a handler without SA_RESTART runs
	restartAlways = -513
	restartNoHand = -514 // unless a handler runs
	restartBlock  = -516 // likewise, through restart_syscall, which keeps the deadline
)

func restarts(result int64) bool {
	return result == restartSys || result == restartAlways || result == restartNoHand || result == restartBlock
}

// effect is what a stop does to a thread, from the mildest to the worst.
type effect int

const (
	resumes   effect = iota // the kernel takes the call up where it was
	mendable                // the call fails with EINTR, and we have it restarted
	postpones               // likewise, but its timeout starts anew
	unknown                 // the thread is running, perhaps in a call
	harms                   // the call may return a short result, or we don't know it
)

// wait describes a blocked call.
type wait struct {
	effect  effect
	timeout time.Duration // if it postpones; 0 if it is not known
	masked  bool          // it has put in a signal mask of its own
}

// surroundings are the facts about a call that its arguments only point to.
type surroundings interface {
	reading(fd uint64) wait
	isPipe(fd uint64) bool
	timespec(address uint64) (time.Duration, bool)
}

// classify says what a stop does to a thread that is blocked in c. It lists
// the calls known to be safe; all others harm.
func classify(c call, around surroundings) wait {
	timed := func(address uint64, masked bool) wait {
		if address == 0 {
			return wait{effect: mendable, masked: masked}
		}
		if timeout, ok := around.timespec(address); ok {
			return wait{postpones, max(timeout, 1), masked}
		}
		return wait{effect: harms}
	}
	switch c.number {
	case procfs.Running:
		return wait{effect: unknown}
	case unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_RESTART_SYSCALL, unix.SYS_FUTEX, unix.SYS_FUTEX_WAITV,
		unix.SYS_WAIT4, unix.SYS_WAITID, unix.SYS_MSGRCV, unix.SYS_MQ_TIMEDRECEIVE, sysPause, sysPoll, sysSelect:
		return wait{effect: resumes}
	case unix.SYS_RT_SIGSUSPEND:
		return wait{effect: resumes, masked: true}
	case unix.SYS_PPOLL:
		return wait{effect: resumes, masked: c.args[3] != 0}
	case unix.SYS_PSELECT6:
		return wait{effect: resumes, masked: c.args[5] != 0}
	case sysEpollWait, unix.SYS_EPOLL_PWAIT:
		masked := c.number == unix.SYS_EPOLL_PWAIT && c.args[4] != 0
		if ms := int32(c.args[3]); ms > 0 {
			return wait{postpones, time.Duration(ms) * time.Millisecond, masked}
		}
		return timed(0, masked)
	case unix.SYS_EPOLL_PWAIT2:
		return timed(c.args[3], c.args[4] != 0)
	case unix.SYS_RT_SIGTIMEDWAIT:
		return timed(c.args[2], false)
	case unix.SYS_SEMTIMEDOP:
		return timed(c.args[3], false)
	case unix.SYS_SEMOP:
		return timed(0, false)
	}
	return classifyTransfer(c, around)
}

func classifyTransfer(c call, around surroundings) wait {
	const pipeBuf = 4096 // a pipe takes this much whole or not at all
	switch c.number {
	case unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_READ, unix.SYS_READV:
		return around.reading(c.args[0])
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		flags := c.args[3]
		if c.number == unix.SYS_RECVMSG {
			flags = c.args[2]
		}
		if flags&unix.MSG_WAITALL == 0 {
			return around.reading(c.args[0])
		}
	case unix.SYS_WRITE:
		if c.args[2] <= pipeBuf && around.isPipe(c.args[0]) {
			return wait{effect: resumes}
		}
	}
	return wait{effect: harms}
}

func isTransfer(number int) bool {
	switch number {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_SPLICE,
		unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_SENDFILE:
		return true
	default:
		return false
	}
}

func (t tracee) timespec(address uint64) (time.Duration, bool) {
	const century = 100 * 365 * 24 * 3600
	var data [16]byte
	err := t.read(address, data[:])
	return time.Duration(min(le.Uint64(data[:]), century)*1e9 + le.Uint64(data[8:])%1e9), err == nil
}

func signalSet(signals ...unix.Signal) (set uint64) {
	for _, sig := range signals {
		set |= 1 << (sig - 1)
	}
	return set
}

var (
	faultSignals     = signalSet(unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGTRAP, unix.SIGSYS)
	ignoredByDefault = signalSet(unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGCONT)
)

// holdsBackSignal reports whether a signal seems to be pending only because of the
// temporary mask of a call such as sigsuspend. Any stop would deliver that signal.
// We cannot see the thread's own mask before the stop, so we guess from the size
// of the temporary one: programs pass either a subset of their own mask, which is
// safe, or nearly every signal.
func holdsBackSignal(s procfs.Status) bool {
	ignored := s.Ignored | ignoredByDefault&^s.Caught
	return (s.Pending|s.SharedPending)&s.Blocked&^ignored != 0 && bits.OnesCount64(s.Blocked) > 32
}
