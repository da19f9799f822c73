// Package follow streams the exits of every shim of ours on a node, including
// shims that start later.
package follow

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/shim/api"
)

const (
	// scanInterval is how long a new pod can live unseen. Once it is seen, its
	// shim replays what happened meanwhile.
	scanInterval  = 200 * time.Millisecond
	retryInterval = time.Second
)

// Config says what to follow.
type Config struct {
	Daemon    daemon.Daemon
	Namespace string
	Wanted    func(bundle.Bundle) bool
	// Timeout is how long a shim may take to accept the subscription.
	Timeout time.Duration
	// Replay starts with the past exits of the shims that already run.
	Replay bool

	Queue *Queue
	// Ready is called once, when the shims that already run are followed.
	Ready func(shims int)
	// Trouble is told, once in a row, of a shim that cannot be followed.
	Trouble func(bundle.Bundle, error)
}

// Run fills the queue until ctx ends.
func Run(ctx context.Context, config Config) error {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	scanner := scanner{Config: config}
	followers := map[string]*follower{} // by the shim's address
	for first := true; ; first = false {
		shims, err := scanner.scan()
		if err != nil && first {
			return err
		}
		for address, f := range followers {
			_, listed := shims[address]
			if f.listed.Store(listed || err != nil); f.ended.Load() {
				delete(followers, address)
			}
		}
		var subscribed sync.WaitGroup
		for address, b := range shims {
			if followers[address] == nil {
				f := &follower{}
				f.listed.Store(true)
				followers[address] = f
				subscribed.Add(1)
				group.Go(func() { config.keepFollowing(ctx, f, b, config.Replay || !first, sync.OnceFunc(subscribed.Done)) })
			}
		}
		if first {
			subscribed.Wait()
			config.Ready(len(shims))
		}
		if !clock.Sleep(ctx, scanInterval) {
			return nil
		}
	}
}

// follower is the one goroutine for a shim. A second would repeat its exits.
type follower struct {
	listed atomic.Bool // the last scan found a wanted container there
	ended  atomic.Bool
}

// keepFollowing tries again for as long as the shim is listed. A stream that
// stands is read to its end even after that: the container may be restarting,
// or the shim may be sending its last sums.
func (c Config) keepFollowing(ctx context.Context, f *follower, b bundle.Bundle, replay bool, tried func()) {
	defer f.ended.Store(true)
	failures := 0
	for {
		err := c.stream(ctx, b, replay, tried)
		tried()
		if err == nil {
			// The shim has ended. One that takes its address is a new one.
			failures, replay = 0, true
		} else if failures++; failures == 2 && ctx.Err() == nil {
			// A single failure is a shim that is just starting or ending.
			c.Trouble(b, err)
		}
		if !clock.Sleep(ctx, retryInterval) || !f.listed.Load() {
			return
		}
	}
}

// stream returns an error only if it could not subscribe.
func (c Config) stream(ctx context.Context, b bundle.Bundle, replay bool, subscribed func()) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(c.Timeout, func() { cancel(context.DeadlineExceeded) })
	defer deadline.Stop()

	shim, err := api.Dial(ctx, b.ShimAddress)
	if err != nil {
		return inventory.Explain(err, c.Timeout)
	}
	defer shim.Close()
	exits, err := shim.Exits(ctx, &api.ExitsRequest{Replay: replay})
	if err == nil {
		_, err = exits.Recv()
	}
	if !deadline.Stop() || err != nil {
		return inventory.Explain(cmp.Or(context.Cause(ctx), err, context.DeadlineExceeded), c.Timeout)
	}
	subscribed()

	names := names{pod: b, wanted: c.Wanted}
	for {
		batch, err := exits.Recv()
		if err != nil {
			return nil //nolint:nilerr // however a stream ends, its shim is gone
		}
		for _, exit := range batch.GetExits() {
			if who, ok := names.of(exit.GetContainerId()); ok {
				c.Queue.add(Event{Container: who, Exit: new(inventory.ExitOf(exit))})
			}
		}
		for _, s := range batch.GetSummaries() {
			if who, ok := names.of(s.GetContainerId()); ok {
				c.Queue.add(Event{Container: who, Summary: &Summary{Time: time.Now().UTC(), By: s.GetBy(), Count: s.GetCount()}})
			}
		}
	}
}

// names finds the containers that one shim speaks of.
type names struct {
	pod    bundle.Bundle // any of the shim's containers
	wanted func(bundle.Bundle) bool
	known  map[string]bundle.Bundle
}

func (n *names) of(id string) (inventory.Identity, bool) {
	const maxKnown = 256
	b, ok := n.known[id]
	if !ok {
		if b, ok = bundle.Read(filepath.Join(filepath.Dir(n.pod.Dir), id)); !ok {
			b = bundle.Bundle{ID: id, Namespace: n.pod.Namespace, Pod: n.pod.Pod, SandboxID: n.pod.SandboxID}
		}
		if n.known == nil || len(n.known) == maxKnown {
			n.known = map[string]bundle.Bundle{n.pod.ID: n.pod}
		}
		n.known[id] = b
	}
	return inventory.Identify(b), n.wanted(b)
}

// scanner lists the node's shims again and again.
type scanner struct {
	Config
	tasks   string
	bundles bundle.Cache
}

// scan returns a wanted container for each shim of ours.
func (s *scanner) scan() (map[string]bundle.Bundle, error) {
	var err error
	if s.tasks == "" {
		if s.tasks, err = s.Daemon.Tasks(); err != nil {
			return nil, err
		}
	}
	bundles, err := s.bundles.List(s.tasks, s.Namespace)
	shims := map[string]bundle.Bundle{}
	for _, b := range bundles {
		if b.Ours && b.ShimAddress != "" && s.Wanted(b) {
			shims[b.ShimAddress] = b
		}
	}
	return shims, err
}
