package shim

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/containerd/log"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/internal/exits"
)

// found notes the container's first process, once it has one.
func (c *container) found(pid int) {
	if pid == 0 {
		return
	}
	first, _ := procfs.Identify(pid) // an error: it is gone already
	theirs, _ := os.Readlink(procfs.Path(pid, "ns/pid"))
	ours, err := os.Readlink("/proc/self/ns/pid")
	c.update(func(state *containerState) {
		state.pid, state.startTime, state.hostPID = pid, first.StartTime, err == nil && theirs == ours
		// A hostPID pod's containers join the sandbox's namespace by its path.
		if state.hostPID && state.decision.Reason == inject.SharedPID {
			state.decision = inject.OnHost()
		}
		if state.decision.Injected {
			state.process, _ = pid1.Find(pid, c.init.Path) // an error: it is gone already
		}
	})
}

// follow reads the init's two pipes for as long as it runs.
func (s *service) follow(c *container) {
	process := c.snapshot().process
	if process == nil {
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	drained := make(chan struct{})
	c.update(func(state *containerState) {
		state.started = time.Now()
		state.unfollow = func() {
			cancel()
			select {
			case <-drained:
			case <-time.After(time.Second):
			}
		}
	})
	warn := func(err error) {
		if err != nil && !procfs.Gone(err) && ctx.Err() == nil {
			c.log(s.ctx).WithError(err).Warn("reapshim: cannot follow the init")
		}
	}

	guard.Go("init-signals", func() {
		if process.AwaitWorkload(ctx) == nil {
			warn(process.FollowSignals(ctx, c.settings.Signals == settings.SignalsAll))
		}
	})
	guard.Go("init-reports", func() {
		defer close(drained)
		err := process.AwaitWorkload(ctx)
		if errors.Is(err, pid1.ErrReplaced) {
			c.update(func(state *containerState) {
				state.decision, state.process = inject.Leave(inject.CannotFork, "the init could not fork, so the workload took its place"), nil
			})
			c.announce(s.ctx)
			return
		}
		if err == nil {
			err = process.FollowReports(ctx, func(orphan pid1.Orphan) {
				if orphan.Unlisted > 0 {
					s.hub.AddUnlisted(c.id, exits.ByInit, orphan.Unlisted)
				}
				if orphan.PID != 0 {
					s.hub.Add(exits.Record{ContainerID: c.id, PID: orphan.PID, Name: orphan.Name, Status: orphan.WaitStatus, By: exits.ByInit})
				}
			})
		}
		warn(err)
	})
}

// watch starts the collector's watch over the container.
func (s *service) watch(c *container) {
	if c.sandbox || c.settings.Disabled {
		return
	}
	state := c.snapshot()
	watcher, err := watch.Start(watch.Config{
		PID: state.pid, StartTime: state.startTime, ID: c.id, CgroupsPath: c.cgroupsPath, Init: state.decision.Injected,
		Settings: c.settings,
		Spawn:    s.children.spawn,
		Collected: func(e watch.Exit) {
			s.hub.Add(exits.Record{
				ContainerID: c.id, PID: e.InnerPID, Name: e.Name, Status: e.Status, Time: e.Time,
				Parent: e.ParentName, By: exits.ByCollector,
			})
		},
		Log: func(message string, fields map[string]string) {
			all := make(log.Fields, len(fields))
			for key, value := range fields {
				all[key] = value
			}
			c.log(s.ctx).WithFields(all).Info("reapshim: " + message)
		},
	})
	c.update(func(state *containerState) {
		if state.watcher = watcher; err != nil {
			state.watchError = err.Error()
		}
	})
}

// release ends what follow and watch began.
func (s *service) release(c *container) {
	state := c.snapshot()
	if state.unfollow != nil {
		state.unfollow()
	}
	if state.watcher != nil {
		state.watcher.Stop()
	}
	s.hub.Forget(c.id)
}
