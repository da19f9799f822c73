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

func failedAt(ago time.Duration, limit model.Limit) model.Limit {
	limit.LastFailure = now - ago
	return limit
}

// peaked is a limit that was full a moment ago, with so many zombies.
func peaked(dead int, limit model.Limit) model.Limit {
	limit.DeadAtFailure = dead
	return failedAt(second, limit)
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
		in := Input{Snapshot: model.Snapshot{Now: now, Parents: []model.Parent{test.parent}}, Settings: settings.Default()}
		if got := brief(t, Decide(in)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestPressure(t *testing.T) {
	growing := func(pid, n int) model.Parent { return holding(pid, group{n - 1, 5 * second, 0}, group{1, 0, 0}) }
	still := func(pid, n int) model.Parent { return holding(pid, group{n, minute, 0}) }
	type parents = []model.Parent
	for _, test := range []struct {
		name           string
		container, pod model.Limit
		parents        parents
		stuck          int
		want           string
	}{
		{name: "no limit", container: model.Limit{Usage: model.Usage{Used: 95}, Dead: 90}, parents: parents{growing(1, 90)}, want: "few"},
		{name: "room left", container: of100(87, 80), parents: parents{growing(1, 80)}, want: "few"},
		{name: "growing", container: of100(88, 80), parents: parents{growing(1, 80)}, want: "pressure 29+0"},
		{name: "the pod's limit", pod: of100(88, 80), parents: parents{growing(1, 80)}, want: "pressure 29+0"},
		{name: "relief counts for both limits", container: of100(88, 80), pod: of100(98, 80), parents: parents{growing(1, 80)}, want: "pressure 29+0"},
		{name: "a batch", container: of100(99, 90), parents: parents{holding(1, group{90, 3 * second, 0})}, want: "few"},
		{name: "grew long ago", container: of100(99, 90), parents: parents{holding(1, group{45, 2 * minute, 0}, group{45, minute, 0})}, want: "few"},
		{name: "threads are the trouble", container: of100(97, 14), parents: parents{growing(1, 14)}, want: "few"},
		{name: "another container is the trouble", pod: failedAt(0, of100(100, 90)), parents: parents{growing(1, 4)}, want: "few"},
		{
			name: "successes first", container: of100(88, 80), want: "pressure 20+9",
			parents: parents{holding(1, group{59, 9 * second, failure}, group{20, 5 * second, 0}, group{1, 0, 0})},
		},
		{name: "waiting", container: of100(91, 80), parents: parents{waiting(growing(1, 80))}, want: "few"},
		{name: "waiting, nearly full", container: of100(92, 80), parents: parents{waiting(growing(1, 80))}, want: "pressure 33+0"},
		{name: "the culprit pays", container: of100(95, 90), parents: parents{growing(1, 70), growing(2, 10), still(3, 10)}, want: "pressure 36+0, few, few"},
		{name: "the culprit cannot pay", container: of100(95, 90), parents: parents{growing(1, 70), growing(2, 20)}, stuck: 1, want: "pressure 69+0, pressure 19+0"},
		{name: "a small share of the pod", pod: of100(92, 80), parents: parents{growing(1, 16)}, want: "pressure 15+0"},
		{name: "a fork failed", container: failedAt(second, of100(80, 70)), parents: parents{still(1, 70)}, want: "fork-failed 21+0"},
		{name: "a fork failed long ago", container: failedAt(minute, of100(100, 90)), parents: parents{still(1, 90)}, want: "few"},
		{name: "a fork failed, room again", container: failedAt(second, of100(79, 70)), parents: parents{still(1, 70)}, want: "few"},
		{name: "a short peak", container: peaked(70, of100(72, 70)), parents: parents{still(1, 70)}, want: "fork-failed 41+0"},
		{name: "a short peak, dealt with", container: peaked(70, of100(32, 30)), parents: parents{still(1, 30)}, want: "few"},
		{
			name: "a pool", container: of100(88, 80), want: "pressure 19+0, pressure 10+0, few, few, few",
			parents: parents{still(1, 19), still(2, 19), still(3, 19), still(4, 19), holding(5, group{4, 0, 0})},
		},
		{name: "a pool that stands still", container: of100(99, 76), parents: parents{still(1, 18), still(2, 18), still(3, 18)}, want: "few, few, few"},
		{name: "a fork failed for threads", container: failedAt(0, of100(100, 9)), parents: parents{still(1, 9)}, want: "few"},
		{name: "a fork failed, all young", container: failedAt(0, of100(100, 90)), parents: parents{holding(1, group{90, second, 0})}, want: "few"},
		{name: "a waiting parent pays last", container: failedAt(0, of100(100, 90)), parents: parents{waiting(still(1, 60)), still(2, 30)}, want: "few, fork-failed 30+0"},
	} {
		in := Input{
			Snapshot: model.Snapshot{Now: now, Container: test.container, Pod: test.pod, Parents: test.parents},
			Settings: settings.Default(),
			Stuck:    map[int]bool{test.stuck: true},
		}
		if got := brief(t, Decide(in)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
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
		{"auto", func(*settings.Settings) {}, "few", "pressure 31+0", "manual 83+2"},
		{"no zombies allowed", func(s *settings.Settings) { s.MaxZombies = 0 }, "leaker 0+2", "pressure 29+2", "manual 83+2"},
		{"eager", func(s *settings.Settings) { s.Collect = settings.CollectEager }, "eager 3+2", "pressure 29+2", "manual 83+2"},
		{"eager, long grace", func(s *settings.Settings) { s.Collect, s.Grace = settings.CollectEager, time.Hour }, "young", "pressure 31+0", "manual 83+2"},
		{"off", func(s *settings.Settings) { s.Collect = settings.CollectOff }, "off", "off", "manual 83+2"},
		{"left alone", func(s *settings.Settings) { s.LeftAlone = "report-only" }, "left-alone", "left-alone", "left-alone"},
		{"disabled", func(s *settings.Settings) { s.Disabled = true }, "left-alone", "left-alone", "left-alone"},
	} {
		in := Input{Snapshot: model.Snapshot{Now: now, Parents: parents}, Settings: settings.Default()}
		test.edit(&in.Settings)
		got := []string{brief(t, Decide(in)), "", brief(t, Manual(in))}
		in.Snapshot.Container = of100(90, 86)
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
		"leaker": {Settings: settings.Default(), Snapshot: model.Snapshot{Parents: []model.Parent{holding(1, group{300, 9 * minute, 0}, group{1, 0, 0})}}},
		"failed": {Settings: settings.Default(), Snapshot: model.Snapshot{
			Container: failedAt(0, of100(100, 90)), Parents: []model.Parent{holding(1, group{90, 0, 0})},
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
				Now:       now,
				Container: model.Limit{Usage: model.Usage{Used: n, Max: n}, Dead: n},
				Parents:   []model.Parent{holding(1, group{n - 1, minute, 0}, group{1, 0, 0})},
			}}
			for b.Loop() {
				Decide(in)
			}
		})
	}
}
