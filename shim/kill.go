package shim

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/runc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// headStart is the time that a new workload gets to install its handlers. Under
// the stock shim it has as long as "runc kill" takes to start, and we are faster:
// a stop straight after the start would be dropped, and wait out its grace period.
const headStart = 200 * time.Millisecond

// othersLimit is how long Kill waits for the signals to the other processes.
const othersLimit = 2 * time.Second

// senderSlots bounds the threads that processes stuck in exec can hold.
var senderSlots = make(chan struct{}, 16)

// Kill signals the workload itself where runc would signal our init, which may
// lack the right to pass a signal on and cannot pass on SIGSTOP. SIGKILL does go
// to the init: it ends the whole namespace.
func (s *service) Kill(ctx context.Context, r *taskapi.KillRequest) (*emptypb.Empty, error) {
	delivered := false
	if sig := unix.Signal(r.Signal); r.ExecID == "" && sig != unix.SIGKILL {
		s.with("kill", r.ID, func(c *container) {
			state := c.snapshot()
			time.Sleep(time.Until(state.started.Add(headStart)))
			process := state.process
			if process == nil || process.WorkloadPID() == 0 {
				return
			}
			// Left to runc, "all" would reach the workload twice.
			if r.All && s.runtimeSignalsAll(ctx, c.dir) && s.signalOthers(ctx, c.id, sig, state.pid, process.WorkloadPID()) {
				r.All = false
			}
			// SIGCONT goes through the init, in case that was stopped too.
			delivered = sig != unix.SIGCONT && process.Signal(sig, c.settings.Signals == settings.SignalsAll) == nil
		})
	}
	if delivered {
		return &emptypb.Empty{}, nil
	}
	return s.TTRPCTaskService.Kill(ctx, r)
}

// signalOthers signals every process of the container but those that are spared.
func (s *service) signalOthers(ctx context.Context, id string, sig unix.Signal, spared ...int) bool {
	list, err := s.Pids(ctx, &taskapi.PidsRequest{ID: id})
	if err != nil {
		return false
	}
	listed := uint64(census.Now() / (time.Second / procfs.TicksPerSecond))
	var senders sync.WaitGroup
	for _, p := range list.Processes {
		if pid := int(p.Pid); !slices.Contains(spared, pid) {
			senders.Add(1)
			guard.Go("kill-all", func() {
				defer senders.Done()
				senderSlots <- struct{}{}
				defer func() { <-senderSlots }()
				// A process that is younger than the list is a stranger.
				if process, err := procfs.Identify(pid); err == nil && process.StartTime <= listed {
					_ = procfs.Signal(process, sig, nil)
				}
			})
		}
	}
	// A process that is stuck in exec gets its signal when the exec ends.
	ctx, cancel := context.WithTimeout(ctx, othersLimit)
	defer cancel()
	awaitCall(ctx, senders.Wait)
	return true
}

// runtimeSignalsAll reports whether the runtime of a bundle honours "all".
func (s *service) runtimeSignalsAll(ctx context.Context, bundle string) bool {
	binary, _ := runc.ReadRuntime(bundle)
	var banner strings.Builder
	cmd := exec.Command(cmp.Or(binary, "runc"), "--version")
	cmd.Stdout = &banner
	wait, err := s.children.spawn(cmd)
	if err != nil {
		return true
	}
	return awaitCall(ctx, func() { _ = wait() }) && !ignoresAll(banner.String())
}

// awaitCall reports whether call returned before ctx ended. If not, it goes on.
func awaitCall(ctx context.Context, call func()) bool {
	done := make(chan error, 1)
	go func() { done <- guard.Do("kill-wait", call) }()
	select {
	case panicked := <-done:
		return panicked == nil
	case <-ctx.Done():
		return false
	}
}

// ignoresAll recognises runc 1.2 and later, which signal PID 1 alone.
func ignoresAll(banner string) bool {
	_, version, _ := strings.Cut(banner, "runc version ")
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 1 || major == 1 && minor >= 2)
}
