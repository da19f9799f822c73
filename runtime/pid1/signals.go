package pid1

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

const (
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
	if !always {
		// Reading a process that is stuck on a mount of its own can hang too.
		if reaches, known := guard.Within("signal-set", 2*sampleLimit, func() bool { return reachesPID1(pid, sig) }); known && !reaches {
			return nil
		}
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
