package shim

import (
	"context"
	"fmt"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/guard"
)

// Checkpoint dumps the container, and adds the init that a restore will need.
func (s *service) Checkpoint(ctx context.Context, r *taskapi.CheckpointTaskRequest) (*emptypb.Empty, error) {
	defer s.quiesce(r.ID)(false)
	response, err := s.TTRPCTaskService.Checkpoint(ctx, r)
	if c := s.containers.get(r.ID); err == nil && c != nil && c.init != nil {
		if err := c.init.Save(r.Path, c.snapshot().decision); err != nil {
			return nil, fmt.Errorf("reapshim: add the init to the checkpoint of %s: %w", r.ID, err)
		}
	}
	return response, err
}

// quiesce makes a container fit to be frozen and dumped: no helper traces it, and
// the init holds no descriptor that CRIU refuses. done lets the collector go on,
// which skips a frozen container by itself.
func (s *service) quiesce(id string) (done func(staysFrozen bool)) {
	resume := func() {}
	release := func() {}
	s.with("hold", id, func(c *container) {
		state := c.snapshot()
		if state.isWatched() {
			resume = state.watcher.Hold()
		}
		// A frozen init cannot act on an order, and Pause has already opened its streams.
		if state.hasInit() && state.phase != frozen && state.process.OpenStdio() {
			release = state.process.ReleaseStdio
		}
	})
	return func(staysFrozen bool) {
		_ = guard.Do("hold", func() {
			resume()
			if !staysFrozen {
				release()
			}
		})
	}
}

func (c *container) releaseStdio() {
	if state := c.snapshot(); state.hasInit() {
		state.process.ReleaseStdio()
	}
}
