package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	now     = 100 * time.Hour
	second  = time.Second
	minute  = time.Minute
	failure = 7 << 8
)

func ticks(moment time.Duration) uint64 { return uint64(moment / (second / procfs.TicksPerSecond)) }

// group is some zombies that were started, and died at once, a while ago.
type group struct {
	n      int
	ago    time.Duration
	status int
}

func holding(pid int, groups ...group) model.Parent {
	p := model.Parent{PID: pid}
	for _, g := range groups {
		for range g.n {
			z := model.Zombie{PID: pid*10000 + len(p.Zombies), StartTime: ticks(now - g.ago), Died: now - g.ago, Status: g.status}
			p.Zombies = append(p.Zombies, z)
		}
	}
	return p
}

func waiting(p model.Parent) model.Parent { return waited(0, p) }

func waited(ago time.Duration, p model.Parent) model.Parent {
	p.LastWait = now - ago
	return p
}

func lateBy(delay time.Duration, p model.Parent) model.Parent {
	p.LongestDelay = delay
	return p
}

// of100 is a limit of 100 pids.
func of100(used, dead int) model.Limit {
	return model.Limit{Usage: model.Usage{Used: used, Max: 100}, Dead: dead}
}

// passed is a limit of 100 pids that so many zombies too many have passed.
func passed(excess int) []model.Overrun {
	return []model.Overrun{{Detail: "the limit has been passed", Excess: excess, Least: 5}}
}

func bounded() settings.Settings {
	s := settings.Default()
	s.Collect = settings.CollectBounded
	return s
}

// brief renders decisions as "reason successes+failures", one for each parent.
func brief(t *testing.T, decisions []Decision) string {
	var parts []string
	for _, d := range decisions {
		failures := 0
		for _, z := range d.Take {
			failures += min(z.Status, 1)
		}
		if d.Detail == "" {
			t.Errorf("%s comes without a sentence", d.Reason)
		}
		parts = append(parts, strings.TrimSuffix(fmt.Sprintf("%s %d+%d", d.Reason, len(d.Take)-failures, failures), " 0+0"))
	}
	return strings.Join(parts, ", ")
}

