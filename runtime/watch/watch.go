// Package watch is the loop that runs in the shim for each container: it takes
// a census when one is worth its cost, asks the policy, and has the helper
// collect what the policy chose.
package watch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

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
	// These five are as in census.Container.
	PID         int
	StartTime   uint64
	ID          string
	CgroupsPath string
	Init        bool

	Settings settings.Settings
	Spawn    collect.Spawner
	// Collected is told of each zombie that was collected. Neither it nor Log
	// may call the Watcher, and both may be nil.
	Collected func(Exit)
	// Log gets lines of printable text, at a bounded rate.
	Log func(msg string, fields map[string]string)
}

// Exit is a zombie that its parent was made to collect. Names are raw.
type Exit struct {
	PID        int // on the host
	InnerPID   int // as the container saw it
	Name       string
	Status     int // as wait4 returned it
	Time       time.Time
	ParentPID  int // on the host
	ParentName string
}

// Watcher watches one container. Between looks it is a timer, not a goroutine.
type Watcher struct {
	config Config
	// run is collect.Run, except in tests.
	run   func(context.Context, collect.Spawner, collect.Request) (collect.Result, error)
	ctx   context.Context
	stop  context.CancelFunc
	timer *time.Timer
	gate  gate

	collected atomic.Uint64
	poked     atomic.Bool

	// acting is held from a decision until it has been carried out. It guards
	// the journal and the helpers' allowance, and is taken before looking.
	acting  lock
	journal journal
	helpers bucket

	// looking guards the rest. It is never held while a helper runs, so that
	// Report need not wait for one.
	looking  lock
	census   *census.Census // nil until the first look
	snapshot census.Snapshot
	stale    bool // a collection has overtaken the snapshot
	pace     pace
	setbacks map[collect.Process]setback
}

// Start begins to watch a container. It only sets a timer: the first look comes
// after the container's start, and never for one that ends at once.
func Start(config Config) (*Watcher, error) { return start(config, collect.Run) }

func start(config Config, run func(context.Context, collect.Spawner, collect.Request) (collect.Result, error)) (*Watcher, error) {
	if config.PID <= 0 {
		return nil, fmt.Errorf("cannot watch a container whose first process is %d", config.PID)
	}
	w := &Watcher{
		config:  config,
		run:     run,
		acting:  newLock(),
		looking: newLock(),
		journal: newJournal(config.Log),
		helpers: bucket{burst: helperBurst, every: helperEvery},
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	// Armed only once w.timer is set, because a round reads it.
	w.timer = time.AfterFunc(time.Hour, func() { _ = guard.Do("watch", w.wake) }) // in a goroutine of its own
	w.timer.Reset(firstLook)
	return w, nil
}

// Stop ends the watch, and the helper if one is running. It waits until the
// last exit has been told, unless the watch hangs in the kernel.
func (w *Watcher) Stop() {
	w.stop()
	w.timer.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), holdPatience)
	defer cancel()
	if w.acting.take(ctx) == nil {
		defer w.acting.release()
		w.journal.flush()
	}
}

// Hold ends a running helper, and lets none start until release is called.
// Holds may overlap, and calling release again does nothing.
func (w *Watcher) Hold() (release func()) { return w.gate.hold() }

// Poke asks for a look soon, for instance because a limit has changed.
func (w *Watcher) Poke() {
	w.poked.Store(true)
	w.timer.Reset(0)
}

// wake runs one round and sets the timer for the next.
func (w *Watcher) wake() {
	if w.acting.take(w.ctx) != nil {
		return
	}
	defer w.acting.release()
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
		return // the container has ended
	case err != nil:
		w.journal.trouble(census.Now(), err)
		sleep = troubleSleep
	}
	w.journal.catchUp(census.Now())
	w.timer.Reset(sleep)
	if w.poked.Load() {
		w.timer.Reset(0)
	}
}

// round looks, decides and acts. It returns how long to sleep.
func (w *Watcher) round() (sleep time.Duration, err error) {
	var decisions []policy.Decision
	err = w.look(w.ctx, func() (err error) {
		decisions, err = w.survey()
		return err
	})
	if err != nil {
		return 0, err
	}
	for _, d := range decisions {
		if w.gate.closed(census.Now()) || !w.helpers.take(census.Now()) {
			break
		}
		w.act(w.ctx, d)
	}
	err = w.look(w.ctx, func() error {
		sleep = w.pace.sleep(census.Now(), w.config.Settings)
		return nil
	})
	return sleep, err
}

// look calls fn with the census open and looking held.
func (w *Watcher) look(ctx context.Context, fn func() error) error {
	if err := w.looking.take(ctx); err != nil {
		return err
	}
	defer w.looking.release()
	if w.census == nil {
		c := w.config
		opened, err := census.Open(census.Container{PID: c.PID, StartTime: c.StartTime, ID: c.ID, CgroupsPath: c.CgroupsPath, Init: c.Init})
		if err != nil {
			return err
		}
		w.census = opened
		w.pace.thorough.at = census.Now()
	}
	return fn()
}

// survey looks as closely as the pace allows. It returns the decisions that
// are to be carried out now, the urgent ones first.
func (w *Watcher) survey() ([]policy.Decision, error) {
	container, pod, err := w.census.Usage()
	if err != nil {
		return nil, err
	}
	now := census.Now()
	w.pace.polled(now, container, pod)
	if w.pace.wantsCount(now) {
		dead, cost, err := w.census.Count(container.Used)
		if err != nil {
			return nil, err
		}
		w.pace.counted(now, dead, cost)
	}
	thorough := w.pace.wantsThorough(now)
	if !thorough && !w.pace.wantsUpdate(now) {
		return nil, nil
	}
	if err := w.refresh(thorough); err != nil {
		return nil, err
	}

	var urgent, others []policy.Decision
	w.pace.judged(w.snapshot)
	for _, d := range policy.Decide(w.input()) {
		w.pace.remind(d.Due)
		if len(d.Take) == 0 {
			continue
		}
		// Whether it is collected, refused or put off, it needs another look.
		retry := w.setbacks[identify(d.Parent)].retryAt(d.Urgent())
		w.pace.remind(max(now, retry))
		switch {
		case retry > now:
		case d.Urgent():
			urgent = append(urgent, d)
		default:
			others = append(others, d)
		}
	}
	return append(urgent, others...), nil
}

// refresh takes a new snapshot.
func (w *Watcher) refresh(thorough bool) error {
	take := w.census.Update
	if thorough {
		take = w.census.Take
	}
	snapshot, err := take()
	if err != nil {
		return err
	}
	w.snapshot, w.stale = snapshot, false
	if thorough {
		w.pace.thorough = effort{at: snapshot.Now, cost: snapshot.Cost}
	}
	w.forgetSetbacks()
	return nil
}

func (w *Watcher) input() policy.Input {
	in := policy.Input{Snapshot: w.snapshot, Settings: w.config.Settings, Stuck: map[int]bool{}}
	for parent, s := range w.setbacks {
		in.Stuck[parent.PID] = s.stuck()
	}
	return in
}
