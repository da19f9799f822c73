package agent

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

func podContainer(pod, name string, zombies int, collected uint64) record.Target {
	c := record.Target{
		Identity: record.Identity{ID: pod + name, Pod: record.Pod{Namespace: "shop", Name: pod}, Name: name}, State: record.Running, Shim: record.OurShim,
		Census: &model.Census{Zombies: zombies}, Totals: &model.Totals{Collected: collected},
		LastCollected: &model.Exit{ParentName: "guilty", Name: "wc"},
	}
	if zombies > 0 {
		c.Parents = []model.Pile{{Name: "guilty", Zombies: zombies}}
	}
	return c
}

func defaultLeaks() *leaks {
	return &leaks{zombies: 20, after: 5 * time.Minute, every: 30 * time.Minute}
}

func TestWhenAPodIsWarned(t *testing.T) {
	one := func(zombies int, collected uint64) []record.Target {
		return []record.Target{podContainer("web", "app", zombies, collected)}
	}
	for name, test := range map[string]struct {
		at        func(minute int) []record.Target
		downUntil int // the API server
		want      []int
	}{
		"a few zombies for ever":    {func(int) []record.Target { return one(19, 0) }, 0, nil},
		"batches that end":          {func(m int) []record.Target { return one(m%5*100, 0) }, 0, nil},
		"a pile that lasts":         {func(int) []record.Target { return one(20, 0) }, 0, []int{5, 35, 65}},
		"one collection":            {func(m int) []record.Target { return one(0, uint64(min(m/10, 1))) }, 0, []int{10}},
		"constant collections":      {func(m int) []record.Target { return one(0, uint64(m)) }, 0, []int{1, 31, 61}},
		"the API server comes back": {func(int) []record.Target { return one(0, 7) }, 12, []int{12}},
		"two leakers in one pod": {func(int) []record.Target {
			return append(one(50, 0), podContainer("web", "proxy", 50, 0))
		}, 0, []int{5, 35, 65}},
		"a container that keeps restarting": {func(m int) []record.Target {
			return []record.Target{podContainer("web", strconv.Itoa(m), 0, 1)}
		}, 0, []int{0, 30, 60}},
		"a pod that cannot fork": {func(m int) []record.Target {
			c := one(90, 0)
			c[0].Pids = model.Pids{Used: 100, Limit: 100, FailedForks: uint64(min(m, 1))}
			return c
		}, 0, []int{1, 31, 61}},
		"no pod": {func(int) []record.Target { return []record.Target{podContainer("", "app", 50, 1)} }, 0, nil},
	} {
		l := defaultLeaks()
		var got []int
		for minute := range 70 {
			now := time.Unix(0, 0).Add(time.Duration(minute) * time.Minute)
			for _, w := range l.due(test.at(minute), now) {
				if !strings.Contains(w.message(), `"guilty"`) {
					t.Errorf("%s: the program is not named: %s", name, w.message())
				}
				if minute >= test.downUntil {
					l.posted(w, now)
					got = append(got, minute)
				}
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: warned in minutes %v, want %v", name, got, test.want)
		}
		if l.due(nil, time.Unix(0, 0).Add(24*time.Hour)); len(l.containers)+len(l.quietUntil) != 0 {
			t.Errorf("%s: pods that are gone are remembered", name)
		}
	}
}

func TestManyLeakingPodsTakeTurns(t *testing.T) {
	var containers []record.Target
	for i := range 110 {
		containers = append(containers, podContainer(strconv.Itoa(i), "app", 0, 1))
	}
	l, warned := defaultLeaks(), map[string]int{}
	for round := range 40 {
		now := time.Unix(int64(15*round), 0)
		warnings := l.due(containers, now)
		if len(warnings) > maxWarnings {
			t.Errorf("%d warnings at once", len(warnings))
		}
		for _, w := range warnings {
			l.posted(w, now)
			warned[w.container.Pod.Name]++
		}
	}
	for _, c := range containers {
		if warned[c.Pod.Name] != 1 {
			t.Errorf("pod %s was warned %d times", c.Pod.Name, warned[c.Pod.Name])
		}
	}
}

func TestARestartedAgentDoesNotRepeatOldNews(t *testing.T) {
	l := defaultLeaks()
	l.started = time.Now()
	c := podContainer("web", "app", 15, 7)
	c.LastCollected.Time = l.started.Add(-time.Hour)
	c.Pids = model.Pids{Used: 30, Limit: 100, FailedForks: 4}
	for range 2 {
		if warnings := l.due([]record.Target{c}, l.started); len(warnings) > 0 {
			t.Fatalf("it warns of %q", warnings[0].message())
		}
	}
	c.Totals.Collected++
	c.LastCollected.Time = l.started.Add(time.Minute)
	if warnings := l.due([]record.Target{c}, c.LastCollected.Time); len(warnings) != 1 {
		t.Errorf("%d warnings of a new collection", len(warnings))
	}
}

// story plays one reading a minute, and returns the events as "minute reason: message".
func story(minutes int, at func(minute int) record.Target) (events []string) {
	l := defaultLeaks()
	for minute := range minutes {
		now := time.Unix(0, 0).Add(time.Duration(minute) * time.Minute)
		for _, n := range l.due([]record.Target{at(minute)}, now) {
			l.posted(n, now)
			events = append(events, fmt.Sprintf("%d %s: %s", minute, n.reason, n.message()))
		}
	}
	return events
}

func TestAnEventThatIsOvertakenIsFollowedUp(t *testing.T) {
	own := func(zombies int, collected uint64) record.Target {
		c := podContainer("web", "app", zombies, collected)
		for i := range c.Parents {
			c.Parents[i].Cause = model.OwnChildren
			c.Parents[i].Reason = "unproven"
			c.Parents[i].Children = []model.Children{{Name: "wc", Count: zombies}}
		}
		c.Pids = model.Pids{Used: uint64(zombies) + 10, Limit: 100}
		return c
	}
	rehearsed := func(zombies, would int, waited uint64) record.Target {
		c := own(zombies, 0)
		c.Settings = &settings.Settings{Collect: settings.CollectOff, Rehearsal: settings.CollectEager}
		c.WaitedAfterAll = waited
		for i := range c.Parents {
			c.Parents[i].Forecast = &model.Forecast{WouldCollect: would, Reason: "eager", Detail: "collect is eager"}
		}
		return c
	}
	for name, test := range map[string]struct {
		at   func(minute int) record.Target
		want []string // patterns
	}{
		"a batch that ends": {
			func(m int) record.Target { return own(50*when(m < 8), 0) },
			[]string{`^5 ZombieLeak: .*may yet wait.*Next, on the node: reapctl explain`, `^8 ZombiesGone: .*holds 0 of the 50`},
		},
		"forks fail, and the zombies are collected": {
			func(m int) record.Target {
				c := own(90-60*when(m > 1), uint64(60*when(m > 1)))
				c.Pids.FailedForks = uint64(min(m, 2))
				return c
			},
			[]string{`^1 ZombieLeak: .*Forks have failed.*every fork fails`, `^2 ZombiesCollected: .*collected 60 zombies. There is room to fork again.*Fix: `},
		},
		"a pile that goes on to fill its limit": {
			func(m int) record.Target {
				c := own(30+60*when(m >= 10), 0)
				c.Pids.FailedForks = uint64(max(m-9, 0))
				return c
			},
			[]string{`^5 ZombieLeak: .*may yet wait`, `^10 ZombieLeak: .*Forks have failed.*Next, on the node: reapctl collect shop/web/app$`},
		},
		"forks that fail again and again": {
			func(m int) record.Target {
				c := own(90, uint64(m/2))
				c.Pids.FailedForks = uint64(m)
				return c
			},
			[]string{`^1 ZombieLeak`, `^2 ZombiesCollected`, `^3 ZombieLeak`, `^4 ZombiesCollected`},
		},
		"a rehearsal that misjudges": {
			func(m int) record.Target {
				if m < 3 {
					return rehearsed(10, 10*when(m > 0), 0)
				}
				return rehearsed(0, 0, 10)
			},
			[]string{`^1 ZombieLeak: .*report-only.*would have collected 10 of 10 \(eager\)`, `^3 ReapshimWouldMisjudge: .*10 zombies that the program then waited for`, `^4 ZombiesGone`},
		},
	} {
		events := story(30, test.at)
		matches := func(event, pattern string) bool { return regexp.MustCompile(pattern).MatchString(event) }
		if !slices.EqualFunc(events, test.want, matches) || strings.Contains(strings.Join(events, ""), "does not wait") {
			t.Errorf("%s: the events are\n%s", name, strings.Join(events, "\n"))
		}
	}
}

func when(condition bool) int { return int(oneIf(condition)) }
