package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// sandboxRest is how long a stock shim's sandbox without zombies goes unread. It
// reaps by itself, and half of a node's containers are such.
const sandboxRest = 10 * time.Minute

// reader reads the node again and again.
type reader struct {
	finder        node.Finder
	idleSandboxes map[string]record.Target // by bundle
	sandboxesRead time.Time
	problems      map[string]string // the last error under each message

	// These are as of the last reading, for any goroutine.
	blind    atomic.Pointer[error]    // why the host's processes could not be seen
	services atomic.Pointer[[]string] // the addresses of those that know the node's pods
}

// read returns the node's containers, and with --collect the named units.
func (a *agent) read(ctx context.Context) (containers, units []record.Target, err error) {
	machine := a.machine
	var bundles []node.Bundle
	if c := a.collector; c == nil {
		bundles, err = machine.List(ctx, &a.reader.finder)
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
	a.reader.noteSight(err)
	a.reader.noteServices(bundles)
	containers = a.reader.read(ctx, machine, bundles)
	a.complain("cannot list the node's containers", err)
	a.complain("cannot read the record of forks", forkRecordError(containers))
	return containers, units, err
}

func (r *reader) noteSight(err error) {
	if errors.Is(err, node.ErrBlind) {
		r.blind.Store(&err)
	} else {
		r.blind.Store(nil)
	}
}

// health fails while the agent would miss every leak.
func (r *reader) health(w http.ResponseWriter, _ *http.Request) {
	if err := r.blind.Load(); err != nil {
		http.Error(w, (*err).Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (r *reader) noteServices(bundles []node.Bundle) {
	services := node.PodServices(bundles)
	r.services.Store(&services)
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
