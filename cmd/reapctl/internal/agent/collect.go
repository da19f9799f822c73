package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/hostproc"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/rescue"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/runtime/watch"
)

// unitNamespace stands where a container has containerd's namespace.
const unitNamespace = "systemd"

// collector is --collect: it keeps a watcher on each container that no reapshim
// watches, and on each unit that the node names. It stores nothing, and a helper
// finishes by itself, so the agent may be killed at any moment.
type collector struct {
	timeout time.Duration
	log     *slog.Logger
	rules   rescue.Rules

	containers, units map[subjectKey]*subject
}

// subjectKey has the pid because ctr can give a new container an old one's name.
type subjectKey struct {
	path string
	pid  int
}

// subject is a container or a unit. Its totals outlast its watchers, of which it
// gets a new one whenever its settings change.
type subject struct {
	log      *slog.Logger
	watcher  *watch.Watcher // nil while it has no process
	settings settings.Settings
	refusal  *rescue.Refusal

	mu     sync.Mutex
	totals model.Totals
	last   *inventory.Exit
}

// read is inventory.Read. It also brings the watchers in line with bundles and
// with the rules, and takes the census of a watched container from its watcher.
func (c *collector) read(ctx context.Context, bundles []bundle.Bundle, read func([]bundle.Bundle) []inventory.Container) []inventory.Container {
	var containers []inventory.Container
	var others []bundle.Bundle
	for _, b := range bundles {
		if s := c.containers[subjectKey{b.Dir, b.PID}]; s != nil && s.watcher != nil && !b.Ours {
			containers = append(containers, inventory.New(b))
		} else {
			others = append(others, b)
		}
	}
	containers = append(containers, read(others)...)

	kept := map[subjectKey]*subject{}
	var group sync.WaitGroup
	for i := range containers {
		container := &containers[i]
		b := container.Bundle
		key := subjectKey{b.Dir, b.PID}
		s := c.containers[key]
		if s == nil {
			// A shim of ours that does not answer may well be at work.
			if b.Sandbox || b.Ours && !container.ShimStandsBy() {
				continue
			}
			s = &subject{log: c.log.With("container", text.Clean(b.Label(), model.MaxSentence), "id", b.ID)}
		}
		kept[key] = s
		set, refusal := c.rules.Container(ctx, b)
		s.configure(set, refusal)
		if s.watcher == nil && (container.State == inventory.Stopped || b.PID == 0 || b.SandboxRuntime() != "") {
			s.describe(container)
			continue
		}
		group.Go(func() { c.follow(ctx, s, container, b.Scope, nil) })
	}
	group.Wait()
	c.containers = replace(c.containers, kept)
	return containers
}

// readUnits is read for the host's units, which it returns as containers.
func (c *collector) readUnits(ctx context.Context) (containers []inventory.Container, err error) {
	named, err := settings.LoadUnits(settings.UnitsPath)
	var units []hostproc.Unit
	if len(named) > 0 {
		units = hostproc.Units()
	}
	kept := map[subjectKey]*subject{}
	for _, u := range units {
		set, refusal, ok := c.rules.Unit(named, u.Name)
		if !ok {
			continue
		}
		key := subjectKey{path: u.Cgroup}
		s := c.units[key]
		if s == nil {
			s = &subject{log: c.log.With("unit", text.Clean(u.Name, model.MaxSentence))}
		}
		kept[key] = s
		s.configure(set, refusal)
		container := inventory.New(bundle.Bundle{ID: u.Name, Namespace: unitNamespace, Dir: u.Cgroup})
		container.Shim = "none"
		c.follow(ctx, s, &container, u.Scope, c.rules.Exempt)
		containers = append(containers, container)
	}
	c.units = replace(c.units, kept)
	return containers, err
}

// replace stops the watchers of old that are not kept.
func replace(old, kept map[subjectKey]*subject) map[subjectKey]*subject {
	for key, s := range old {
		if kept[key] == nil {
			s.stop()
		}
	}
	return kept
}

// stop ends every watch, and lets running helpers finish.
func (c *collector) stop() {
	c.containers, c.units = replace(c.containers, nil), replace(c.units, nil)
}

// follow starts the subject's watcher if it has none, and fills in container.
func (c *collector) follow(ctx context.Context, s *subject, container *inventory.Container, find func() (census.Container, error), exempt func(model.Parent) bool) {
	defer s.describe(container)
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var err error
	if s.watcher == nil {
		var scope census.Container
		if scope, err = inventory.Within(ctx, container.Bundle.Dir, c.timeout, find); err == nil {
			s.watcher, err = rescue.Watch(scope, watch.Config{Settings: s.settings, Frugal: true, Exempt: exempt, Collected: s.count, Log: s.write})
		}
	}
	var report watch.Report
	if err == nil {
		report, err = s.watcher.Glance(ctx)
	}
	switch {
	case err == nil:
		container.State, container.Census = inventory.Running, report.Summary()
	case errors.Is(err, watch.ErrStopped), procfs.Gone(err):
		// A unit may have other processes, which the next reading finds.
		s.stop()
		container.State, container.Census = inventory.Stopped, nil
	default:
		container.Error = inventory.Overdue(err, c.timeout).Error()
	}
}

// configure stops a watcher whose settings are no longer those in force. A
// subject that is refused is still watched, for its metrics.
func (s *subject) configure(set settings.Settings, refusal *rescue.Refusal) {
	if refusal != nil {
		set = settings.Default()
		set.Collect, set.LeftAlone = settings.CollectOff, string(refusal.Reason)
		if s.refusal == nil || s.refusal.Reason != refusal.Reason {
			s.log.Warn("collecting nothing", "reason", refusal.Reason, "detail", refusal.Detail)
		}
	}
	if set != s.settings {
		s.stop()
	}
	s.settings, s.refusal = set, refusal
}

func (s *subject) stop() {
	if s.watcher != nil {
		s.watcher.Stop()
		s.watcher = nil
	}
}

func (s *subject) count(e model.Exit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.totals.Add(e)
	s.last = &inventory.Exit{
		Time: e.Time.UTC(), By: string(e.By), PID: e.InnerPID, Evidence: e.Evidence,
		Name: text.Clean(e.Name, model.MaxName), Parent: text.Clean(e.ParentName, model.MaxName),
	}
	s.last.Status, s.last.Signal = model.Decode(e.Status)
}

func (s *subject) write(message string, fields map[string]string) {
	var attrs []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		attrs = append(attrs, slog.String(key, fields[key]))
	}
	s.log.LogAttrs(context.Background(), slog.LevelInfo, message, attrs...)
}

// describe fills in what our shim would have told of the container.
func (s *subject) describe(c *inventory.Container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	totals := s.totals
	totals.CollectedOn = maps.Clone(totals.CollectedOn)
	if c.Totals != nil {
		totals.ReapedByShim = c.Totals.ReapedByShim
	}
	c.Agent, c.Refusal, c.Totals, c.LastCollected = true, s.refusal, &totals, s.last
	if s.refusal == nil {
		c.Settings = inventory.SettingsOf(s.settings)
	} else if s.refusal.Reason == rescue.BadNodeConfig {
		c.ConfigError = s.refusal.Detail
	}
}
