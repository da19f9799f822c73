// Package testkernel starts programs under a seccomp filter that answers as an old
// or locked-down kernel would. Tests use it in place of sysctls, which are the
// whole machine's.
package testkernel

import (
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Rule answers a system call without making it. An Errno of 0 is a success.
type Rule struct {
	Call  uint32
	First *uint32 // the first argument, if it matters
	// AndAbove extends First, or else Call, to every greater number.
	AndAbove bool
	Errno    unix.Errno
}

// Kernel is how a kernel differs from the machine's.
type Kernel struct {
	Rules []Rule
	// Unreadable matches the paths that Go programs cannot open for reading.
	Unreadable *regexp.Regexp
}

var (
	// Linux418 lacks the calls and the ptrace requests that came after 4.18.
	Linux418 = Kernel{Rules: []Rule{
		{Call: unix.SYS_RSEQ + 1, AndAbove: true, Errno: unix.ENOSYS},
		{Call: unix.SYS_WAITID, First: new(uint32(unix.P_PIDFD)), Errno: unix.EINVAL},
		{Call: unix.SYS_PTRACE, First: new(uint32(unix.PTRACE_GET_SYSCALL_INFO)), AndAbove: true, Errno: unix.EIO},
	}}
	// Yama3 refuses what kernel.yama.ptrace_scope=3 does: all that takes the right
	// to attach. The real one lets syscall and stack be opened, and fails the read.
	Yama3 = Kernel{
		Rules: []Rule{
			{Call: unix.SYS_PTRACE, Errno: unix.EPERM},
			{Call: unix.SYS_PROCESS_VM_READV, Errno: unix.EPERM},
			{Call: unix.SYS_PROCESS_VM_WRITEV, Errno: unix.EPERM},
			{Call: unix.SYS_PIDFD_GETFD, Errno: unix.EPERM},
		},
		Unreadable: regexp.MustCompile(`^/proc/\d+(/task/\d+)?/(mem|syscall|stack|personality)$`),
	}
)

// Start starts cmd, which with all its descendants then sees k. It needs root.
func (k Kernel) Start(cmd *exec.Cmd) error { return k.StartWith(cmd, k.program()) }

// StartWith is Start with a filter of the caller's in place of the rules.
func (k Kernel) StartWith(cmd *exec.Cmd, filter []bpf.Instruction) error {
	started := make(chan error)
	go func() {
		// The filter is this thread's alone, and the thread ends with the goroutine.
		runtime.LockOSThread()
		err := k.install(filter)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
	}()
	return <-started
}

func (k Kernel) install(filter []bpf.Instruction) error {
	raw, err := bpf.Assemble(filter)
	if err != nil {
		return fmt.Errorf("assemble a seccomp filter: %w", err)
	}
	var flags uintptr
	if k.Unreadable != nil {
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	}
	program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("install a seccomp filter: %w", errno)
	}
	if k.Unreadable != nil {
		go k.answerOpens(int(listener))
	}
	return nil
}

func (k Kernel) program() (program []bpf.Instruction) {
	// These are the low halves of fields of struct seccomp_data.
	number := bpf.LoadAbsolute{Size: 4}
	first := bpf.LoadAbsolute{Off: 16, Size: 4}
	third := bpf.LoadAbsolute{Off: 32, Size: 4}
	for _, r := range k.Rules {
		last := bpf.JumpIf{Cond: bpf.JumpEqual, Val: r.Call, SkipFalse: 1}
		program = append(program, number)
		if r.First != nil {
			program = append(program, bpf.JumpIf{Val: r.Call, SkipFalse: 3}, first)
			last.Val = *r.First
		}
		if r.AndAbove {
			last.Cond = bpf.JumpGreaterOrEqual
		}
		program = append(program, last, bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(r.Errno)})
	}
	if k.Unreadable != nil {
		// A signal can fail an open that waits for our answer. Go's would be restarted,
		// and a shell's, which lack O_CLOEXEC, would not.
		program = append(program, number, bpf.JumpIf{Val: unix.SYS_OPENAT, SkipFalse: 3},
			third, bpf.JumpIf{Val: unix.O_RDONLY | unix.O_CLOEXEC, SkipFalse: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF})
	}
	return append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW})
}

// answerOpens returns when the last process under the filter has gone.
func (k Kernel) answerOpens(listener int) {
	defer unix.Close(listener)
	for {
		waiting := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, _ = unix.Poll(waiting, -1)
		if waiting[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var request struct { // struct seccomp_notif
			id         uint64
			tid, _     uint32
			_, _       uint64 // the call, the architecture and the address
			_, path    uintptr
			_, _, _, _ uint64
		}
		if waiting[0].Revents&unix.POLLIN == 0 || !ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&request)) {
			continue
		}
		response := struct { // struct seccomp_notif_resp
			id, _        uint64
			errno, flags int32
		}{id: request.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		// The read stops short at the end of a mapping, and leaves the rest zero.
		var path [64]byte
		_, _ = unix.ProcessVMReadv(int(request.tid), []unix.Iovec{{Base: &path[0], Len: uint64(len(path))}}, []unix.RemoteIovec{{Base: request.path, Len: len(path)}}, 0)
		if k.Unreadable.MatchString(unix.ByteSliceToString(path[:])) {
			response.errno = -int32(unix.EACCES)
			response.flags = 0
		}
		ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response))
	}
}

// ioctl fails if the call in question has been interrupted meanwhile.
func ioctl(fd int, request uintptr, data unsafe.Pointer) (ok bool) {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(data))
	return errno == 0
}
