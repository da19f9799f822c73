package program

import (
	"syscall"
	"unsafe"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// Constants that package syscall lacks. They are the same on amd64 and arm64.
const (
	oPath           = 0x200000
	atFDCWD         = ^uintptr(99)
	sigSetMask      = 2
	siQueue         = -1
	anyChild        = -1
	pAll            = 0
	capabilityV3    = 0x20080522
	prCapAmbient    = 47
	ambientRaise    = 2
	ambientClearAll = 4
)

// call makes a system call, and returns its result or a negated errno.
func call(number, a, b, c, d, e uintptr) int

// signalInfo is siginfo_t.
type signalInfo struct {
	number, _, code, _ int32
	pid, _             int32
	value              uint64
	_                  [96]byte
}

func exit(code int) { call(syscall.SYS_EXIT_GROUP, uintptr(code), 0, 0, 0, 0) }

func fork() int { return call(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0, 0) }

const threadFlags = wire.ThreadFlags

// Only the assembler refers to it.
var _ = threadFlags

// useUpPID starts a thread that exits at once, and returns its id or a negated errno.
func useUpPID() int

func setsid() { call(syscall.SYS_SETSID, 0, 0, 0, 0, 0) }

func execve(file *path, c *command) int {
	return call(syscall.SYS_EXECVE, uintptr(unsafe.Pointer(&file.bytes[0])),
		uintptr(unsafe.Pointer(c.argv.first)), uintptr(unsafe.Pointer(c.envp.first)), 0, 0)
}

func open(file *path, flags uintptr) int {
	return call(syscall.SYS_OPENAT, atFDCWD, uintptr(unsafe.Pointer(&file.bytes[0])), flags|syscall.O_CLOEXEC, 0, 0)
}

// exists does not use access, which would judge by other credentials than exec.
func exists(file *path) bool {
	fd := open(file, oPath)
	if fd >= 0 {
		closeFD(fd)
	}
	return fd >= 0 || fd == -int(syscall.EMFILE)
}

func closeFD(fd int) { call(syscall.SYS_CLOSE, uintptr(fd), 0, 0, 0, 0) }

func dup(from, to int) { call(syscall.SYS_DUP3, uintptr(from), uintptr(to), 0, 0, 0) }

func ioctl(fd int, request uintptr) { call(syscall.SYS_IOCTL, uintptr(fd), request, 0, 0, 0) }

func pipe(ends *[2]int32, flags uintptr) int {
	return call(syscall.SYS_PIPE2, uintptr(unsafe.Pointer(ends)), flags, 0, 0, 0)
}

func read(fd int, buffer []byte) int {
	return call(syscall.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)), 0, 0)
}

func write(fd int, data []byte) int {
	return call(syscall.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), 0, 0)
}

func printError(message string) { write(2, unsafe.Slice(unsafe.StringData(message), len(message))) }

func setSignalMask(mask signalSet) (old signalSet) {
	call(syscall.SYS_RT_SIGPROCMASK, sigSetMask, uintptr(unsafe.Pointer(&mask)), uintptr(unsafe.Pointer(&old)), unsafe.Sizeof(mask), 0)
	return old
}

func waitForSignal(info *signalInfo) int {
	set := allSignals
	return call(syscall.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(info)), 0, unsafe.Sizeof(set), 0)
}

// kill keeps the value that sigqueue may have put into info. It refuses a pid
// below 1, which to the kernel means a group of processes, or all of them.
//
//nolint:forbidigo // the init cannot link procfs, and its child keeps its pid until it is collected
func kill(pid int, info *signalInfo) int {
	if pid < 1 {
		return -int(syscall.EINVAL)
	}
	if info.code == siQueue {
		return call(syscall.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(info.number), uintptr(unsafe.Pointer(info)), 0, 0)
	}
	return call(syscall.SYS_KILL, uintptr(pid), uintptr(info.number), 0, 0, 0)
}

// peekDeadChild returns the pid of a dead child, or 0, and leaves it a zombie.
// Orphans get SIGCHLD as their exit signal, so there is no need for __WALL,
// which waitid refuses on old kernels.
func peekDeadChild() int {
	var info signalInfo
	call(syscall.SYS_WAITID, pAll, 0, uintptr(unsafe.Pointer(&info)), syscall.WEXITED|syscall.WNOHANG|syscall.WNOWAIT, 0)
	return int(info.pid)
}

func collect(pid int) (collected int, status uint32) {
	collected = call(syscall.SYS_WAIT4, uintptr(pid), uintptr(unsafe.Pointer(&status)), syscall.WNOHANG, 0, 0)
	return collected, status
}

// unread returns how many bytes a pipe holds.
func unread(fd int) int {
	var n int32
	call(syscall.SYS_IOCTL, uintptr(fd), syscall.TIOCINQ, uintptr(unsafe.Pointer(&n)), 0, 0)
	return int(n)
}

// setCapabilities ends the process if it cannot drop what it must: a workload
// may never run with more than its spec grants.
func setCapabilities(effective, permitted, inheritable, ambient uint64) {
	header := [2]uint32{capabilityV3, 0}
	var halves [2]struct{ effective, permitted, inheritable uint32 }
	// Only ever drop: the runtime may have lent us less than we asked for.
	call(syscall.SYS_CAPGET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&halves)), 0, 0, 0)
	for i := range halves {
		half := &halves[i]
		shift := 32 * uint(i)
		half.permitted &= uint32(permitted >> shift)
		half.effective = half.permitted & uint32(effective>>shift)
		half.inheritable &= uint32(inheritable >> shift)
	}
	if call(syscall.SYS_PRCTL, prCapAmbient, ambientClearAll, 0, 0, 0) < 0 ||
		call(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&halves)), 0, 0, 0) < 0 {
		printError("reapshim-init: cannot restore the container's capabilities\n")
		exit(255)
	}
	for bit := range uintptr(64) {
		if ambient>>bit&1 != 0 {
			call(syscall.SYS_PRCTL, prCapAmbient, ambientRaise, bit, 0, 0)
		}
	}
}
