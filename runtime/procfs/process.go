package procfs

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

// Identify returns the identity of the process that has pid now.
func Identify(pid int) (model.Process, error) {
	stat, err := ReadTaskStat(pid, pid)
	return model.Process{PID: pid, StartTime: stat.StartTime}, err
}

// StatOf returns the stat of p's main thread. If p's pid has passed to another
// process, the error satisfies Gone.
func StatOf(p model.Process) (Stat, error) {
	stat, err := ReadTaskStat(p.PID, p.PID)
	if err == nil && stat.StartTime != p.StartTime {
		return Stat{}, fmt.Errorf("pid %d now belongs to another process: %w", p.PID, unix.ESRCH)
	}
	return stat, err
}

// Alive reports whether p exists and is not a zombie.
func Alive(p model.Process) bool {
	stat, err := StatOf(p)
	return err == nil && !stat.Zombie()
}

// Signal sends sig to p, with info if that is not nil. It is the only way in
// which reapshim sends a signal, and the linter bans the others: to the kernel
// a pid below 1 means a group of processes, or every process on the node. If p
// has ended, the error satisfies Gone.
//
//nolint:forbidigo // this is the one place
func Signal(p model.Process, sig unix.Signal, info *unix.Siginfo) error {
	if p.PID < 1 {
		return fmt.Errorf("refusing to signal pid %d, which is not one process", p.PID)
	}
	// The directory stays bound to the process that had the pid when it was
	// opened. If p has the pid afterwards, that process is p.
	dir, err := unix.Open(Path(p.PID, ""), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(dir)
		_, err = StatOf(p)
	}
	if err == nil {
		// Kernels before 5.1 lack the call, and a seccomp filter may refuse it.
		if err = unix.PidfdSendSignal(dir, sig, info, 0); errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
			err = signalByPID(p.PID, sig, info)
		}
	}
	if err != nil {
		return fmt.Errorf("send signal %d to process %d: %w", sig, p.PID, err)
	}
	return nil
}

//nolint:forbidigo // Signal has checked the pid
func signalByPID(pid int, sig unix.Signal, info *unix.Siginfo) error {
	if info == nil {
		return unix.Kill(pid, sig)
	}
	if _, _, errno := unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(sig), uintptr(unsafe.Pointer(info))); errno != 0 {
		return errno
	}
	return nil
}
