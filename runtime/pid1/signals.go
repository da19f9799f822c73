package pid1

import (
	"context"
	"encoding/binary"
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// Together these bound the signals that a container can make us look at to
	// about a thousand a second.
	signalBatch = 64
	signalRest  = time.Millisecond

	// callerLimit is how long Signal keeps its caller waiting.
	callerLimit = 2 * time.Second
)

// Signal sends sig to the workload with the host's rights, which reach a
// workload that changed its user. Unless always is set, it drops a signal that
// the kernel would have dropped had the workload been PID 1.
//
// The kernel lets nobody identify a process that is stuck in exec, on a mount
// of its own for one. Signal then returns, and sends sig when the exec ends,
// which is the first moment at which the workload could act on it.
func (p *Process) Signal(sig unix.Signal, always bool) error {
	result := make(chan error, 1)
	go func() {
		var err error
		fault := guard.Do("signal", func() { err = p.deliver(sig, always) })
		result <- errors.Join(err, fault)
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(callerLimit):
		return nil
	}
}

func (p *Process) deliver(sig unix.Signal, always bool) error {
	workload, err := p.identifyWorkload()
	if err != nil {
		return err
	}
	reaches := true // also after a panic
	if !always {
		_ = guard.Do("signal-set", func() { reaches = reachesPID1(workload.PID, sig) })
	}
	if !reaches {
		return nil
	}
	return procfs.Signal(workload, sig, nil)
}

// queuedInfo returns what sigqueue sends along with a signal.
func queuedInfo(sig unix.Signal, value uint64) *unix.Siginfo {
	const siQueue, valueOffset = -1, 24
	info := &unix.Siginfo{Signo: int32(sig), Code: siQueue}
	binary.NativeEndian.PutUint64((*[unsafe.Sizeof(*info)]byte)(unsafe.Pointer(info))[valueOffset:], value)
	return info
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
				_ = p.deliver(sig, always)
			}
		}
		return n, time.Duration(max(n, 0)) * signalRest
	})
}