func TestLeakers(t *testing.T) {
	grown := func(old int, age time.Duration) model.Parent {
		return holding(1, group{old, age, 0}, group{1, 2 * second, 0})
	}
	for _, test := range []struct {
		name   string
		parent model.Parent
		want   string
	}{
		{"at the mark", grown(255, 10*minute), "few"},
		{"over the mark", grown(256, 10*minute), "leaker 256+0"},
		{"younger than the grace", grown(1000, 4*minute), "young"},
		{"one batch", holding(1, group{1000, 60 * minute, 0}), "not-growing"},
		{"grew for less than a grace", holding(1, group{500, 60 * minute, 0}, group{500, 56 * minute, 0}), "not-growing"},
		{"the newest may be on its way out", holding(1, group{500, 60 * minute, 0}, group{1, 0, 0}), "young"},
		{"only the old ones go", holding(1, group{100, 10 * minute, 0}, group{200, minute, 0}), "leaker 100+0"},
		{"failures stay if they fit", holding(1, group{200, 20 * minute, failure}, group{100, 10 * minute, 0}, group{1, minute, 0}), "leaker 100+0"},
		{"failures go down to the mark", holding(1, group{300, 20 * minute, failure}, group{10, 10 * minute, 0}, group{1, minute, 0}), "leaker 10+45"},
		{"waiting", waiting(grown(1023, 10*minute)), "waiting"},
		{"waiting, though not at this look", waited(4*minute, grown(300, 10*minute)), "waiting"},
		{"waited long ago", waited(6*minute, grown(300, 10*minute)), "leaker 300+0"},
		{"waiting is no excuse for ever", waiting(grown(1024, 10*minute)), "leaker 1024+0"},
		{"known to wait late", lateBy(8*minute, grown(1000, 15*minute)), "late-waiter"},
		{"far later than its habit", lateBy(8*minute, grown(1000, 17*minute)), "leaker 1000+0"},
		{"a habit is no excuse for ever", lateBy(10*time.Hour, grown(1000, 61*minute)), "leaker 1000+0"},
	} {
		in := Input{Snapshot: model.Snapshot{Now: now, Parents: []model.Parent{test.parent}}, Settings: bounded()}
		if got := brief(t, Decide(in)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
		if in.Settings = settings.Default(); brief(t, Decide(in)) != "unproven" {
			t.Errorf("%s: by default it is %q", test.name, brief(t, Decide(in)))
		}
		if in.Settings.MaxZombiesSet = true; brief(t, Decide(in)) != test.want {
			t.Errorf("%s: with max-zombies set it is %q", test.name, brief(t, Decide(in)))
		}
	}
}

func TestPastALimit(t *testing.T) {
	still := func(pid, n int) model.Parent { return holding(pid, group{n, minute, 0}) }
	failing := func(pid, n int) model.Parent { return holding(pid, group{n, minute, failure}) }
	reporting := failing(1, 90)
	reporting.ReportsLostStatus = true
	type parents = []model.Parent
	for _, test := range []struct {
		name     string
		overruns []model.Overrun
		parents  parents
		stuck    int
		want     string
	}{
		{name: "full, but not passed", parents: parents{still(1, 99)}, want: "unproven"},
		{name: "passed", overruns: passed(51), parents: parents{still(1, 99)}, want: "pressure 51+0"},
		{name: "relief counts for both limits", overruns: append(passed(51), passed(60)...), parents: parents{still(1, 99)}, want: "pressure 60+0"},
		{name: "a fork failed", overruns: []model.Overrun{{Detail: "a fork failed", Excess: 50, ForkFailed: true}}, parents: parents{still(1, 99)}, want: "fork-failed 50+0"},
		{name: "threads are the trouble", overruns: passed(51), parents: parents{still(1, 4)}, want: "unproven"},
		{name: "the largest pile pays", overruns: passed(51), parents: parents{still(1, 70), still(2, 20)}, want: "pressure 51+0, unproven"},
		{name: "then the next", overruns: passed(51), parents: parents{still(1, 40), still(2, 30), still(3, 20)}, want: "pressure 40+0, pressure 11+0, unproven"},
		{name: "the largest cannot pay", overruns: passed(51), parents: parents{still(1, 70), still(2, 20)}, stuck: 1, want: "pressure 51+0, pressure 20+0"},
		{name: "the largest is about to pay", overruns: passed(51), parents: parents{holding(1, group{70, 0, 0}), still(2, 20)}, want: "unproven, unproven"},
		{name: "failures stay", overruns: passed(51), parents: parents{failing(1, 90)}, want: "keeps-failures"},
		{name: "successes go without them", overruns: passed(51), parents: parents{holding(1, group{70, minute, failure}, group{20, minute, 0})}, want: "pressure 20+0"},
		{name: "nobody pays for them", overruns: passed(51), parents: parents{failing(1, 70), still(2, 20)}, want: "keeps-failures, unproven"},
		{name: "a lost failure would be an error", overruns: passed(51), parents: parents{reporting}, want: "pressure 0+51"},
	} {
		in := Input{
			Snapshot: model.Snapshot{Now: now, Overruns: test.overruns, Parents: test.parents},
			Settings: settings.Default(),
			Stuck:    map[int]bool{test.stuck: true},
		}
		if got := brief(t, Decide(in)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestWhatIsLent(t *testing.T) {
	successes := func(n int) model.Parent { return holding(1, group{n, 0, 0}) }
	for _, test := range []struct {
		name   string
		limit  model.Limit
		parent model.Parent
		edit   func(*Input)
		want   int
	}{
		{name: "far from the limit", limit: of100(49, 45), parent: successes(45)},
		{name: "what zombies hold", limit: of100(70, 30), parent: successes(30), want: 30},
		{name: "half at most", limit: of100(95, 90), parent: successes(90), want: 50},
		{name: "nothing for threads", limit: of100(100, 2), parent: successes(2)},
		{name: "nothing for failures that stay", limit: of100(95, 90), parent: holding(1, group{90, 0, failure})},
		{name: "nothing for a parent that cannot be collected from", limit: of100(95, 90), parent: successes(90), edit: func(in *Input) { in.Stuck = map[int]bool{1: true} }},
		{name: "off", limit: of100(95, 90), parent: successes(90), edit: func(in *Input) { in.Settings.Collect = settings.CollectOff }},
		{name: "report-only", limit: of100(95, 90), parent: successes(90), edit: func(in *Input) { in.Settings.LeftAlone = "report-only" }},
		{name: "forbidden", limit: of100(95, 90), parent: successes(90), edit: func(in *Input) { in.Settings.LendPids = false }},
	} {
		in := Input{Snapshot: model.Snapshot{Now: now, Parents: []model.Parent{test.parent}}, Settings: settings.Default()}
		if test.edit != nil {
			test.edit(&in)
		}
		if got := Loan(in, test.limit); got != test.want {
			t.Errorf("%s: lends %d, want %d", test.name, got, test.want)
		}
	}
}

func TestModes(t *testing.T) {
	parents := []model.Parent{holding(1, group{2, 6 * minute, failure}, group{3, 5 * minute, 0}, group{80, 5 * second, 0}, group{1, 0, 0})}
	for _, test := range []struct {
		name                   string
		edit                   func(*settings.Settings)
		roomy, tight, manually string
	}{
		{"auto", func(*settings.Settings) {}, "unproven", "pressure 31+0", "manual 83+2"},
		{"no zombies allowed", func(s *settings.Settings) { s.MaxZombies, s.MaxZombiesSet = 0, true }, "leaker 0+2", "pressure 29+2", "manual 83+2"},
		{"eager", func(s *settings.Settings) { s.Collect = settings.CollectEager }, "eager 3+2", "pressure 29+2", "manual 83+2"},
		{"eager, long grace", func(s *settings.Settings) { s.Collect, s.Grace = settings.CollectEager, time.Hour }, "young", "pressure 31+0", "manual 83+2"},
		{"off", func(s *settings.Settings) { s.Collect = settings.CollectOff }, "off", "off", "manual 83+2"},
		{"left alone", func(s *settings.Settings) { s.LeftAlone = "report-only" }, "left-alone", "left-alone", "left-alone"},
		{"disabled", func(s *settings.Settings) { s.Disabled = true }, "left-alone", "left-alone", "left-alone"},
	} {
		in := Input{Snapshot: model.Snapshot{Now: now, Parents: parents}, Settings: settings.Default()}
		test.edit(&in.Settings)
		got := []string{brief(t, Decide(in)), "", brief(t, Manual(in))}
		in.Snapshot.Overruns = passed(31)
		got[1] = brief(t, Decide(in))
		if want := []string{test.roomy, test.tight, test.manually}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", test.name, got, want)
		}
	}
}

func TestDueSaysWhenTimeAloneChangesTheAnswer(t *testing.T) {
	eager := settings.Default()
	eager.Collect = settings.CollectEager
	for name, in := range map[string]Input{
		"eager":  {Settings: eager, Snapshot: model.Snapshot{Parents: []model.Parent{holding(1, group{1, minute, 0})}}},
		"leaker": {Settings: bounded(), Snapshot: model.Snapshot{Parents: []model.Parent{holding(1, group{300, 9 * minute, 0}, group{1, 0, 0})}}},
		"passed": {Settings: settings.Default(), Snapshot: model.Snapshot{
			Overruns: passed(50), Parents: []model.Parent{holding(1, group{90, 0, 0})},
		}},
	} {
		in.Snapshot.Now = now
		due := Decide(in)[0].Due
		in.Snapshot.Now = due - 1
		before := Decide(in)[0]
		in.Snapshot.Now = due
		if after := Decide(in)[0]; len(before.Take) > 0 || len(after.Take) == 0 {
			t.Errorf("%s: takes %d just before it is due, and %d then", name, len(before.Take), len(after.Take))
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint("zombies=", n), func(b *testing.B) {
			in := Input{Settings: settings.Default(), Snapshot: model.Snapshot{
				Now:      now,
				Overruns: passed(n / 2),
				Parents:  []model.Parent{holding(1, group{n - 1, minute, 0}, group{1, 0, 0})},
			}}
			for b.Loop() {
				Decide(in)
			}
		})
	}
}
