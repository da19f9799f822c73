package shim

import (
	"context"
	"path"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/shim/internal/exits"
)

// service is upstream's task service with our additions. An addition that a
// request can do without has its own guard, so that the request gets upstream's
// answer even when the addition panics.
type service struct {
	taskapi.TTRPCTaskService

	ctx        context.Context // ends with the shim
	id         string          // of the container or sandbox that the shim was started for
	containers table
	children   *ledger
	events     *eventGate
	hub        *exits.Hub
}

// RegisterTTRPC is called by upstream's main loop.
func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	taskapi.RegisterTTRPCTaskService(server, s)
	registerTaskV2(server, s)
	registerStatus(server, s)
	return nil
}

// UnaryServerInterceptor is called by upstream's main loop. It puts every request
// under a guard that has the method's name. A panic that no guard within has
// contained then fails that one request, where ttrpc would let it end the shim.
func (s *service) UnaryServerInterceptor() ttrpc.UnaryServerInterceptor {
	return func(ctx context.Context, decode ttrpc.Unmarshaler, info *ttrpc.UnaryServerInfo, method ttrpc.Method) (response any, err error) {
		err = guarded(path.Base(info.FullMethod), func() (err error) {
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

// Start starts the container or an exec. Like Delete, it finds the container
// before it asks upstream: by the answer, the id may be another container's.
func (s *service) Start(ctx context.Context, r *taskapi.StartRequest) (response *taskapi.StartResponse, err error) {
	c, known := s.containers.get(r.ID), 0
	if c != nil && r.ExecID == "" {
		known = c.snapshot().pid
	}
	s.children.starting(func() int {
		if response, err = s.TTRPCTaskService.Start(ctx, r); known != 0 {
			return 0 // in the ledger since Create
		}
		return int(response.GetPid())
	})
	if err == nil && c != nil && r.ExecID == "" {
		_ = guard.Do("started", func() {
			c.changing.Lock()
			defer c.changing.Unlock()
			if c.deleted {
				return
			}
			if known == 0 {
				c.found(int(response.Pid))
				c.releaseStdio() // it was checkpointed with them open
			}
			s.follow(c)
			s.watch(c)
		})
	}
	return response, err
}

// Delete deletes the container or an exec.
func (s *service) Delete(ctx context.Context, r *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	c := s.containers.get(r.ID)
	response, err := s.TTRPCTaskService.Delete(ctx, r)
	if err == nil && c != nil && r.ExecID == "" {
		s.retire(c)
	}
	return response, err
}

// retire forgets a container that upstream has deleted.
func (s *service) retire(c *container) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if !c.deleted {
		c.deleted = true
		_ = guard.Do("deleted", func() { s.release(c) })
		s.containers.remove(c.id)
	}
}

// Exec adds a process to the container.
func (s *service) Exec(ctx context.Context, r *taskapi.ExecProcessRequest) (*emptypb.Empty, error) {
	if c := s.containers.get(r.ID); c != nil && c.init != nil && r.Spec != nil {
		// Failing is better than granting what the spec does not.
		process, err := c.init.ExecProcess(r.Spec.Value)
		if err != nil {
			return nil, err
		}
		r.Spec.Value = process
	}
	return s.TTRPCTaskService.Exec(ctx, r)
}

// Update changes the container's limits, which may leave it little room.
func (s *service) Update(ctx context.Context, r *taskapi.UpdateTaskRequest) (*emptypb.Empty, error) {
	defer s.with("updated", r.ID, func(c *container) {
		if watcher := c.snapshot().watcher; watcher != nil {
			watcher.Poke()
		}
	})
	return s.TTRPCTaskService.Update(ctx, r)
}
