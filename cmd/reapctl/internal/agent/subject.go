package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/exits"
	"github.com/reapshim/reapshim/shim/reaper"
)

// subject is a container or a unit that the agent watches. A unit gets a new
// watcher when it restarts, and the hub keeps its totals meanwhile.
type subject struct {
	reaper.Container
	// inForce is Settings again, for the watcher.
	inForce atomic.Pointer[settings.Settings]
	log     *slog.Logger
	hub     *exits.Hub
	bundle  node.Bundle   // as last listed; zero for a unit
	first   model.Process // the first process of the current watch
}

// newSubject takes the subject's id in the API, and its attributes in the log.
func (c *collector) newSubject(id string, attributes ...any) *subject {
	return &subject{Container: reaper.Container{ID: id}, log: c.log.With(attributes...), hub: c.hub}
}

// configure puts settings in force. A subject that is refused is still watched,
// for its metrics.
func (s *subject) configure(set settings.Settings, refusal *model.Skip) {
	s.ConfigError = ""
	if refusal != nil {
		set = settings.Default()
		set.Collect = settings.CollectOff
		// No annotation could keep away an operator who asks to collect.
		if refusal.Reason != node.AnnotationsUnknown {
			set.LeftAlone = string(refusal.Reason)
		}
		if refusal.Reason == node.BadNodeConfig {
			s.ConfigError = refusal.Detail
		}
		if s.Refusal == nil || s.Refusal.Reason != refusal.Reason {
			s.log.Warn("collecting nothing", "reason", refusal.Reason, "detail", refusal.Detail)
		}
	}
	s.inForce.Store(&set)
	if set != s.Settings && s.Watcher != nil {
		s.Watcher.Poke()
	}
	s.Settings = set
	s.Refusal = refusal
}

func (s *subject) start(ctx context.Context, timeout time.Duration, find func() (census.Container, error), exempt func(model.Parent) bool) {
	scope, err := node.Within(ctx, s.ID, timeout, find)
	if err == nil {
		s.first = model.Process{PID: scope.PID, StartTime: scope.StartTime}
		s.Watcher, err = node.Watch(watch.Config{Container: scope, Settings: s.settings, Frugal: true, Exempt: exempt, Collected: s.count, Log: s.write})
	}
	s.WatchError = ""
	if err != nil && !procfs.Gone(err) {
		s.WatchError = err.Error()
	}
}

// running reports whether the subject is watched, and is not known to have ended.
func (s *subject) running() bool {
	if s.Watcher == nil {
		return false
	}
	_, err := procfs.StatOf(s.first)
	return !procfs.Gone(err)
}

func (s *subject) settings() settings.Settings { return *s.inForce.Load() }

func (s *subject) stopIfEnded(ctx context.Context, timeout time.Duration) {
	if s.Watcher == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if _, err := s.Watcher.Glance(ctx); errors.Is(err, watch.ErrStopped) {
		s.stop()
	}
}

func (s *subject) stop() {
	if s.Watcher != nil {
		s.Watcher.Stop()
		s.Watcher = nil
	}
}

func (s *subject) count(e model.Exit) {
	e.ContainerID = s.ID
	s.hub.Add(e)
}

func (s *subject) write(message string, fields map[string]string) {
	var attrs []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		attrs = append(attrs, slog.String(key, fields[key]))
	}
	s.log.LogAttrs(context.Background(), slog.LevelInfo, message, attrs...)
}
