package watch

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/internal/fakecontainer"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

func TestMain(m *testing.M) {
	fakecontainer.Main()
	os.Exit(m.Run())
}

// scene is a watcher on a real process whose helper the test plays itself.
// integration/collector has the real helper.
type scene struct {
	*Watcher
	t        *testing.T
	cgroup   fakecontainer.Cgroup
	parent   *fakecontainer.Process
	requests chan request

	mu    sync.Mutex
	exits []Exit
	lines []string
}

type request struct {
	collect.Request
	ctx    context.Context
	answer chan func() (collect.Result, error)
}

func newScene(t *testing.T, edit func(*settings.Settings)) *scene {
	t.Parallel()
	s := &scene{t: t, cgroup: fakecontainer.NewCgroup(t), requests: make(chan request)}
	s.parent = s.cgroup.Start(t)
	config := Config{PID: s.parent.PID, CgroupsPath: string(s.cgroup), Settings: settings.Default()}
	edit(&config.Settings)
	config.Collected = func(e Exit) { s.locked(func() { s.exits = append(s.exits, e) }) }
	config.Log = func(msg string, f map[string]string) {
		s.locked(func() { s.lines = append(s.lines, msg+": "+f["reason"]+" "+f["statuses"]+f["error"]) })
	}
	var err error
	if s.Watcher, err = start(config, s.helper); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s
}

func auto(*settings.Settings)    {}
func off(s *settings.Settings)   { s.Collect = settings.CollectOff }
func eager(s *settings.Settings) { s.Collect, s.Grace = settings.CollectEager, time.Second }

func (s *scene) locked(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (s *scene) helper(ctx context.Context, _ collect.Spawner, req collect.Request) (collect.Result, error) {
	r := request{Request: req, ctx: ctx, answer: make(chan func() (collect.Result, error), 1)}
	for requests := s.requests; ; requests = nil {
		select {
		case requests <- r:
		case answer := <-r.answer:
			return answer()
		case <-ctx.Done():
			return collect.Result{}, ctx.Err()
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

func (r request) reply(result collect.Result, err error) {
	r.answer <- func() (collect.Result, error) { return result, err }
}

// grant collects the children, which must be the parent's oldest.
func (s *scene) grant(r request) {
	s.parent.Do(s.t, "reap %d", len(r.Children))
	var result collect.Result
	for _, child := range r.Children {
		result.Collected = append(result.Collected, child.PID)
	}
	r.reply(result, nil)
}

func (s *scene) awaitReport(what string, done func(Report) bool) (report Report) {
	s.t.Helper()
	fakecontainer.Eventually(s.t, what, func() bool {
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
	fakecontainer.Eventually(s.t, "the log", func() bool {
		s.locked(func() { got = slices.Clone(s.lines) })
		return len(got) >= len(want)
	})
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		s.t.Errorf("logged %q, want %q", got, want)
	}
}

func TestACollectionIsRequestedCountedToldAndLogged(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, `name "job"`)
	inner := s.parent.Do(t, "zombies 1 7")
	r := s.nextRequest()
	if r.Parent.PID != s.parent.PID || r.Parent.StartTime == 0 || !strings.Contains(r.Cgroup, string(s.cgroup)) || len(r.Children) != 1 {
		t.Fatalf("request is %+v", r.Request)
	}
	s.grant(r)
	s.awaitLog("collected zombies: eager 1 x exit 7")
	s.awaitReport("the total", func(r Report) bool { return r.Collected == 1 && len(r.Findings) == 0 })
	s.Stop()
	if len(s.exits) != 1 {
		t.Fatalf("exits are %+v", s.exits)
	}
	if e := s.exits[0]; e.PID != r.Children[0].PID || strconv.Itoa(e.InnerPID) != inner || e.Status != 7<<8 || e.Name != "job" || e.ParentName != "job" {
		t.Errorf("exit is %+v", e)
	}
}

func TestSkipsAreReportedLoggedOnceAndRetried(t *testing.T) {
	s := newScene(t, eager)
	s.parent.Do(t, "zombies 1 0")
	busy := collect.Result{Reason: "busy", Detail: "no safe moment", Retry: true}
	s.nextRequest().reply(busy, nil)
	s.nextRequest().reply(busy, nil)
	r := s.nextRequest()
	// A running helper does not hold up a report.
	s.awaitReport("the skip", func(r Report) bool {
		return *r.Findings[0].Skip == Skip{Reason: "busy", Detail: busy.Detail, Retry: true}
	})
	r.reply(collect.Result{}, errors.New("killed"))
	s.nextRequest().answer <- func() (collect.Result, error) { panic("a bug") }
	s.awaitLog("could not collect zombies: busy", "could not collect zombies: helper-failed", "could not look for zombies:  internal error")
	s.Poke()
	s.grant(s.nextRequest())
	s.awaitReport("the collection", func(r Report) bool { return r.Collected == 1 })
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
	if report.Findings[0].Reason != policy.Off || err != nil || len(dry) != 1 || len(dry[0].Take) != 3 || dry[0].Collected != 0 {
		t.Fatalf("report %+v, dry run %+v, %v", report.Findings, dry, err)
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

func TestALoweredLimitIsNoticed(t *testing.T) {
	s := newScene(t, auto)
	s.parent.Do(t, "zombies 90 0")
	report := s.awaitReport("the zombies to age", func(r Report) bool {
		return r.Snapshot.Zombies() == 90 && r.Snapshot.Now-r.Snapshot.Parents[0].Zombies[89].Died > 3*time.Second
	})
	s.cgroup.Limit(t, report.Snapshot.Container.Used+8)
	s.parent.Do(t, "zombies 1 0")
	s.grant(s.nextRequest())
	s.awaitLog("collected zombies: pressure")
}

func TestAContainerThatCannotBeFoundSaysWhy(t *testing.T) {
	t.Parallel()
	if _, err := Start(Config{}); err == nil {
		t.Error("started without a process")
	}
	logged := make(chan string, 1)
	w, err := Start(Config{PID: os.Getpid(), CgroupsPath: "/no/such/cgroup", Log: func(_ string, f map[string]string) { logged <- f["error"] }})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Stop()
	if _, err := w.Report(t.Context()); err == nil || err.Error() != <-logged {
		t.Errorf("Report says %v, and the log something else", err)
	}
}
