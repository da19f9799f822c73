package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/exits"
	"github.com/reapshim/reapshim/shim/reaper"
)

// collector is --collect: it keeps a watcher on each container that no reapshim
// watches, and on each unit that the node names. It stores nothing, and a helper
// finishes by itself, so the agent may be killed at any moment.
type collector struct {
	machine node.Node
	log     *slog.Logger
	hub     *exits.Hub

	// published holds the subjects as of the last update.
	published atomic.Pointer[[]reaper.Container]

	// updating guards the rest.
	updating          *semaphore.Weighted
	stopped           bool
	rules             node.Rules
	finder            node.Finder
	files             string // the stamp of the node config
	containers, units map[subjectKey]*subject
	shimWatches       map[subjectKey]bool
}

// subjectKey has the pid because ctr can give a new container an old one's name.
type subjectKey struct {
	path string
	pid  int
}

func newCollector(ctx context.Context, machine node.Node, log *slog.Logger) *collector {
	c := &collector{machine: machine, log: log, hub: exits.New(ctx, nil), updating: semaphore.NewWeighted(1)}
	c.published.Store(&[]reaper.Container{})
	return c
}

// frugal answers the agent's own readings, each of which follows an update.
func (c *collector) frugal() reaper.Service {
	return reaper.Service{Hub: c.hub, Census: (*watch.Watcher).Glance, Containers: func(context.Context) []reaper.Container {
		return *c.published.Load()
	}}
}

// fresh answers an operator. It first looks for new containers and a changed
// config, so that no container is taken for one that nobody watches.
func (c *collector) fresh() reaper.Service {
	const patience = time.Second // reapctl waits for two
	return reaper.Service{Hub: c.hub, Census: (*watch.Watcher).Report, Containers: func(ctx context.Context) []reaper.Container {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_, _ = c.update(ctx) // the next reading reports an error
		return *c.published.Load()
	}}
}

// listing is what an update has found.
type listing struct {
	bundles  []node.Bundle
	units    int
	unitsErr error
}

// update brings the watchers in line with the node's containers, units and rules.
func (c *collector) update(ctx context.Context) (found listing, err error) {
	if err := c.updating.Acquire(ctx, 1); err != nil {
		return found, err
	}
	defer c.updating.Release(1)
	if c.stopped {
		return found, errors.New("the agent is stopping")
	}
	c.rules.Load(settings.DefaultPath, c.machine.Timeout)
	// A shim stands by if it cannot read the new config, so each is asked again.
	if files := settings.Stamp(); files != c.files {
		c.files = files
		c.shimWatches = nil
	}

	found.bundles, err = c.machine.List(ctx, &c.finder)
	c.updateContainers(ctx, slices.Concat(found.bundles, c.overlooked(found.bundles)))
	found.unitsErr = c.updateUnits(ctx)
	found.units = len(c.units)

	var published []reaper.Container
	for _, s := range slices.Concat(slices.Collect(maps.Values(c.containers)), slices.Collect(maps.Values(c.units))) {
		published = append(published, s.Container)
	}
	c.published.Store(&published)
	return found, err
}

// overlooked returns the watched containers that still run, but are not in a listing,
// as when it has failed. They keep their watchers, and a changed config must reach them.
func (c *collector) overlooked(listed []node.Bundle) (bundles []node.Bundle) {
	unlisted := maps.Clone(c.containers)
	for _, b := range listed {
		delete(unlisted, subjectKey{b.Dir, b.PID})
	}
	for _, s := range unlisted {
		if s.running() {
			bundles = append(bundles, s.bundle)
		}
	}
	return bundles
}

func (c *collector) updateContainers(ctx context.Context, bundles []node.Bundle) {
	bundles = c.withoutShims(ctx, bundles)
	present := map[subjectKey]bool{}
	for _, b := range bundles {
		present[subjectKey{b.Dir, b.PID}] = true
	}
	// First, because a new container may have the id of an old one.
	c.containers = c.keep(c.containers, present)

	var group sync.WaitGroup
	for _, b := range bundles {
		key := subjectKey{b.Dir, b.PID}
		s := c.containers[key]
		if s == nil {
			s = c.newSubject(b.Dir, "container", text.Clean(b.Label(), model.MaxSentence), "id", b.ID)
			s.PID = b.PID
			c.containers[key] = s
		}
		s.bundle = b
		s.configure(c.rules.Container(ctx, b))
		s.Origins = map[string]string{}
		for _, origin := range c.rules.Origins(ctx, b) {
			s.Origins[origin.Key] = text.Clean(origin.From, model.MaxSentence)
		}
		if s.Watcher == nil && b.PID != 0 && b.SandboxRuntime() == "" {
			group.Go(func() { s.start(ctx, c.machine.Timeout, b.Scope, nil) })
		}
	}
	group.Wait()
}

