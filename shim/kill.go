package shim

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/runc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/settings"
)

// headStart is the time that a new workload gets to install its handlers. Under
// the stock shim it has as long as "runc kill" takes to start, and we are faster:
// a stop straight after the start would be dropped, and wait out its grace period.
const headStart = 200 * time.Millisecond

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
			if r.All && s.runtimeSignalsAll(ctx, c) && s.signalOthers(ctx, c, process, sig) {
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

// signalOthers signals every process but the init and the workload.
func (s *service) signalOthers(ctx context.Context, c *container, process *pid1.Process, sig unix.Signal) bool {
	first, err := s.Pids(ctx, &taskapi.PidsRequest{ID: c.id})
	if err != nil {
		return false
	}
	initPID, workloadPID := c.snapshot().pid, process.WorkloadPID()
	handles := map[uint32]*os.Process{}
	for _, p := range first.Processes {
		if pid := int(p.Pid); pid != initPID && pid != workloadPID {
			if handle, err := os.FindProcess(pid); err == nil {
				handles[p.Pid] = handle
				defer handle.Release() //nolint:errcheck // it only closes a pidfd
			}
		}
	}
	// A pid that is listed before and after we took its pidfd is not a stranger's.
	second, err := s.Pids(ctx, &taskapi.PidsRequest{ID: c.id})
	for _, p := range second.GetProcesses() {
		if handle := handles[p.Pid]; handle != nil {
			_ = handle.Signal(sig)
		}
	}
	return err == nil
}

// runtimeSignalsAll reports whether the runtime honours "all".
func (s *service) runtimeSignalsAll(ctx context.Context, c *container) bool {
	binary, _ := runc.ReadRuntime(c.dir)
	var banner strings.Builder
	cmd := exec.CommandContext(ctx, cmp.Or(binary, "runc"), "--version")
	cmd.Stdout = &banner
	if wait, err := s.children.spawn(cmd); err == nil {
		_ = wait()
	}
	return !ignoresAll(banner.String())
}

// ignoresAll recognises runc 1.2 and later, which signal PID 1 alone.
func ignoresAll(banner string) bool {
	_, version, _ := strings.Cut(banner, "runc version ")
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 1 || major == 1 && minor >= 2)
}
