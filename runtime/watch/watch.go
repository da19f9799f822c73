// Package watch is the engine's loop, which runs for each container. To follow a
// zombie, read in this order:
//
//	poll.go     takes a census when one is worth its cost, adds each parent's
//	            history and the evidence, and asks the policy
//	rehearse.go notes what it would have chosen, under report-only
//	loan.go     lends the container the pids that its zombies take up
//	collect.go  has a helper collect what the policy chose, and tells of it
//	history.go  keeps what became of it for the next round
//
// It knows nothing of who runs it: the shim does, and so does reapctl.
package watch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// ErrStopped is the answer of a Watcher that has been stopped, or whose
// container has ended.
var ErrStopped = errors.New("the container is no longer watched")

// Config describes the container to watch.
type Config struct {
	Container census.Container
	// Settings returns those in force. It is called before each poll, visit and
	// report, so a change takes effect within seconds. It must not call the Watcher.
	Settings func() settings.Settings
	// Spawn, Pool and Freezer are as in a collect.Helper.
	Spawn   collect.Spawner
	Pool    *collect.Pool
	Freezer collect.Freezer
	// Frugal looks at an idle container less often, for a process that watches a whole node.
	Frugal bool
	// Exempt, if not nil, picks parents that are neither reported nor touched.
	Exempt func(model.Parent) bool
	// Collected is told of each zombie that was collected. Neither it nor Log
	// may call the Watcher, and both may be nil.
	Collected func(model.Exit)
	// Log gets lines of printable text, at a bounded rate.
	Log func(msg string, fields map[string]string)
}

// Watcher watches one container. Between polls it is a timer, not a goroutine.
type Watcher struct {
	config    Config
	newHelper func() helper
	ctx       context.Context
	stop      context.CancelFunc
	timer     *time.Timer
	holds     holds
	log       *logger

	collected atomic.Uint64
	poked     atomic.Bool
	updating  sync.RWMutex // shared by task updates, and exclusive to a loan

	// deciding is held from a decision until it has been carried out. It is taken
	// before reading.
	deciding *semaphore.Weighted
	limiters limiters

	// reading guards the rest. It is never held while a helper collects, so that
	// Report need not wait for one.
	reading     *semaphore.Weighted
	census      *census.Census // nil until the first poll
	settings    settings.Settings
	snapshot    model.Snapshot
	stale       bool // a report cannot go by the snapshot
	pace        pace
	histories   histories
	forks       forkRecord
	executables executables
	loan        loan
	rehearsal   rehearsal
}

// Start begins to watch a container. It only sets a timer: the first poll comes
// after the container's start, and never for one that ends at once.
func Start(config Config) (*Watcher, error) {
	return start(config, func() helper {
		return &collect.Helper{Spawn: config.Spawn, Pool: config.Pool, Freezer: config.Freezer}
	})
}

func start(config Config, newHelper func() helper) (*Watcher, error) {
	if config.Container.PID <= 0 {
		return nil, fmt.Errorf("cannot watch a container whose first process is %d", config.Container.PID)
	}
	w := &Watcher{config: config, newHelper: newHelper, deciding: semaphore.NewWeighted(1), reading: semaphore.NewWeighted(1), log: newLogger(config.Log), limiters: newLimiters()}
	w.pace.frugal = config.Frugal
	w.ctx, w.stop = context.WithCancel(context.Background())
	// Armed only once w.timer is set, because a round reads it.
	w.timer = time.AfterFunc(time.Hour, func() { _ = guard.Do("watch", w.wake) }) // in a goroutine of its own
	w.timer.Reset(firstPoll)
	return w, nil
}