// withoutShims leaves out sandboxes, and the containers that a shim of ours watches.
// A shim that does not answer may well be at work. One that stands by is asked
// again, because it takes up its work once the node config lets it.
func (c *collector) withoutShims(ctx context.Context, bundles []node.Bundle) []node.Bundle {
	standsBy := make([]bool, len(bundles))
	watches := make([]bool, len(bundles))
	var group sync.WaitGroup
	for i, b := range bundles {
		key := subjectKey{b.Dir, b.PID}
		standsBy[i] = c.containers[key] != nil
		watches[i] = c.shimWatches[key]
		if b.Ours && !b.Sandbox && !watches[i] {
			group.Go(func() {
				if answer, known := c.machine.ShimStandsBy(ctx, b); known {
					standsBy[i] = answer
					watches[i] = !answer
				}
			})
		}
	}
	group.Wait()
	c.shimWatches = map[subjectKey]bool{}
	var rest []node.Bundle
	for i, b := range bundles {
		c.shimWatches[subjectKey{b.Dir, b.PID}] = watches[i]
		if !b.Sandbox && (!b.Ours || standsBy[i]) {
			rest = append(rest, b)
		}
	}
	return rest
}

func (c *collector) updateUnits(ctx context.Context) error {
	named, err := settings.LoadUnits(settings.UnitsPath)
	var units []node.Unit
	if len(named) > 0 {
		units = node.Units()
	}
	present := map[subjectKey]bool{}
	for _, u := range units {
		_, _, present[subjectKey{path: u.Cgroup}] = c.rules.Unit(named, u.Name)
	}
	c.units = c.keep(c.units, present)
	for _, u := range units {
		set, refusal, isNamed := c.rules.Unit(named, u.Name)
		if !isNamed {
			continue
		}
		key := subjectKey{path: u.Cgroup}
		s := c.units[key]
		if s == nil {
			name := text.Clean(u.Name, model.MaxSentence)
			s = c.newSubject(node.UnitNamespace+"/"+name, "unit", name)
			c.units[key] = s
		}
		s.configure(set, refusal)
		s.stopIfEnded(ctx, c.machine.Timeout) // a unit that restarts has a new first process
		if s.Watcher == nil {
			s.start(ctx, c.machine.Timeout, u.Scope, c.rules.Exempt)
		}
	}
	return err
}

// keep returns the subjects that are present, and stops the others.
func (c *collector) keep(subjects map[subjectKey]*subject, present map[subjectKey]bool) map[subjectKey]*subject {
	kept := map[subjectKey]*subject{}
	for key, s := range subjects {
		if present[key] {
			kept[key] = s
			continue
		}
		s.stop()
		c.hub.Forget(s.ID)
	}
	return kept
}

// stop ends every watch, and lets running helpers finish.
func (c *collector) stop() {
	_ = c.updating.Acquire(context.Background(), 1) // only the context can fail it
	defer c.updating.Release(1)
	c.stopped = true
	c.containers = c.keep(c.containers, nil)
	c.units = c.keep(c.units, nil)
	c.hub.Close()
}

// watchArrivals asks for a reading once a new container has had time to start. A
// fast leak would fill its limit before the next interval. It also asks for one
// when the node's files change, since that may be an order to stop.
func (c *collector) watchArrivals(ctx context.Context, arrivals chan<- struct{}) {
	const every = time.Second
	changes := node.Changes{Finder: &c.finder}
	arrived := false
	files := settings.Stamp()
	for tick := time.Tick(every); ctx.Err() == nil; <-tick {
		filesBefore := files
		files = settings.Stamp()
		if arrived || files != filesBefore {
			select {
			case arrivals <- struct{}{}:
			default:
			}
		}
		arrived = changes.Check(ctx)
	}
}
