// Package pid1 is the shim's side of the init: the executable, the reports that
// it sends, and the delivery of signals to the workload behind it. The init's
// own source is in the package program.
package pid1

//go:generate go run ./link

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// Executable returns the init for this architecture, set up to follow plan.
func Executable(plan wire.Plan) []byte {
	image := []byte(executable)
	// This cannot fail: a Plan has a fixed size, and the linker left room.
	_, _ = binary.Encode(image[wire.PlanOffset:], binary.LittleEndian, plan)
	return image
}

// Syscall is a system call that the init makes.
type Syscall struct {
	Name string
	// Args holds the leading arguments, as far as they are always the same.
	Args []uint64
}

// Syscalls returns all that a seccomp filter must allow the init.
func Syscalls() []Syscall {
	return []Syscall{
		{Name: "capget"},
		{Name: "capset"},
		{Name: "clone", Args: []uint64{uint64(unix.SIGCHLD), 0, 0, 0, 0}},
		{Name: "clone", Args: []uint64{wire.ThreadFlags, 0, 0, 0, 0}},
		{Name: "close"},
		{Name: "dup3"},
		{Name: "execve"},
		{Name: "exit"},
		{Name: "exit_group"},
		{Name: "ioctl", Args: []uint64{0, unix.TIOCNOTTY, 0}},
		{Name: "ioctl", Args: []uint64{0, unix.TIOCSCTTY, 0}},
		{Name: "ioctl", Args: []uint64{wire.ReportsFD, unix.TIOCINQ}},
		{Name: "kill"},
		{Name: "openat"},
		{Name: "pipe2"},
		{Name: "prctl", Args: []uint64{unix.PR_CAP_AMBIENT}},
		{Name: "read"},
		{Name: "rt_sigprocmask"},
		{Name: "rt_sigqueueinfo"},
		{Name: "rt_sigtimedwait"},
		{Name: "setsid"},
		{Name: "wait4"},
		{Name: "waitid"},
		{Name: "write"},
	}
}
