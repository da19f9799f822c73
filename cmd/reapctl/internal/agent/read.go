package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// sandboxRest is how long a stock shim's sandbox without zombies goes unread. It
// reaps by itself, and half of a node's containers are such.
const sandboxRest = 10 * time.Minute

// reader reads the node again and again.
type reader struct {
	bundles       node.BundleCache
	idleSandboxes map[string]record.Target // by bundle
	sandboxesRead time.Time
	problems      map[string]string // the last error under each message
}

// read returns the node's containers, and with --collect the named units.
func (a *agent) read(ctx context.Context) (containers, units []record.Target, err error) {
	machine := a.machine
	var bundles []node.Bundle
	if c := a.collector; c == nil {
		bundles, _, err = list(machine, &a.reader.bundles)
	} else {
		var found listing
		found, err = c.update(ctx)
		bundles = found.bundles
		a.metrics.unitsError.Set(float64(oneIf(found.unitsErr != nil)))
		a.complain("collecting from no unit", found.unitsErr)
		machine.Agent = c.frugal()
		if found.units > 0 {
			units = machine.WatchedUnits(ctx)
		}
	}
	containers = a.reader.read(ctx, machine, bundles)
	// A machine may have units and no containerd.
	if errors.Is(err, node.ErrNoDaemon) && len(units) > 0 {
		err = nil
	}
	a.complain("cannot list the node's containers", err)
	return containers, units, err
}

// list returns the node's containers, and the directory that they are in.
func list(machine node.Node, cache *node.BundleCache) (bundles []node.Bundle, tasks string, err error) {
	d, err := node.FindDaemon(machine.Address)
	if err != nil {
		return nil, "", err
	}
	if tasks, err = d.Tasks(); err != nil {
		return nil, "", err
	}
	bundles, err = cache.List(tasks, machine.Namespace)
	return bundles, tasks, err
}

func (r *reader) read(ctx context.Context, machine node.Node, bundles []node.Bundle) []record.Target {
	if time.Since(r.sandboxesRead) > sandboxRest {
		r.idleSandboxes = map[string]record.Target{}
		r.sandboxesRead = time.Now()
	}
	var rested []record.Target
	containers := machine.Read(ctx, slices.DeleteFunc(bundles, func(b node.Bundle) bool {
		c, idle := r.idleSandboxes[b.Dir]
		if idle {
			rested = append(rested, c)
		}
		return idle
	}))
	for _, c := range containers {
		if c.Sandbox && !c.Ours() && c.Census != nil && c.Zombies == 0 {
			r.idleSandboxes[c.Bundle.Dir] = c.Target
		}
	}
	return append(node.Targets(containers), rested...)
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
