package shim

import (
	"cmp"
	"context"
	"os"
	"slices"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// phase is where a container is in its life. Upstream alone grants or refuses a
// request, and the phase follows its answer. Only this file changes the phase.
type phase int

const (
	preparing phase = iota // it has no process yet; a restored one gets its first at Start
	created                // its first process waits for Start
	running
	frozen
	exited // its first process has ended
)

type transition struct {
	from []phase
	to   phase
}

var (
	onCreate = transition{[]phase{preparing}, created}
	onStart  = transition{[]phase{created}, running}
	onPause  = transition{[]phase{running}, frozen}
	onResume = transition{[]phase{frozen}, running}
	onExit   = transition{[]phase{preparing, created, running, frozen}, exited}
)

// move makes the transition, and reports whether it applied. Requests run side by
// side, so an answer can be out of date when we see it, like that of a Start
// which a Delete has overtaken.
func (s *containerState) move(t transition) bool {
	applies := slices.Contains(t.from, s.phase)
	if applies {
		s.phase = t.to
	}
	return applies
}

// hasInit reports whether our init is PID 1, or will be at the start.
func (s containerState) hasInit() bool {
	return s.decision.Injected && s.phase != preparing && s.phase != exited
}

// isWatched reports whether the watcher is at work.
func (s containerState) isWatched() bool { return s.watchBegan && s.phase != exited }

// register adds a container that upstream has created to the table.
func (s *service) register(c *container, pid int) {
	_ = guard.Do("created", func() {
		if pid != 0 {
			c.setFirstProcess(pid)
		}
		c.recordDecision(s.ctx)
	})
	if earlier := s.containers.get(c.id); earlier != nil {
		s.unregister(earlier) // its Delete has yet to return
	}
	s.containers.add(c)
}

// setFirstProcess reads /proc before it takes the lock, because that can hang.
func (c *container) setFirstProcess(pid int) {
	first, _ := procfs.Identify(pid) // this fails only if it has exited
	theirs, _ := os.Readlink(procfs.Path(pid, "ns/pid"))
	ours, err := os.Readlink("/proc/self/ns/pid")
	if !c.settings.Disabled {
		c.stats.Locate(pid)
	}
	var process *pid1.Process
	if c.snapshot().decision.Injected {
		found, _ := pid1.Find(pid, c.init.Path)
		process = cmp.Or(found, new(pid1.Process)) // the zero value is an init that has gone
	}
	c.update(func(state *containerState) {
		if !state.move(onCreate) {
			return
		}
		state.pid = pid
		state.startTime = first.StartTime
		state.process = process
		state.hostPID = err == nil && theirs == ours
		// A hostPID pod's containers join the sandbox's namespace by its path.
		if state.hostPID && state.decision.Reason == inject.SharedPID {
			state.decision = inject.OnHost()
		}
	})
}

// Start starts the container or an exec. Like every request here, it finds the
// container before it asks upstream. By the time upstream answers, the container
// may have been deleted and its id reused.
func (s *service) Start(ctx context.Context, r *taskapi.StartRequest) (response *taskapi.StartResponse, err error) {
	c := s.containers.get(r.ID)
	isFirst := c != nil && r.ExecID == ""
	isNew := !isFirst || c.snapshot().phase == preparing
	s.children.starting(func() int {
		response, err = s.TTRPCTaskService.Start(ctx, r)
		if !isNew {
			return 0 // it has been known as our child since Create
		}
		return int(response.GetPid())
	})
	if err != nil || !isFirst {
		return response, err
	}
	_ = guard.Do("started", func() {
		if isNew {
			c.setFirstProcess(int(response.Pid))
			c.releaseStdio() // it was checkpointed with them open
		}
		c.update(func(state *containerState) {
			if state.move(onStart) {
				s.followInit(c, state)
				s.startWatcher(c, state)
			}
		})
	})
	return response, nil
}

// Pause freezes the container. containerd's client pauses before a checkpoint,
// and a frozen init takes no orders, so the container is made ready for one now.
func (s *service) Pause(ctx context.Context, r *taskapi.PauseRequest) (*emptypb.Empty, error) {
	c := s.containers.get(r.ID)
	done := s.quiesce(r.ID)
	response, err := s.TTRPCTaskService.Pause(ctx, r)
	done(err == nil)
	if err == nil && c != nil {
		c.update(func(state *containerState) { state.move(onPause) })
	}
	return response, err
}

// Resume thaws the container.
func (s *service) Resume(ctx context.Context, r *taskapi.ResumeRequest) (*emptypb.Empty, error) {
	c := s.containers.get(r.ID)
	response, err := s.TTRPCTaskService.Resume(ctx, r)
	if err == nil && c != nil {
		c.update(func(state *containerState) { state.move(onResume) })
		_ = guard.Do("resumed", c.releaseStdio)
	}
	return response, err
}

// noteExit is told of each exit that upstream publishes, an exec's too. What
// Start began goes on until Delete, so that the last reports are read.
func (s *service) noteExit(id string, pid uint32) {
	if c := s.containers.get(id); c != nil {
		c.update(func(state *containerState) {
			if state.pid == int(pid) {
				state.move(onExit)
			}
		})
	}
}

// Delete deletes the container or an exec.
func (s *service) Delete(ctx context.Context, r *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	c := s.containers.get(r.ID)
	response, err := s.TTRPCTaskService.Delete(ctx, r)
	if err == nil && c != nil && r.ExecID == "" {
		s.unregister(c)
	}
	return response, err
}

// unregister ends what Start began, and forgets a container that upstream has deleted.
func (s *service) unregister(c *container) {
	c.unregistered.Do(func() {
		c.update(func(state *containerState) { state.move(onExit) }) // its event may still be on the way
		guard.Go("stats-close", c.stats.Close)                       // it waits for a read, which may hang
		_ = guard.Do("deleted", func() {
			for _, stop := range c.snapshot().stops {
				stop()
			}
			s.hub.Forget(c.id)
		})
		s.containers.remove(c.id)
	})
}
