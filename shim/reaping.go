package shim

import (
	"context"
	"errors"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
)

// followInit reads the init's two pipes for as long as it runs.
func (s *service) followInit(c *container, state *containerState) {
	if !state.hasInit() {
		return
	}
	process := state.process
	state.started = time.Now()
	ctx, cancel := context.WithCancel(s.ctx)
	drained := make(chan struct{})
	state.stops = append(state.stops, func() {
		cancel()
		select {
		case <-drained:
		case <-time.After(time.Second):
		}
	})
	warn := func(err error) {
		if err != nil && !procfs.Gone(err) && ctx.Err() == nil {
			c.logWarning(s.ctx, "cannot follow the init", logFields{"error": err})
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
				state.decision = inject.Leave(inject.CannotFork, "the init could not fork, so the workload took its place")
			})
			c.recordDecision(s.ctx)
			return
		}
		if err == nil {
			err = process.FollowReports(ctx, func(orphan pid1.Orphan) {
				if orphan.Unlisted > 0 {
					s.hub.AddUnlisted(c.id, model.ByInit, orphan.Unlisted)
				}
				if orphan.PID != 0 {
					status, signal := model.Decode(orphan.WaitStatus)
					s.hub.Add(model.Exit{ContainerID: c.id, InnerPID: orphan.PID, Name: orphan.Name, Status: status, Signal: signal, By: model.ByInit})
				}
			})
		}
		warn(err)
	})
}

// startWatcher has the container's zombies counted and collected. While the node
// config disables that, the watcher only waits for it to change.
func (s *service) startWatcher(c *container, state *containerState) {
	if c.sandbox || !c.specRead {
		return
	}
	watcher, err := watch.Start(watch.Config{
		Container: census.Container{PID: state.pid, StartTime: state.startTime, ID: c.id, CgroupsPath: c.cgroupsPath, Init: state.decision.Injected},
		Settings: func() settings.Settings {
			now, _ := c.settingsNow()
			return now
		},
		Spawn:     s.children.spawn,
		Collected: s.hub.Add,
		Log: func(message string, fields map[string]string) {
			all := make(logFields, len(fields))
			for key, value := range fields {
				all[key] = value
			}
			c.logInfo(s.ctx, message, all)
		},
	})
	if err != nil {
		state.watchError = err.Error()
		return
	}
	state.watcher = watcher
	state.watchBegan = true
	state.stops = append(state.stops, watcher.Stop)
}
