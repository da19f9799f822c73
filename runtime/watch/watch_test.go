package watch

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/internal/fakecontainer"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// scene is a watcher on a real process whose helper the test plays itself.
// integration/collector has the real helper.
type scene struct {
	*Watcher
	t        *testing.T
	cgroup   fakecontainer.Cgroup
	parent   *fakecontainer.Process
	requests chan request
	inForce  atomic.Pointer[settings.Settings]

	mu    sync.Mutex
	exits []model.Exit
	lines []string
}

type request struct {
	Parent   model.Parent
	Children []model.Zombie
	haste    collect.Haste
	ctx      context.Context
	answer   chan func() ([]int, error)
}

func newScene(t *testing.T, edit func(*settings.Settings)) *scene {
	t.Parallel()
	s := &scene{t: t, cgroup: fakecontainer.NewCgroup(t), requests: make(chan request)}
	s.parent = s.cgroup.Start(t)
	config := Config{Container: census.Container{PID: s.parent.PID, CgroupsPath: string(s.cgroup)}, Settings: func() settings.Settings { return *s.inForce.Load() }}
	s.configure(edit)
	config.Collected = func(e model.Exit) { s.locked(func() { s.exits = append(s.exits, e) }) }
	config.Log = func(msg string, f map[string]string) {
		if !strings.Contains(msg, "who starts whom") { // the fake container has a cgroup for pids only
			s.locked(func() { s.lines = append(s.lines, msg+": "+f["reason"]+" "+f["statuses"]+f["error"]) })
		}
	}
	var err error
	if s.Watcher, err = start(config, func() helper { return s }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s
}

func (s *scene) configure(edit func(*settings.Settings)) {
	set := settings.Default()
	edit(&set)
	s.inForce.Store(&set)
}

func off(s *settings.Settings)   { s.Collect = settings.CollectOff }
func eager(s *settings.Settings) { s.Collect, s.Grace = settings.CollectEager, time.Second }

func (s *scene) locked(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (s *scene) Close() {}

func (s *scene) ReadRuntime(context.Context, model.Parent) (unknown evidence.Runtime, _ error) {
	return unknown, nil
}

func (s *scene) Collect(ctx context.Context, parent model.Parent, take []model.Zombie, haste collect.Haste, _ *model.Tracing) ([]int, error) {
	r := request{Parent: parent, Children: take, haste: haste, ctx: ctx, answer: make(chan func() ([]int, error), 1)}
	for requests := s.requests; ; requests = nil {
		select {
		case requests <- r:
		case answer := <-r.answer:
			return answer()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *scene) nextRequest() request {
	s.t.Helper()
	select {
	case r := <-s.requests:
		return r
	case <-time.After(2 * time.Minute):
		s.t.Fatal("no helper was started")
		return request{}
	}
}

func (r request) reply(result []int, err error) {
	r.answer <- func() ([]int, error) { return result, err }
}

// grant collects the children, which must be the parent's oldest.
func (s *scene) grant(r request) {
	s.parent.Do(s.t, "reap %d", len(r.Children))
	var result []int
	for _, child := range r.Children {
		result = append(result, child.PID)
	}
	r.reply(result, nil)
}

func (s *scene) awaitReport(what string, done func(Report) bool) (report Report) {
	s.t.Helper()
	testwait.Eventually(s.t, what, func() bool {
		var err error
		if report, err = s.Report(s.t.Context()); err != nil {
			s.t.Fatal(err)
		}
		return done(report)
	})
	return report
}

func (s *scene) awaitLog(want ...string) {
	s.t.Helper()
	var got []string
	testwait.Eventually(s.t, "the log", func() bool {
		s.locked(func() { got = slices.Clone(s.lines) })
		return len(got) >= len(want)
	})
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		s.t.Errorf("logged %q, want %q", got, want)
	}
}

func TestACollectionIsRequestedCountedToldAndLogged(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, "name %x", "job")
	inner := s.parent.Do(t, "zombies 1 7")
	r := s.nextRequest()
	if r.Parent.PID != s.parent.PID || r.Parent.StartTime == 0 || !strings.Contains(r.Parent.Cgroup, string(s.cgroup)) || len(r.Children) != 1 {
		t.Fatalf("request is %+v", r)
	}
	s.grant(r)
	s.awaitLog("collected zombies: eager 1 x exit 7")
	s.awaitReport("the total", func(r Report) bool { return r.Collected == 1 && len(r.Outcomes) == 0 })
	s.Stop()
	if len(s.exits) != 1 {
		t.Fatalf("exits are %+v", s.exits)
	}
	if e := s.exits[0]; strconv.Itoa(e.InnerPID) != inner || e.Status != 7 || e.Name != "job" || e.ParentName != "job" {
		t.Errorf("exit is %+v", e)
	}
}

// No census follows such a collection, so the count of the dead must not mislead.
func TestTheZombieAfterASmallCollectionIsFound(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, "zombies 1 0")
	first := s.nextRequest()
	s.parent.Do(t, "zombies 1 0")
	s.grant(first)
	if second := s.nextRequest(); len(second.Children) != 1 || second.Children[0].PID == first.Children[0].PID {
		t.Errorf("after %+v comes %+v", first.Children, second.Children)
	}
}

func TestSkipsAreReportedLoggedOnceAndRetried(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, "zombies 1 0")
	busy := &model.Skip{Reason: "busy", Detail: "no safe moment", Retry: true}
	s.nextRequest().reply(nil, busy)
	s.nextRequest().reply(nil, busy)
	r := s.nextRequest()
	// A running helper does not hold up a report.
	s.awaitReport("the skip", func(r Report) bool {
		return *r.Outcomes[0].Skip == model.Skip{Reason: "busy", Detail: busy.Detail, Retry: true}
	})
	r.reply(nil, errors.New("killed"))
	s.nextRequest().answer <- func() ([]int, error) { panic("a bug") }
	s.awaitLog("could not collect zombies: busy", "could not collect zombies: helper-failed", "could not collect zombies:  internal error")
	s.Poke()
	s.grant(s.nextRequest())
	s.awaitReport("the collection", func(r Report) bool { return r.Collected == 1 })
}

