package shim

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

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
			process := state.process
			if !state.hasInit() || !process.HasWorkload(ctx, state.started) {
				return
			}
			// Left to runc, "all" would reach the workload twice.
			if r.All && s.runtimeSignalsAll(ctx, c.dir) && s.signalOthers(ctx, c.id, sig, state.pid, process.WorkloadPID()) {
				r.All = false
			}
			// SIGCONT goes through the init, in case that was stopped too.
			if sig == unix.SIGCONT {
				process.CancelStop()
				return
			}
			err := process.SignalSince(state.started, sig, c.settings.Signals == settings.SignalsAll)
			// A workload that has ended in the meantime was there when we were asked.
			delivered = err == nil || procfs.Gone(err) || errors.Is(err, pid1.ErrNoWorkload)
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
				// If the process started after the list was made, the pid was reused.
				if process, err := procfs.Identify(pid); err == nil && process.StartTime <= listed {
					_ = procfs.Signal(process, sig, nil)
				}
			})
		}
	}
	// A process that is stuck in exec gets its signal when the exec ends.
	ctx, cancel := context.WithTimeout(ctx, othersLimit)
	defer cancel()
	_, _ = guard.Await(ctx, "kill-wait", id, func() (bool, error) {
		senders.Wait()
		return true, nil
	})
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
	honours, _ := guard.Await(ctx, "kill-wait", bundle, func() (bool, error) {
		_ = wait()
		return !ignoresAll(banner.String()), nil
	})
	return honours
}

// ignoresAll recognises runc 1.2 and later, which signal PID 1 alone.
func ignoresAll(banner string) bool {
	_, version, _ := strings.Cut(banner, "runc version ")
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 1 || major == 1 && minor >= 2)
}
