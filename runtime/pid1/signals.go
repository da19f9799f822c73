package pid1

import (
	"context"
	"encoding/binary"
	"errors"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// Together these bound the signals that a container can make us look at to
	// about a thousand a second.
	signalBatch = 64
	signalPause = time.Millisecond

	// Under the stock shim a new workload has as long to install its handlers as
	// "runc kill" takes to start, which is about runcDelay. A signal that would be
	// dropped is held for longer, or a stop would wait out its grace period.
	runcDelay = 20 * time.Millisecond
	headStart = 200 * time.Millisecond

	// callerLimit is how long Signal keeps its caller waiting.
	callerLimit = 2 * time.Second
)

// request is one signal for the workload.
type request struct {
	sig     unix.Signal
	info    *unix.Siginfo // nil unless it came from sigqueue
	always  bool
	started time.Time // of the container, or zero for no head start
}

// Signal sends sig to the workload with the host's rights, which reach a
// workload that changed its user. Unless always is set, it drops a signal that
// the kernel would have dropped had the workload been PID 1.
//
// The kernel lets nobody identify a process that is stuck in exec, for example on
// a FUSE mount. Signal then returns, and sends sig when the exec ends,
// which is the first moment at which the workload could act on it.
func (p *Process) Signal(sig unix.Signal, always bool) error {
	return p.SignalSince(time.Time{}, sig, always)
}

// SignalSince is Signal for a container that may only just have started. It
// gives the workload a moment to install a handler.
func (p *Process) SignalSince(started time.Time, sig unix.Signal, always bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), callerLimit)
	defer cancel()
	_, err := guard.Await(ctx, "signal", strconv.Itoa(p.id.PID), func() (struct{}, error) {
		return struct{}{}, p.deliver(request{sig: sig, always: always, started: started})
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

// CancelStop does what SIGCONT does to a SIGSTOP that has yet to arrive.
func (p *Process) CancelStop() { p.continues.Add(1) }

func (p *Process) deliver(r request) error {
	continues := p.continues.Load()
	time.Sleep(time.Until(r.started.Add(runcDelay)))
	workload, err := p.identifyWorkload()
	if err != nil {
		return err
	}
	reaches := true // if the check below panics, send the signal
	if !r.always {
		ctx, cancel := context.WithDeadline(context.Background(), r.started.Add(headStart))
		defer cancel()
		_ = guard.Do("signal-set", func() {
			takes := func() bool { return reachesPID1(workload.PID, r.sig) }
			// Check once more after the deadline: we may have slept through most of it.
			reaches = ctx.Err() == nil && clock.Until(ctx, sampleEvery, takes) || takes()
		})
	}
	if !reaches || r.sig == unix.SIGSTOP && p.continues.Load() != continues {
		return nil
	}
	return procfs.Signal(workload, r.sig, r.info)
}

// queuedInfo returns what sigqueue sends along with a signal.
func queuedInfo(sig unix.Signal, value uint64) *unix.Siginfo {
	const (
		siQueue     = -1 // SI_QUEUE
		valueOffset = 24 // of si_value in siginfo_t
	)
	info := &unix.Siginfo{Signo: int32(sig), Code: siQueue}
	binary.NativeEndian.PutUint64((*[unsafe.Sizeof(*info)]byte)(unsafe.Pointer(info))[valueOffset:], value)
	return info
}

// HasWorkload reports whether there is a workload to signal. In a container that
// has only just started, it waits for the init to fork.
func (p *Process) HasWorkload(ctx context.Context, started time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, started.Add(headStart))
	defer cancel()
	return p.AwaitWorkload(ctx) == nil || p.WorkloadPID() != 0
}

// WorkloadPID returns the workload's host pid, or 0.
func (p *Process) WorkloadPID() int {
	pid, _ := p.workload()
	return pid
}

// FollowSignals delivers the signals that the init leaves to us, until it exits
// or ctx ends. Call it after AwaitWorkload.
func (p *Process) FollowSignals(ctx context.Context, always bool) error {
	var decoder signalDecoder
	return p.follow(ctx, wire.SignalsFD, func(fd int) (int, time.Duration) {
		guard.Failpoint("init-signal")
		var data [signalBatch]byte
		n, _ := unix.Read(fd, data[:])
		for _, b := range data[:max(n, 0)] {
			if b == wire.OrderDone {
				select {
				case p.orderDone <- struct{}{}:
				default:
				}
			}
			if sig, info := decoder.next(b); sig != 0 && ctx.Err() == nil {
				_ = p.deliver(request{sig: sig, info: info, always: always})
			}
		}
		return n, time.Duration(max(n, 0)) * signalPause
	})
}

// signalDecoder reads the pipe of signals, into which the workload can write too.
type signalDecoder struct {
	value  uint64
	digits int
}

// next takes one byte, and returns the signal that it completes, or 0.
func (d *signalDecoder) next(b byte) (sig unix.Signal, info *unix.Siginfo) {
	if b&0xf0 == wire.ValueDigit {
		d.value = d.value<<4 | uint64(b&0x0f)
		d.digits = min(d.digits+1, wire.ValueDigits)
		return 0, nil
	}
	sig = unix.Signal(b)
	if d.digits == wire.ValueDigits {
		info = queuedInfo(sig, d.value)
	}
	*d = signalDecoder{}
	// From inside its namespace SIGKILL and SIGSTOP do not reach a PID 1.
	if sig < 1 || sig > maxSignal || sig == unix.SIGKILL || sig == unix.SIGSTOP {
		return 0, nil
	}
	return sig, info
}
