package agent

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/runtime/settings"
)

// sandboxRest is how long a stock shim's sandbox without zombies goes unread. It
// reaps by itself, and half of a node's containers are such.
const sandboxRest = 10 * time.Minute

// reader reads the node again and again.
type reader struct {
	tasks         atomic.Pointer[string] // the directory of the bundles, as last found
	bundles       bundle.Cache
	idleSandboxes map[string]inventory.Container // by bundle
	sandboxesRead time.Time
	problems      map[string]string // the last error under each message
}

// read returns the node's containers, and with --collect the named units.
func (a *agent) read(ctx context.Context) (containers, units []inventory.Container, err error) {
	var tasks string
	var bundles []bundle.Bundle
	d, err := daemon.Find(a.address)
	if err == nil {
		tasks, err = d.Tasks()
	}
	if err == nil {
		a.reader.tasks.Store(&tasks)
		bundles, err = a.reader.bundles.List(tasks, a.namespace)
	}
	read := func(bundles []bundle.Bundle) []inventory.Container { return a.reader.read(ctx, bundles, a.timeout) }
	if c := a.collector; c == nil {
		containers = read(bundles)
	} else {
		c.rules.Load(settings.DefaultPath, d.Address, a.timeout)
		containers = c.read(ctx, bundles, read)
		var unitsErr error
		units, unitsErr = c.readUnits(ctx)
		a.metrics.unitsError.Set(float64(oneIf(unitsErr != nil)))
		a.complain("collecting from no unit", unitsErr)
	}
	// A machine may have units and no containerd.
	if errors.Is(err, daemon.ErrNotFound) && len(units) > 0 {
		err = nil
	}
	a.complain("cannot list the node's containers", err)
	return containers, units, err
}

func (r *reader) read(ctx context.Context, bundles []bundle.Bundle, timeout time.Duration) []inventory.Container {
	if time.Since(r.sandboxesRead) > sandboxRest {
		r.idleSandboxes, r.sandboxesRead = map[string]inventory.Container{}, time.Now()
	}
	var rested []inventory.Container
	containers := inventory.Read(ctx, slices.DeleteFunc(bundles, func(b bundle.Bundle) bool {
		c, idle := r.idleSandboxes[b.Dir]
		if idle {
			rested = append(rested, c)
		}
		return idle
	}), timeout)
	for _, c := range containers {
		if c.Sandbox && !c.Bundle.Ours && c.Census != nil && c.Zombies == 0 {
			r.idleSandboxes[c.Bundle.Dir] = c
		}
	}
	return append(containers, rested...)
}

// watchArrivals asks for a reading once a new container has had time to start. A
// fast leak would fill its limit before the next interval.
func (a *agent) watchArrivals(ctx context.Context, arrivals chan<- struct{}) {
	const every = time.Second
	var known []string
	arrived := false
	for tick := time.Tick(every); ctx.Err() == nil; <-tick {
		if arrived {
			select {
			case arrivals <- struct{}{}:
			default:
			}
		}
		tasks := a.reader.tasks.Load()
		if tasks == nil {
			continue
		}
		dirs, _ := bundle.Dirs(*tasks, a.namespace) // a reading reports the error
		slices.Sort(dirs)
		arrived = slices.ContainsFunc(dirs, func(dir string) bool {
			_, found := slices.BinarySearch(known, dir)
			return !found
		})
		known = dirs
	}
}

// complain logs an error unless it is the same as last time.
func (a *agent) complain(message string, err error) {
	if err == nil {
		delete(a.reader.problems, message)
	} else if a.reader.problems[message] != err.Error() {
		a.reader.problems[message] = err.Error()
		a.log.Error(message, "error", err)
	}
}
