package pid1

import (
	"context"
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	maxSignal = 64
	// Together these bound the signals that a container can make us look at to
	// about a thousand a second.
	signalBatch = 64
	signalRest  = time.Millisecond
)

// Signal sends sig to the workload with the host's rights, which reach a
// workload that changed its user. Unless always is set, it drops a signal that
// the kernel would have dropped had the workload been PID 1.
func (p *Process) Signal(sig unix.Signal, always bool) error {
	pid, err := p.workload()
	if err != nil {
		return err
	}
	// FindProcess holds a pidfd where the kernel has them. If the pid is still
	// the workload's afterwards, the signal cannot reach anything else.
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	if !always && !reachesPID1(pid, sig) {
		return nil
	}
	if again, _ := p.workload(); again != pid {
		return ErrNoWorkload
	}
	return process.Signal(sig)
}

// WorkloadPID returns the workload's host pid, or 0.
func (p *Process) WorkloadPID() int {
	pid, _ := p.workload()
	return pid
}

// FollowSignals delivers the signals that the init leaves to us, until it exits
// or ctx ends. Call it after AwaitWorkload.
func (p *Process) FollowSignals(ctx context.Context, always bool) error {
	return p.follow(ctx, wire.SignalsFD, func(fd int) (int, time.Duration) {
		guard.Failpoint("init-signal")
		var numbers [signalBatch]byte
		n, _ := unix.Read(fd, numbers[:])
		for _, number := range numbers[:max(n, 0)] {
			// From inside its namespace neither of these reaches a PID 1.
			if sig := unix.Signal(number); sig != unix.SIGKILL && sig != unix.SIGSTOP && ctx.Err() == nil {
				_ = p.Signal(sig, always)
			}
		}
		return n, time.Duration(max(n, 0)) * signalRest
	})
}

// reachesPID1 applies the kernel's rule (sig_ignored in kernel/signal.c): a
// signal from outside reaches PID 1 if it cannot be caught, or if the main
// thread handles it, blocks it or waits for it. When in doubt it says yes.
func reachesPID1(pid int, sig unix.Signal) bool {
	// SIGCONT wakes a stopped process even when it is then dropped.
	if sig < 1 || sig > maxSignal || sig == unix.SIGKILL || sig == unix.SIGSTOP || sig == unix.SIGCONT {
		return true
	}
	bit := uint64(1) << (sig - 1)
	asks := func() bool {
		status, err := procfs.ReadStatus(pid)
		return err != nil || (status.Caught|status.Blocked)&bit != 0
	}
	// sigtimedwait unblocks what it waits for, and a thread that has just been
	// woken from it looks like any running one until it gets a CPU. So only a
	// thread that stays running, and never blocks the signal, counts as busy.
	const samples, interval = 20, 10 * time.Millisecond
	for range samples {
		if asks() {
			return true
		}
		if awaited, asleep := awaitedSignals(pid); asleep {
			return awaited&bit != 0 || asks()
		}
		time.Sleep(interval)
	}
	return false
}

// awaitedSignals returns the set that the main thread waits for in
// sigtimedwait, or every signal if that cannot be told.
func awaitedSignals(pid int) (set uint64, asleep bool) {
	const unknown = ^uint64(0)
	// "running", or the call's number and arguments: "128 0x7ffd51c0 0x0 ...".
	data, err := procfs.ReadFile(procfs.Path(pid, "syscall"))
	fields := strings.Fields(string(data))
	switch {
	case err != nil || len(fields) == 0:
		return unknown, true
	case fields[0] == "running":
		return 0, false
	case len(fields) < 2:
		return unknown, true
	case fields[0] == strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT):
	case fields[0] == "177" || fields[0] == "421": // the same call in a 32-bit program
	default:
		return 0, true
	}
	address, err := strconv.ParseInt(fields[1], 0, 64)
	if err != nil {
		return unknown, true
	}
	// The set may lie in a mapped file on a mount that hangs.
	set, ok := guard.Within("signal-set", time.Second, func() uint64 {
		memory, err := os.Open(procfs.Path(pid, "mem"))
		if err != nil {
			return unknown
		}
		defer memory.Close()
		var word [8]byte
		if _, err := memory.ReadAt(word[:], address); err != nil {
			return unknown
		}
		return binary.LittleEndian.Uint64(word[:])
	})
	if !ok {
		return unknown, true
	}
	return set, true
}