func TestAParentThatWaitsAfterAFailedCollectionGetsCredit(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, "zombies 1 0")
	s.nextRequest().reply(nil, &model.Skip{Reason: "refused"})
	s.awaitReport("the skip", func(r Report) bool { return r.Outcomes[0].Skip != nil })
	// A zombie that goes between a visit and the next census may have been collected.
	// A dry run waits for the visit to end, and takes that census.
	if _, err := s.CollectNow(t.Context(), true); err != nil {
		t.Fatal(err)
	}
	s.parent.Do(t, "reap 1")
	s.parent.Do(t, "zombies 2 0")
	if p := s.awaitReport("the new pile", func(r Report) bool { return r.Snapshot.Zombies() == 2 }).Snapshot.Parents[0]; p.LongestDelay < time.Second {
		t.Errorf("its longest delay is %v", p.LongestDelay)
	}
}

func TestASlowParentDoesNotHoldUpTheOthers(t *testing.T) {
	s := newScene(t, off)
	s.parent.Do(t, "child")
	s.parent.Do(t, "tell zombies 1 0")
	s.parent.Do(t, "zombies 1 0")
	go func() { _, _ = s.CollectNow(t.Context(), false) }()
	first, second := s.nextRequest(), s.nextRequest()
	s.Hold()
	if first.Parent.PID == second.Parent.PID || first.ctx.Err() == nil || second.ctx.Err() == nil {
		t.Errorf("after Hold, the visits to %d and %d have %v and %v", first.Parent.PID, second.Parent.PID, first.ctx.Err(), second.ctx.Err())
	}
}

func TestHoldEndsTheHelperAndKeepsOthersAway(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, "zombies 1 0")
	r := s.nextRequest()
	first, second := s.Hold(), s.Hold()
	if r.ctx.Err() == nil {
		t.Error("the helper outlived Hold")
	}
	first()
	first()
	outcomes, err := s.CollectNow(t.Context(), false)
	if err != nil || len(outcomes) != 1 || outcomes[0].Skip == nil || outcomes[0].Skip.Reason != Held {
		t.Fatalf("while held: %+v, %v", outcomes, err)
	}
	second()
	r = s.nextRequest()
	s.Stop()
	if _, err := s.Report(t.Context()); r.ctx.Err() == nil || !errors.Is(err, ErrStopped) {
		t.Errorf("after Stop the helper has %v, and Report says %v", r.ctx.Err(), err)
	}
}

func TestOffReportsAndCollectsOnlyOnRequest(t *testing.T) {
	s := newScene(t, off)
	s.parent.Do(t, "zombies 3 0")
	// Neither of these could return if it ran a helper, for none is answered.
	report := s.awaitReport("the zombies", func(r Report) bool { return r.Snapshot.Zombies() == 3 })
	dry, err := s.CollectNow(t.Context(), true)
	if report.Outcomes[0].Reason != policy.Off || err != nil || len(dry) != 1 || len(dry[0].Take) != 3 || dry[0].Collected != 0 {
		t.Fatalf("report %+v, dry run %+v, %v", report.Outcomes, dry, err)
	}

	done := make(chan []Outcome)
	go func() {
		outcomes, _ := s.CollectNow(t.Context(), false)
		done <- outcomes
	}()
	s.grant(s.nextRequest())
	if got := <-done; len(got) != 1 || got[0].Collected != 3 || got[0].Reason != policy.Requested || got[0].Skip != nil {
		t.Errorf("outcomes are %+v", got)
	}
}

func TestAReportDoesNotSwallowAFailedFork(t *testing.T) {
	s := newScene(t, func(s *settings.Settings) { s.LendPids = false })
	s.parent.Do(t, "zombies 70 0")
	s.cgroup.Limit(t, 100)
	room := 100 - s.awaitReport("the zombies to age", func(r Report) bool {
		return r.Snapshot.Zombies() == 70 && r.Snapshot.Now-r.Snapshot.Parents[0].Zombies[69].Died > 3*time.Second
	}).Snapshot.Container.Used
	// Nothing else moves, and the watcher cannot poll before the report has seen it.
	if err := s.deciding.Acquire(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	s.parent.Do(t, "zombies %d 0", room)
	s.parent.Do(t, "overfork")
	s.parent.Do(t, "reap %d", room)
	s.awaitReport("the failed fork", func(r Report) bool { return r.Snapshot.Container.FailedForks > 0 })
	s.deciding.Release(1)
	s.grant(s.nextRequest())
	s.awaitLog("collected zombies: fork-failed")
}

func TestAContainerThatCannotBeFoundSaysWhy(t *testing.T) {
	t.Parallel()
	if _, err := Start(Config{}); err == nil {
		t.Error("started without a process")
	}
	logged := make(chan string, 1)
	w, err := Start(Config{Container: census.Container{PID: os.Getpid(), CgroupsPath: "/no/such/cgroup"}, Settings: settings.Default, Log: func(_ string, f map[string]string) { logged <- f["error"] }})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Stop()
	if _, err := w.Report(t.Context()); err == nil || err.Error() != <-logged {
		t.Errorf("Report says %v, and the log something else", err)
	}
}
