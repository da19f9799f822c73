package shim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/process"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Create creates the container with our init if it can, and otherwise as the
// stock shim does. So every error but a bad annotation or checkpoint is runc's
// own, about the container's own spec.
func (s *service) Create(ctx context.Context, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	c := &container{id: r.ID, dir: r.Bundle, settings: settings.Default()}
	c.settings.Disabled = true // until the real settings are known
	var err error
	if fault := guard.Do("prepare", func() { err = c.prepare(r) }); fault != nil {
		c.state.decision, c.init, err = inject.Leave(inject.Failed, fault.Error()), nil, inject.Revert(c.dir)
	}
	if err != nil {
		return nil, errgrpc.ToGRPC(err)
	}

	var response *taskapi.CreateTaskResponse
	if c.init != nil && r.Checkpoint == "" {
		response, err = s.createWithInit(ctx, c, r)
	} else {
		response, err = s.create(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	_ = guard.Do("created", func() {
		c.found(int(response.Pid))
		c.announce(s.ctx)
	})
	s.containers.add(c)
	return response, nil
}

// create is upstream's Create, with the new process entered in the ledger.
func (s *service) create(ctx context.Context, r *taskapi.CreateTaskRequest) (response *taskapi.CreateTaskResponse, err error) {
	s.children.starting(func() int {
		response, err = s.TTRPCTaskService.Create(ctx, r)
		return int(response.GetPid())
	})
	return response, err
}

func (s *service) createWithInit(ctx context.Context, c *container, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	// Nobody may hear of a container that we are about to take back.
	settle := s.events.hold(r.ID)
	defer settle(0)

	response, err := s.create(ctx, r)
	// The runtime has its own copy by now. With the original back, "runc exec"
	// run by hand does not inherit the capabilities that we lent.
	revertErr := inject.Revert(c.dir)
	if err != nil {
		settle(0)
		if revertErr != nil || ctx.Err() != nil || !mayBeOurDoing(err) {
			return nil, err
		}
		// runc refuses to overwrite the half-written pid file of its last try.
		_ = os.Remove(filepath.Join(c.dir, "."+process.InitPidFile))
		return s.createWithoutInit(ctx, c, r, inject.Leave(inject.Failed, "the runtime refused the container with our init: "+err.Error()))
	}

	verdict := inject.Verdict{Decision: inject.Leave(inject.Failed, "internal error while examining the container")}
	_ = guard.Do("confirm", func() { verdict = c.init.Inspect(int(response.Pid), c.settings, c.state.decision) })
	// Upstream goes on reading the first attempt's input, so a command that may
	// run after all must not be given a second.
	if !verdict.Redo || revertErr != nil || verdict.MayRun && r.Stdin != "" {
		c.state.decision = verdict.Decision
		return response, nil
	}
	settle(response.Pid)
	defer holdOpen(r)()
	if err := s.takeBack(ctx, r.ID); err != nil {
		return nil, err
	}
	return s.createWithoutInit(ctx, c, r, verdict.Decision)
}

// mayBeOurDoing reports whether Create might have worked without the init, or
// without the room that its spec took.
func mayBeOurDoing(err error) bool {
	return strings.Contains(err.Error(), "OCI runtime create failed") || strings.Contains(err.Error(), unix.ENOSPC.Error())
}

func (s *service) createWithoutInit(ctx context.Context, c *container, r *taskapi.CreateTaskRequest, why inject.Decision) (*taskapi.CreateTaskResponse, error) {
	c.init, c.state.decision = nil, why
	response, err := s.create(ctx, r)
	if err != nil && strings.Contains(err.Error(), "failed to mount rootfs") {
		// A volatile overlay mounts only once. Do not let that hide the cause.
		return nil, fmt.Errorf("%s: %w", why.Detail, err)
	}
	return response, err
}

// takeBack removes a container that was created and never started. It goes on
// when the caller gives up, who would not know that there is anything to remove.
func (s *service) takeBack(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	// Delete alone would first wait ten seconds for the output to end.
	if _, err := s.TTRPCTaskService.Kill(ctx, &taskapi.KillRequest{ID: id, Signal: uint32(unix.SIGKILL)}); err == nil {
		_, _ = s.Wait(ctx, &taskapi.WaitRequest{ID: id})
	}
	_, err := s.TTRPCTaskService.Delete(ctx, &taskapi.DeleteRequest{ID: id})
	return err
}

// holdOpen keeps the client from seeing the end of its FIFOs between two
// attempts.
func holdOpen(r *taskapi.CreateTaskRequest) (release func()) {
	var held []*os.File
	for name, mode := range map[string]int{r.Stdin: os.O_RDONLY, r.Stdout: os.O_WRONLY, r.Stderr: os.O_WRONLY} {
		name = strings.TrimPrefix(name, "fifo://")
		if info, err := os.Stat(name); err != nil || info.Mode().Type() != os.ModeNamedPipe {
			continue
		}
		if fifo, err := os.OpenFile(name, mode|unix.O_NONBLOCK, 0); err == nil {
			held = append(held, fifo)
		}
	}
	return func() {
		for _, fifo := range held {
			_ = fifo.Close()
		}
	}
}