// Stop ends the watch, its loan and any running helper. It waits until the last
// exit has been passed to Config.Collected, but gives up after holdPatience if the
// watch hangs in the kernel.
func (w *Watcher) Stop() {
	w.stop()
	w.timer.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), holdPatience)
	defer cancel()
	_, _ = guard.Await(ctx, "watch-stop", w.config.Container.ID, func() (struct{}, error) { // on a timeout it finishes in the background
		_ = w.reading.Acquire(context.Background(), 1) // only the context can fail it
		defer w.reading.Release(1)
		w.forks.Close()
		if w.census != nil {
			w.lend(0, 0)
		}
		return struct{}{}, nil
	})
	if w.deciding.Acquire(ctx, 1) == nil {
		defer w.deciding.Release(1)
		w.log.flush()
	}
}

// Hold ends the running helpers, and lets none start until release is called.
// Holds may overlap, and calling release again does nothing.
func (w *Watcher) Hold() (release func()) { return w.holds.add() }

// Poke asks for a poll soon, for instance because a limit has changed.
func (w *Watcher) Poke() {
	w.poked.Store(true)
	w.timer.Reset(0)
}

// wake runs one round and sets the timer for the next.
func (w *Watcher) wake() {
	if w.deciding.Acquire(w.ctx, 1) != nil {
		return
	}
	defer w.deciding.Release(1)
	w.poked.Store(false)
	var sleep time.Duration
	var err error
	if panicked := guard.Do("watch-round", func() { sleep, err = w.round() }); panicked != nil {
		err = panicked
	}
	switch {
	case w.ctx.Err() != nil:
		return
	case procfs.Gone(err):
		// The container has ended, but its pod may live on.
		_ = w.withCensus(w.ctx, func() error {
			w.lend(0, 0)
			return nil
		})
		return
	case err != nil:
		w.log.trouble("could not look for zombies", err)
		sleep = troubleSleep
	}
	w.log.catchUp()
	w.timer.Reset(sleep)
	if w.poked.Load() {
		w.timer.Reset(0)
	}
}

// round polls, decides and collects. It returns how long to sleep.
func (w *Watcher) round() (sleep time.Duration, err error) {
	var due []Outcome
	var limit int
	var patience, judged time.Duration
	err = w.withCensus(w.ctx, func() (err error) {
		due, err = w.poll()
		judged = w.snapshot.Now
		limit = max(w.snapshot.Container.Max, w.snapshot.Pod.Max)
		sleep = w.pace.sleep(census.Now(), w.settings.Rehearsed())
		if len(due) > 0 {
			patience = w.pace.patience(due[0].Urgent())
		}
		return err
	})
	if err != nil || len(due) == 0 || w.holds.recent(census.Now()) {
		return sleep, err
	}
	// No poll runs during the visits, so they must end by the time that the limits
	// need checking again.
	began := time.Now()
	before := w.collected.Load()
	w.collectAll(w.ctx, w.throttle(due, limit), began.Add(patience))
	sleep -= time.Since(began)
	_ = w.withCensus(w.ctx, func() error { // fails only once the watch has ended
		w.noteEmptied(judged, int(w.collected.Load()-before))
		if w.pace.due == 0 {
			sleep = w.pace.sleep(census.Now(), w.settings.Rehearsed())
		}
		return nil
	})
	return max(sleep, time.Millisecond), nil
}

// withCensus calls fn with the census open and reading held.
func (w *Watcher) withCensus(ctx context.Context, fn func() error) error {
	if err := w.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.reading.Release(1)
	if w.ctx.Err() != nil {
		return ErrStopped // so that fn cannot reopen what Stop has closed
	}
	if w.census == nil {
		opened, err := census.Open(w.config.Container)
		if err != nil {
			return err
		}
		w.census = opened
		w.pace.thorough.at = census.Now()
		w.settings = w.config.Settings()
	} else if now := w.config.Settings(); now != w.settings {
		w.changeSettings(now)
	}
	return fn()
}

// changeSettings takes back what the old settings allowed, and has the policy
// asked again. What is known of the parents stays.
func (w *Watcher) changeSettings(now settings.Settings) {
	w.settings = now
	w.rehearsal = rehearsal{}
	w.stale = true
	w.pace.remind(census.Now())
	if !policy.Lends(now) {
		w.lend(0, 0)
	}
	if now.Disabled {
		w.forks.Close()
	}
	w.Poke()
}
