package shim

import (
	"context"
	"fmt"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/guard"
)

// Pause freezes the container. containerd's client pauses before a checkpoint,
// and a frozen init takes no orders, so the container is made ready for one now.
func (s *service) Pause(ctx context.Context, r *taskapi.PauseRequest) (*emptypb.Empty, error) {
	done := s.quiesce(r.ID)
	response, err := s.TTRPCTaskService.Pause(ctx, r)
	done(err == nil)
	return response, err
}

// Resume thaws the container.
func (s *service) Resume(ctx context.Context, r *taskapi.ResumeRequest) (*emptypb.Empty, error) {
	response, err := s.TTRPCTaskService.Resume(ctx, r)
	if err == nil {
		s.with("resumed", r.ID, (*container).releaseStdio)
	}
	return response, err
}

// Checkpoint dumps the container, and adds the init that a restore will need.
func (s *service) Checkpoint(ctx context.Context, r *taskapi.CheckpointTaskRequest) (*emptypb.Empty, error) {
	defer s.quiesce(r.ID)(false)
	response, err := s.TTRPCTaskService.Checkpoint(ctx, r)
	if c := s.containers.get(r.ID); err == nil && c != nil && c.init != nil {
		if err := c.init.Save(r.Path, c.snapshot().decision); err != nil {
			return nil, fmt.Errorf("reapshim: add the init to the checkpoint: %w", err)
		}
	}
	return response, err
}

// quiesce makes a container fit to be frozen and dumped: no helper traces it, and
// the init holds no descriptor that CRIU refuses. done lets the collector go on,
// which skips a frozen container by itself.
func (s *service) quiesce(id string) (done func(frozen bool)) {
	resume, release := func() {}, func() {}
	s.with("hold", id, func(c *container) {
		state := c.snapshot()
		if state.watcher != nil {
			resume = state.watcher.Hold()
		}
		if state.process != nil && state.process.OpenStdio() {
			release = state.process.ReleaseStdio
		}
	})
	return func(frozen bool) {
		_ = guard.Do("hold", func() {
			if resume(); !frozen {
				release()
			}
		})
	}
}

func (c *container) releaseStdio() {
	if process := c.snapshot().process; process != nil {
		process.ReleaseStdio()
	}
}
