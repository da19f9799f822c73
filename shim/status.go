package shim

import (
	"context"

	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/reaper"
)

// reaperService implements shim/api. It never calls upstream's service, whose
// locks a hung runc can hold, and holds none that a task request needs.
func (s *service) reaperService() reaper.Service {
	return reaper.Service{Hub: s.hub, Census: (*watch.Watcher).Report, Containers: func(context.Context) (list []reaper.Container) {
		for _, c := range s.containers.list() {
			list = append(list, c.describe())
		}
		return list
	}}
}

func (c *container) describe() reaper.Container {
	state := c.snapshot()
	set, configError := c.settingsNow()
	out := reaper.Container{ID: c.id, PID: state.pid, Init: state.decision, Settings: set, ConfigError: configError, WatchError: state.watchError}
	if state.isWatched() && !set.Disabled {
		out.Watcher = state.watcher
	}
	switch {
	case configError != "":
		out.CannotCollect = "the node's config is broken: " + configError
	case set.Disabled:
		out.CannotCollect = "the node's config disables reapshim for this container"
	case c.sandbox:
		out.CannotCollect = "a pod's sandbox reaps by itself"
	}
	return out
}
