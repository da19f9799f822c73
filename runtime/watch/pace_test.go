package watch

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// load is a container at one moment.
type load struct{ live, dead, limit int }

// follow paces the looks at a container whose load is a function of time. It
// calls judge at each update, and returns the polls and the estimated cost.
func follow(length time.Duration, at func(time.Duration) load, judge func(model.Usage)) (polls int, cost time.Duration) {
	const boot = time.Hour
	p := pace{thorough: effort{at: boot}}
	for now := boot + firstPoll; now < boot+length; now += p.sleep(now, settings.Default()) {
		s := at(now - boot)
		usage := model.Usage{Used: s.live + s.dead, Max: s.limit}
		polls++
		p.polled(now, usage, model.Usage{})
		list := 30*time.Microsecond + time.Duration(s.live)*time.Microsecond
		if p.wantsCount(now) {
			p.counted(now, s.dead, list)
			cost += list
		}
		snapshot := model.Snapshot{Now: now, Container: model.Limit{Usage: usage, Dead: s.dead}, Cost: 2*list + 300*time.Microsecond}
		if p.wantsThorough(now) {
			snapshot.Cost += time.Duration(s.live) * 30 * time.Microsecond
			p.thorough = effort{at: now, cost: snapshot.Cost}
		} else if !p.wantsUpdate(now) {
			continue
		}
		p.judged(snapshot)
		cost += snapshot.Cost
		judge(usage)
	}
	return polls, cost
}

func TestAnIdleContainerCostsNextToNothing(t *testing.T) {
	const length = 24 * time.Hour
	for name, test := range map[string]struct {
		load
		sleep time.Duration
	}{
		"small":                      {load{5, 0, 0}, idleSleep},
		"with a limit":               {load{5, 0, 1000}, frugalSleep / 2},
		"with systemd's limit":       {load{5, 0, 38000}, idleSleep},
		"with old zombies":           {load{5, 200, 0}, idleSleep},
		"huge":                       {load{10000, 1, 0}, idleSleep},
		"threads near the limit":     {load{90, 0, 100}, stillSleep},
		"old zombies near the limit": {load{10, 80, 100}, stillSleep},
		"huge, near the limit":       {load{9000, 1, 10000}, stillSleep},
	} {
		polls, cost := follow(length, func(time.Duration) load { return test.load }, func(model.Usage) {})
		if polls > int(length/test.sleep)+100 || cost > length/7000 {
			t.Errorf("%s: %d polls, and looks that cost %v a day", name, polls, cost)
		}
	}
}

func TestABusyContainerCostsABoundedShare(t *testing.T) {
	for limit, rest := range map[int]time.Duration{0: busyRest, 12000: urgentRest} {
		step := 0
		_, cost := follow(time.Hour, func(time.Duration) load {
			step++
			return load{10000, 1000 + step%7, limit}
		}, func(model.Usage) {})
		if cost > 2*time.Hour/rest+time.Second {
			t.Errorf("under a limit of %d, looks cost %v an hour", limit, cost)
		}
	}
}

func TestALeakIsJudgedInTimeToLendAndSoonAfterItsLimit(t *testing.T) {
	for _, limit := range []int{100, 1000} {
		for _, live := range []int{5, 40, 70} {
			for begins := time.Minute; begins < time.Minute+idleSleep; begins += 370 * time.Millisecond {
				lent, passed := 0, 0
				follow(2*time.Minute, func(now time.Duration) load {
					return load{live * limit / 100, int(max(0, now-begins).Seconds() * float64(limit) * assumedLeak / 100), limit}
				}, func(u model.Usage) {
					percent := u.Used * 100 / limit
					if lent == 0 && percent >= max(50, live+5) {
						lent = percent
					}
					if passed == 0 && percent > 100 {
						passed = percent
					}
				})
				if lent == 0 || lent > 95 || passed == 0 || passed > 104 {
					t.Errorf("limit %d, %d%% alive, leaking from %v: judged at %d%% and %d%%", limit, live, begins, lent, passed)
				}
			}
		}
	}
}

func TestRetriesBackOff(t *testing.T) {
	for _, test := range []struct {
		retry, urgent bool
		attempts      int
		want          time.Duration
	}{
		{true, false, 0, 0},
		{true, false, 1, firstRetry},
		{true, false, 4, 8 * firstRetry},
		{true, false, 1000, lastRetry},
		{true, true, 1000, urgentRetry},
		{false, false, 1, refusedRetry},
		{false, true, 1, refusedUrgent},
	} {
		if got := (backoff{Skip: model.Skip{Retry: test.retry}, attempts: test.attempts, urgent: test.urgent}).retryAt(test.urgent); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestVisitsAreThrottledButKeepUpWithALimit(t *testing.T) {
	for _, test := range []struct {
		reason          policy.Reason
		limit, perRound int
	}{{policy.Evidence, 10000, visitRate}, {policy.Pressure, 10000, 10000 * assumedLeak / 100}} {
		synctest.Test(t, func(t *testing.T) {
			logged, granted := 0, 0
			w := &Watcher{limiters: newLimiters(), log: newLogger(func(string, map[string]string) { logged++ })}
			for range 100 {
				time.Sleep(time.Second)
				granted += len(w.throttle(slices.Repeat([]Outcome{{Decision: policy.Decision{Reason: test.reason}}}, 4000), test.limit))
			}
			if granted < 100*test.perRound || granted > 220*test.perRound || logged != 1 {
				t.Errorf("%s: %d visits in 100 s, and %d lines in the log", test.reason, granted, logged)
			}
		})
	}
}

func TestFrugalPaceIsOnlyForIdleContainers(t *testing.T) {
	const now = 10 * time.Minute // a multiple of every sleep
	for name, test := range map[string]struct {
		pace pace
		want time.Duration
	}{
		"idle":         {pace{usage: [3]model.Usage{{Used: 5, Max: 38000}}}, frugalSleep},
		"with zombies": {pace{dead: 1}, idleSleep},
		"moving":       {pace{moved: now}, idleSleep},
		"half full":    {pace{usage: [3]model.Usage{{Used: 500, Max: 1000}}}, shortSleep},
	} {
		test.pace.frugal = true
		if got := test.pace.sleep(now, settings.Default()); got != test.want {
			t.Errorf("%s: sleeps for %v, want %v", name, got, test.want)
		}
	}
}

func TestPollsConfirmOnlyASnapshotThatTheyAgreeWith(t *testing.T) {
	const taken = time.Hour
	s := model.Snapshot{Now: taken, Parents: make([]model.Parent, 1), Container: model.Limit{Usage: model.Usage{Used: 5}, Dead: 1}}
	for name, test := range map[string]struct {
		usage model.Usage
		dead  int
		age   time.Duration
		want  bool
	}{
		"the same":           {model.Usage{Used: 5}, 1, time.Second, true},
		"another has died":   {model.Usage{Used: 5}, 2, time.Second, false},
		"old":                {model.Usage{Used: 5}, 1, lively, false},
		"near a limit":       {model.Usage{Used: 5, Max: 8}, 1, time.Second, false},
		"no pids controller": {model.Usage{}, 1, time.Second, false},
	} {
		var p pace
		p.judged(s)
		p.polled(taken+test.age, test.usage, model.Usage{})
		p.counted(taken+test.age, test.dead, 0)
		if got := p.confirms(s, taken+test.age); got != test.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}
