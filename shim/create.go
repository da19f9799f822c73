package shim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/process"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Create creates the container with our init if it can, and otherwise as the
// stock shim does. So every error but one about a checkpoint is runc's
// own, about the container's own spec.
func (s *service) Create(ctx context.Context, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	c := &container{id: r.ID, dir: r.Bundle, settings: settings.Default()}
	c.settings.Disabled = true // until the real settings are known
	var err error
	if fault := guard.Do("prepare", func() { err = c.prepare(r) }); fault != nil {
		c.state.decision = inject.Leave(inject.Failed, fault.Error())
		c.init = nil
		if err = inject.Revert(c.dir); err != nil {
			err = fmt.Errorf("reapshim: put back the spec of %s: %w", r.ID, err)
		}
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
	s.register(c, int(response.Pid))
	return response, nil
}

// create is upstream's Create, with the new process noted as our own child.
func (s *service) create(ctx context.Context, r *taskapi.CreateTaskRequest) (response *taskapi.CreateTaskResponse, err error) {
	s.children.starting(func() int {
		response, err = s.TTRPCTaskService.Create(ctx, r)
		return int(response.GetPid())
	})
	if err != nil {
		// runc would refuse to overwrite a half-written pid file at the next attempt.
		_ = os.Remove(filepath.Join(r.Bundle, "."+process.InitPidFile))
	}
	return response, err
}

func (s *service) createWithInit(ctx context.Context, c *container, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	// Hold back the events: containerd must see none from an attempt that we delete.
	settle := s.events.hold(r.ID)
	defer settle(0)

	response, err := s.create(ctx, r)
	// The runtime has its own copy by now. With the original back, "runc exec"
	// run by hand does not inherit the capabilities that we lent.
	revertErr := inject.Revert(c.dir)
	if err != nil {
		settle(0)
		if revertErr != nil || ctx.Err() != nil || !mayBeCausedByInit(err) {
			return nil, err
		}
		why := inject.Leave(inject.Failed, "the runtime refused the container with our init: "+err.Error())
		return s.createWithoutInit(ctx, c, r, why, func(again error) bool { return again.Error() == err.Error() })
	}

	verdict := inject.Verdict{Decision: inject.Leave(inject.Failed, "internal error while examining the container")}
	_ = guard.Do("confirm", func() { verdict = c.init.Inspect(int(response.Pid), c.settings, c.state.decision) })
	// A command that may run after all gets no second attempt if that would run
	// hooks again, or share the input that upstream still reads for the first.
	if !verdict.Redo || revertErr != nil || verdict.MayRun && (r.Stdin != "" || withHooks(c.dir) != nil) {
		c.state.decision = verdict.Decision
		return response, nil
	}
	settle(response.Pid)
	defer keepFIFOsOpen(r)()
	if err := s.deleteUnstarted(ctx, r.ID); err != nil {
		return nil, err
	}
	return s.createWithoutInit(ctx, c, r, verdict.Decision, verdict.ConfirmedBy)
}

// mayBeCausedByInit reports whether Create might have worked without the init,
// or with the disk space that the init and the second spec took.
func mayBeCausedByInit(err error) bool {
	return strings.Contains(err.Error(), "OCI runtime create failed") || strings.Contains(err.Error(), unix.ENOSPC.Error())
}

// createWithoutInit follows a first attempt whose hooks have all run, poststop
// too. They set up GPUs and networks, so they run again only if the container
// may yet work: not if a trial without them fails with an expected error.
func (s *service) createWithoutInit(ctx context.Context, c *container, r *taskapi.CreateTaskRequest, why inject.Decision, expected func(error) bool) (*taskapi.CreateTaskResponse, error) {
	c.init = nil
	c.state.decision = why
	if bundle := withHooks(c.dir); bundle != nil {
		trial := proto.CloneOf(r)
		trial.Stdin = "" // upstream would go on reading it
		defer keepFIFOsOpen(trial)()
		refusal, err := s.tryWithoutHooks(ctx, bundle, trial)
		if err != nil {
			return nil, err
		}
		if refusal != nil && expected(refusal) {
			return nil, refusal
		}
	}
	response, err := s.create(ctx, r)
	if err != nil && strings.Contains(err.Error(), "failed to mount rootfs") {
		// A volatile overlay mounts only once. Do not let that hide the cause.
		return nil, fmt.Errorf("%s: %w", why.Detail, err)
	}
	return response, err
}

// withHooks returns the bundle in dir if its spec has hooks, and otherwise nil.
func withHooks(dir string) *inject.Bundle {
	if bundle, err := inject.ReadBundle(dir); err == nil && bundle.HasHooks() {
		return bundle
	}
	return nil
}

// tryWithoutHooks returns the runtime's refusal of the spec without its hooks, if
// it gives one. It leaves no container and the spec as it was, or else sets err.
func (s *service) tryWithoutHooks(ctx context.Context, bundle *inject.Bundle, r *taskapi.CreateTaskRequest) (refusal, err error) {
	if bundle.RemoveHooks() != nil {
		return nil, nil // the disk is full, and the container may work all the same
	}
	settle := s.events.hold(r.ID)
	defer settle(0)
	response, refusal := s.create(ctx, r)
	if refusal == nil {
		settle(response.Pid)
		err = s.deleteUnstarted(ctx, r.ID)
	}
	if revertErr := inject.Revert(bundle.Dir); revertErr != nil {
		return nil, fmt.Errorf("reapshim: put the hooks back into the spec of %s: %w", r.ID, revertErr)
	}
	return refusal, err
}

// deleteUnstarted removes a container that was created and never started. It
// ignores the cancellation of ctx, because containerd does not know of this
// container and would never remove it.
func (s *service) deleteUnstarted(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	awaitOOMWatch := noteOOMWatches()
	// Delete alone would first wait ten seconds for the output to end.
	if _, err := s.TTRPCTaskService.Kill(ctx, &taskapi.KillRequest{ID: id, Signal: uint32(unix.SIGKILL)}); err == nil {
		_, _ = s.Wait(ctx, &taskapi.WaitRequest{ID: id})
	}
	if _, err := s.TTRPCTaskService.Delete(ctx, &taskapi.DeleteRequest{ID: id}); err != nil {
		return fmt.Errorf("reapshim: delete the first attempt at %s: %w", id, err)
	}
	awaitOOMWatch(ctx)
	return nil
}

// noteOOMWatches returns a function that waits until upstream has ended its watch
// for OOM kills in a deleted container. On cgroup v1 the kernel wakes that watch
// when the cgroup is removed, and if a second attempt has made the cgroup again
// by then, upstream reports an OOM kill. Only its eventfd shows that it has ended.
func noteOOMWatches() (awaitEnd func(context.Context)) {
	isGone := func(fd string) bool {
		target, _ := os.Readlink(fd)
		return target != "anon_inode:[eventfd]"
	}
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	eventfds := slices.DeleteFunc(descriptors, isGone)
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // there is no watch without a memory cgroup
		defer cancel()
		clock.Until(ctx, 5*time.Millisecond, func() bool {
			return cgroups.Mode() == cgroups.Unified || slices.ContainsFunc(eventfds, isGone)
		})
	}
}

// keepFIFOsOpen keeps the client from seeing the end of its FIFOs between two
// attempts.
func keepFIFOsOpen(r *taskapi.CreateTaskRequest) (release func()) {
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
