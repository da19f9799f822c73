package watch

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/settings"
)

func auto(*settings.Settings) {}

func (s *scene) awaitFigure(want int) {
	s.t.Helper()
	testwait.Eventually(s.t, "pids.max to be "+strconv.Itoa(want), func() bool {
		figure, _ := os.ReadFile(s.cgroup.Dir() + "/pids.max")
		return strings.TrimSpace(string(figure)) == strconv.Itoa(want)
	})
}

func TestALeakRunsIntoTheLoanWhichEndsWithItsZombies(t *testing.T) {
	s := newScene(t, auto)
	s.cgroup.Limit(t, 100)
	s.parent.Do(t, "zombies 80 0")
	s.awaitFigure(149)
	s.awaitReport("the operator's figure", func(r Report) bool {
		return r.Snapshot.Container.Max == 100 && r.Snapshot.Container.Lent == 49 && len(r.Outcomes[0].Take) == 0
	})
	s.parent.Do(t, "zombies 25 0")
	r := s.nextRequest()
	if !r.haste.Urgent || r.haste.Patience > time.Second {
		t.Errorf("the visit has %+v", r.haste)
	}
	s.grant(r)
	s.awaitLog("collected zombies: pressure")
	left := s.awaitReport("the rest", func(r Report) bool { return r.Collected > 0 }).Snapshot.Zombies()
	s.parent.Do(t, "reap %d", left)
	s.awaitFigure(100)
}

func TestSomeoneElsesFigureHoldsAndAStoppedWatcherLeavesNoLoan(t *testing.T) {
	s := newScene(t, auto)
	s.cgroup.Limit(t, 100)
	s.parent.Do(t, "zombies 80 0")
	s.awaitFigure(149)
	s.cgroup.Limit(t, 100) // as systemd does at a reload
	s.awaitFigure(149)
	s.cgroup.Limit(t, 150)
	s.awaitFigure(223)
	s.Stop()
	s.awaitFigure(150)
}

func TestALoweredLimitIsPassedOnlyByAFork(t *testing.T) {
	s := newScene(t, auto)
	s.parent.Do(t, "zombies 90 0")
	s.awaitReport("the zombies", func(r Report) bool { return r.Snapshot.Zombies() == 90 })
	s.cgroup.Limit(t, 80)
	s.awaitFigure(119)
	s.awaitReport("them to age", func(r Report) bool {
		return r.Snapshot.Now-r.Snapshot.Parents[0].Zombies[89].Died > 3*time.Second && r.Outcomes[0].Reason == "unproven"
	})
	s.parent.Do(t, "zombies 1 0")
	s.grant(s.nextRequest())
	s.awaitLog("collected zombies: pressure")
}

func TestALoanEndsIfTheContainerIsDisabledDuringAnUpdate(t *testing.T) {
	s := newScene(t, auto)
	s.cgroup.Limit(t, 100)
	s.parent.Do(t, "zombies 80 0")
	s.awaitFigure(149)
	done := s.Updating()
	s.configure(func(s *settings.Settings) { s.Disabled = true })
	s.awaitReport("the change", func(Report) bool { return true })
	done()
	s.awaitFigure(100)
}
