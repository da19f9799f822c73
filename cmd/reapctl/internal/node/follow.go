package node

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/reaper"
)

const (
	// scanInterval is how long a new pod can live unseen. Once it is seen, its
	// shim replays what happened meanwhile.
	scanInterval  = 200 * time.Millisecond
	retryInterval = time.Second
)

// Follower streams the exits of every watcher on a node, including those that
// start later.
type Follower struct {
	Node
	Wanted func(Bundle) bool
	// Replay starts with the past exits of the watchers that already run.
	Replay bool

	Queue *Queue
	// Ready is called once, when the watchers that already run are followed.
	Ready func(shims, agents int)
	// Trouble is told, once in a row, of a watcher that cannot be followed.
	Trouble func(label string, err error)

	finder  Finder
	bundles atomic.Pointer[[]Bundle] // as of the last listing
}

// source is a watcher that is followed by one goroutine. A second would repeat its exits.
type source struct {
	socket
	pod *Bundle // any of a shim's containers; nil for an agent

	listed     atomic.Bool // the last scan found it
	subscribed atomic.Bool
	ended      atomic.Bool
}

// Run fills the queue until ctx ends.
func (f *Follower) Run(ctx context.Context) error {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	followed := map[string]*source{} // by address
	changes := Changes{Finder: &f.finder}
	var listed time.Time
	for first := true; ; first = false {
		if changes.Check(ctx) || time.Since(listed) > retryInterval {
			listed = time.Now()
			if err := f.list(ctx); err != nil && first {
				return err
			}
		}
		found := f.sources()
		for address, s := range followed {
			s.listed.Store(found[address] != nil)
			if s.ended.Load() {
				delete(followed, address)
			}
		}
		var tried sync.WaitGroup
		for address, s := range found {
			if followed[address] == nil {
				s.listed.Store(true)
				followed[address] = s
				tried.Add(1)
				group.Go(func() { f.keepFollowing(ctx, s, f.Replay || !first, sync.OnceFunc(tried.Done)) })
			}
		}
		if first {
			tried.Wait()
			f.Ready(count(followed))
		}
		if !clock.Sleep(ctx, scanInterval) {
			return nil
		}
	}
}

func count(sources map[string]*source) (shims, agents int) {
	for _, s := range sources {
		if s.pod != nil {
			shims++
		} else if s.subscribed.Load() {
			agents++
		}
	}
	return shims, agents
}

// list keeps the last listing if it fails.
func (f *Follower) list(ctx context.Context) error {
	bundles, err := f.List(ctx, &f.finder)
	if err == nil {
		f.bundles.Store(&bundles)
	}
	return err
}

// sources returns the agents, and each shim of ours that has a wanted container.
func (f *Follower) sources() map[string]*source {
	sources := map[string]*source{}
	for _, address := range AgentAddresses() {
		sources[address] = &source{socket: socket{"the agent", address, f.Timeout}}
	}
	for _, b := range *f.bundles.Load() {
		if b.Ours && b.ShimAddress != "" && f.Wanted(b) {
			sources[b.ShimAddress] = &source{socket: f.shim(b), pod: &b}
		}
	}
	return sources
}

// keepFollowing tries again for as long as the source is listed. A stream that
// stands is read to its end even after that: the container may be restarting,
// or the shim may be sending its last sums.
func (f *Follower) keepFollowing(ctx context.Context, s *source, replay bool, tried func()) {
	defer s.ended.Store(true)
	failures := 0
	for {
		err := f.stream(ctx, s, replay, tried)
		tried()
		switch {
		case err == nil:
			// The watcher has ended. One that takes its address is a new one.
			failures = 0
			replay = true
		case s.pod == nil && errors.Is(err, errNotRunning): // the socket of an agent that was killed
		default:
			// A single failure is a watcher that is just starting or ending.
			failures++
			if failures == 2 && ctx.Err() == nil {
				f.Trouble(s.label(), err)
			}
		}
		if !clock.Sleep(ctx, retryInterval) || !s.listed.Load() {
			return
		}
	}
}

func (s *source) label() string {
	if s.pod == nil {
		return s.who
	}
	return s.pod.Label()
}

// stream returns an error only if it could not subscribe.
func (f *Follower) stream(ctx context.Context, s *source, replay bool, subscribed func()) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(f.Timeout, func() { cancel(context.DeadlineExceeded) })
	defer deadline.Stop()

	client, err := api.Dial(ctx, s.address)
	if err != nil {
		return s.explain(err)
	}
	defer client.Close()
	exits, err := client.Exits(ctx, &api.ExitsRequest{Replay: replay})
	if err == nil {
		_, err = exits.Recv()
	}
	if !deadline.Stop() || err != nil {
		return s.explain(cmp.Or(context.Cause(ctx), err, context.DeadlineExceeded))
	}
	s.subscribed.Store(true)
	subscribed()

	known := map[string]Bundle{}
	for {
		batch, err := exits.Recv()
		if err != nil {
			return nil //nolint:nilerr // however a stream ends, its watcher is gone
		}
		for _, exit := range batch.GetExits() {
			if b, ok := f.containerOf(s, exit.GetContainerId(), known); ok {
				f.Queue.add(record.Event{Container: b.Identity, Exit: new(reaper.DecodeExit(exit))})
			}
		}
		for _, sum := range batch.GetSummaries() {
			if b, ok := f.containerOf(s, sum.GetContainerId(), known); ok {
				f.Queue.add(record.Event{Container: b.Identity, Summary: &record.Summary{Time: time.Now().UTC(), By: model.By(sum.GetBy()), Count: sum.GetCount()}})
			}
		}
	}
}

// containerOf finds the container that a watcher speaks of, and reports whether it
// is wanted. known keeps the names of containers that have since been deleted.
func (f *Follower) containerOf(s *source, id string, known map[string]Bundle) (Bundle, bool) {
	const maxKnown = 256
	b, ok := known[id]
	if !ok {
		if b, ok = f.describe(s, id); !ok {
			return b, false
		}
		if len(known) == maxKnown {
			clear(known)
		}
		known[id] = b
	}
	return b, (f.Namespace == "" || b.Namespace == f.Namespace) && f.Wanted(b)
}

// describe returns false for a container of another containerd, which an agent may watch too.
func (f *Follower) describe(s *source, id string) (Bundle, bool) {
	if s.pod != nil {
		return s.describe(id), true
	}
	if unit, isUnit := unitIdentity(id); isUnit || id == "" {
		return Bundle{Identity: unit}, true
	}
	bundles := *f.bundles.Load()
	if i := slices.IndexFunc(bundles, func(b Bundle) bool { return b.Dir == id }); i >= 0 {
		return bundles[i], true
	}
	return Bundle{Identity: identityOf(id)}, f.Address == "" // it has gone
}

// describe returns one of a shim's containers.
func (s *source) describe(id string) Bundle {
	if id == s.pod.ID {
		return *s.pod
	}
	if b, found := readBundle(s.pod.view, filepath.Join(filepath.Dir(s.pod.Dir), id)); found {
		return b
	}
	return Bundle{Identity: record.Identity{ID: id, Namespace: s.pod.Namespace, Engine: s.pod.Engine, Pod: s.pod.Pod, SandboxID: s.pod.SandboxID}}
}
