package shim

import (
	"context"
	"fmt"
	"path"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/exits"
	"github.com/reapshim/reapshim/shim/reaper"
)

// service is upstream's task service with our additions. An addition that a
// request can do without has its own guard, so that the request gets upstream's
// answer even when the addition panics.
type service struct {
	taskapi.TTRPCTaskService

	ctx        context.Context // ends with the shim
	id         string          // of the container or sandbox that the shim was started for
	containers table
	children   *childTracker
	events     *eventFilter
	hub        *exits.Hub
}

// RegisterTTRPC is called by upstream's main loop.
func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	taskapi.RegisterTTRPCTaskService(server, s)
	registerTaskV2(server, s)
	api.RegisterReaperService(server, s.reaperService())
	return nil
}

// UnaryServerInterceptor is called by upstream's main loop. It puts every request
// under a guard that has the method's name. A panic that no guard within has
// contained then fails that one request, where ttrpc would let it end the shim.
func (s *service) UnaryServerInterceptor() ttrpc.UnaryServerInterceptor {
	return func(ctx context.Context, decode ttrpc.Unmarshaler, info *ttrpc.UnaryServerInfo, method ttrpc.Method) (response any, err error) {
		err = reaper.Guarded(path.Base(info.FullMethod), func() (err error) {
			response, err = method(ctx, decode)
			return err
		})
		return response, err
	}
}

// with runs fn on a container of ours, if there is one, and contains its panic.
func (s *service) with(name, id string, fn func(*container)) {
	if c := s.containers.get(id); c != nil {
		_ = guard.Do(name, func() { fn(c) })
	}
}

// Exec adds a process to the container.
func (s *service) Exec(ctx context.Context, r *taskapi.ExecProcessRequest) (*emptypb.Empty, error) {
	if c := s.containers.get(r.ID); c != nil && c.init != nil && r.Spec != nil {
		// Failing is better than granting what the spec does not.
		process, err := c.init.ExecProcess(r.Spec.Value)
		if err != nil {
			return nil, fmt.Errorf("reapshim: prepare the exec %s in %s: %w", r.ExecID, r.ID, err)
		}
		r.Spec.Value = process
	}
	return s.TTRPCTaskService.Exec(ctx, r)
}

// Update changes the container's limits, which may leave it little room.
func (s *service) Update(ctx context.Context, r *taskapi.UpdateTaskRequest) (*emptypb.Empty, error) {
	done := func() {}
	s.with("updated", r.ID, func(c *container) {
		if state := c.snapshot(); state.isWatched() {
			done = state.watcher.Updating()
		}
	})
	defer done()
	return s.TTRPCTaskService.Update(ctx, r)
}
