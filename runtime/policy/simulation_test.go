package policy

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// program is a parent in a simulated container.
type program struct {
	every time.Duration // between starts
	total int           // children to start; 0 for no end
	life  time.Duration // of a child: between half of this and all of it
	// delay says how long the parent leaves a dead child; nil for ever.
	delay   func(w *world, child model.Zombie) time.Duration
	waiting bool

	model.Parent
	next     time.Duration
	started  int
	children []child
	robbed   int
}

type child struct {
	model.Zombie
	dies time.Duration
}

// world is a container, and a census that like the real one sees it only now
// and then, and a helper that takes a while.
type world struct {
	t        *testing.T
	random   *rand.Rand
	settings settings.Settings
	limit    model.Limit
	threads  int
	programs []*program

	now, nextScan time.Duration
	refused, peak int
}

const boot = time.Hour

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.random.Int64N(int64(high-low)+1))
}

func (w *world) run(length time.Duration) {
	w.now = boot
	for w.now < boot+length {
		w.advance(max(w.nextScan, w.now))
		in := Input{Snapshot: w.scan(), Settings: w.settings}
		decisions := Decide(in)
		w.limit.Lent = Loan(in, in.Snapshot.Container)
		w.advance(w.now + w.between(0, 300*time.Millisecond))
		for i, d := range decisions {
			w.collect(w.programs[i], d)
		}
		w.nextScan = w.now + w.between(2*second, 5*second)
		if w.limit.Max > 0 {
			w.nextScan = w.now + w.between(0, 250*time.Millisecond)
		}
	}
}

func (w *world) advance(until time.Duration) {
	for _, p := range w.programs {
		if p.delay != nil {
			p.children = slices.DeleteFunc(p.children, func(c child) bool {
				delay := p.delay(w, c.Zombie)
				done := delay >= 0 && c.dies+delay <= until
				if done && c.Died > 0 {
					p.LongestDelay = max(p.LongestDelay, w.now-c.Died)
				}
				return done
			})
		}
	}
	w.count()
	for _, p := range w.programs {
		for p.next = max(p.next, boot); p.next <= until && (p.total == 0 || p.started < p.total); p.next += p.every {
			if w.limit.Max > 0 && w.limit.Used >= w.limit.Max+w.limit.Lent {
				w.refused++
				continue
			}
			p.started++
			w.limit.Used++
			z := model.Zombie{PID: p.started, StartTime: ticks(p.next), Status: failure * (w.random.IntN(4) / 3)}
			p.children = append(p.children, child{z, p.next + w.between(p.life/2, p.life)})
		}
	}
	w.now = until
}

func (w *world) count() {
	w.limit.Used = w.threads
	for _, p := range w.programs {
		w.limit.Used += len(p.children)
	}
}

func (w *world) scan() model.Snapshot {
	s := model.Snapshot{Now: w.now, Container: w.limit}
	for i, p := range w.programs {
		if p.waiting && w.random.IntN(2) == 0 { // a scan may miss the wait
			p.LastWait = w.now
		}
		parent := model.Parent{PID: i + 1, LastWait: p.LastWait, LongestDelay: p.LongestDelay, ReportsLostStatus: true}
		for j := range p.children {
			parent.LastStart = p.children[j].Started()
			if c := &p.children[j]; c.dies <= w.now {
				if c.Died == 0 {
					c.Died = w.now
				}
				parent.Zombies = append(parent.Zombies, c.Zombie)
			}
		}
		slices.SortStableFunc(parent.Zombies, func(a, b model.Zombie) int { return int(a.Died - b.Died) })
		s.Parents = append(s.Parents, parent)
	}
	if s.Container.Dead = s.Zombies(); w.limit.Max > 0 && w.limit.Used > w.limit.Max {
		s.Overruns = []model.Overrun{{Excess: w.limit.Used - w.limit.Max/2, Least: w.limit.Least()}}
	}
	w.peak = max(w.peak, s.Container.Dead)
	return s
}

// collect also checks what must hold for every decision.
func (w *world) collect(p *program, d Decision) {
	taken := map[int]bool{}
	for _, z := range d.Take {
		if taken[z.PID] || w.now-z.Died < Settle {
			w.t.Fatalf("%s takes %+v twice, or too young, at %v", d.Reason, z, w.now)
		}
		taken[z.PID] = true
	}
	p.children = slices.DeleteFunc(p.children, func(c child) bool { return taken[c.PID] })
	p.robbed += len(taken)
	w.count()
}

// simulate runs a scene under default settings with a number of seeds.
func simulate(t *testing.T, name string, scene func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		for seed := uint64(0); seed < 4 && !t.Failed(); seed++ {
			scene(t, &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), settings: settings.Default(), threads: 6})
			if t.Failed() {
				t.Log("with seed", seed)
			}
		}
	})
}

func TestSimulatedLeakersStayBounded(t *testing.T) {
	for name, p := range map[string]program{
		"forgets all":                 {},
		"children live a while":       {life: minute},
		"always waiting for one more": {waiting: true},
		"waits for every other one": {delay: func(_ *world, z model.Zombie) time.Duration {
			return time.Duration(z.PID%2*2-1) * second
		}},
		"waits, but falls ever further behind": {delay: func(_ *world, z model.Zombie) time.Duration {
			return 9 * (z.Started() - boot)
		}},
	} {
		simulate(t, name, func(t *testing.T, w *world) {
			p := p
			p.every = w.between(3*second, 6*second)
			w.programs, w.settings = []*program{&p}, bounded()
			w.run(2 * time.Hour)
			bound := w.settings.MaxZombies
			if p.waiting {
				bound *= waitingAllowance
			} else if p.LongestDelay > minute {
				bound = max(bound, int(maxPatience*w.settings.Grace/p.every))
			}
			if w.peak > bound+20 {
				t.Errorf("of %d children, %d piled up; want at most %d", p.started, w.peak, bound)
			}
		})
	}
}

func TestSimulatedLeakersKeepForkingAtTheLimit(t *testing.T) {
	for name, parents := range map[string]int{"one": 1, "three": 3, "a pool": 20} {
		simulate(t, name, func(t *testing.T, w *world) {
			w.limit.Max = 100 * (1 + w.random.IntN(4))
			w.threads = w.limit.Max * []int{5, 20, 40}[w.random.IntN(3)] / 100
			fastest := second * 100 / time.Duration(20*w.limit.Max) * time.Duration(parents)
			for range parents {
				w.programs = append(w.programs, &program{every: fastest * time.Duration(1+w.random.IntN(3)), life: second / 2, next: boot + w.between(0, fastest)})
			}
			w.run(3 * minute)
			if w.refused > 0 {
				t.Errorf("%d forks failed under a limit of %d with %d threads", w.refused, w.limit.Max, w.threads)
			}
		})
	}
	simulate(t, "children that live for ten seconds", func(t *testing.T, w *world) {
		w.limit.Max = 100
		w.programs = []*program{{every: 200 * time.Millisecond, life: 10 * second}}
		w.run(3 * minute)
		if w.refused > 0 {
			t.Errorf("%d forks failed", w.refused)
		}
	})
	simulate(t, "too fast to catch, but gets going again", func(t *testing.T, w *world) {
		w.limit.Max = 100
		p := &program{every: w.between(10*time.Millisecond, 20*time.Millisecond)}
		w.programs = []*program{p}
		w.run(minute)
		if p.started < 5*w.limit.Max {
			t.Errorf("it could start only %d children", p.started)
		}
	})
}

func TestSimulatedLateWaitersLoseNothing(t *testing.T) {
	grace := settings.Default().Grace
	for name, scene := range map[string]func(w *world) program{
		"batch":         func(*world) program { return program{every: time.Millisecond, total: 200, life: minute} },
		"huge batch":    func(*world) program { return program{every: time.Millisecond, total: 600, life: 20 * minute} },
		"slow launcher": func(w *world) program { return program{every: w.between(3*second, 8*second), total: 256} },
		"large launch within one grace": func(*world) program {
			return program{every: (grace - second) / 600, total: 600}
		},
		"launcher behind a blocked waiter": func(*world) program { return program{every: 2 * second, total: 600, waiting: true} },
		"batch near the limit": func(w *world) program {
			w.limit.Max = 240
			return program{every: w.between(time.Millisecond, 200*time.Millisecond), total: 200}
		},
		"quick batch that fills the limit": func(w *world) program {
			w.limit.Max = 206
			return program{every: w.between(time.Millisecond, 9*time.Millisecond), total: 200}
		},
		"slow batch that fills the limit": func(w *world) program {
			w.limit.Max = 206
			return program{every: 500 * time.Millisecond, total: 200}
		},
		"long sweep": func(*world) program { return program{every: 600 * time.Millisecond, total: 2000} },
		"threads fill the limit": func(w *world) program {
			w.limit.Max, w.threads = 100, 85
			return program{every: 5 * second, total: 14}
		},
		"sweeps now and then, under more and more load": func(w *world) program {
			return program{every: 2 * second, delay: func(_ *world, z model.Zombie) time.Duration {
				period := 8 * minute // 240 children
				if z.Started()-boot >= period {
					period = 12 * minute // 360
				}
				return period - (z.Started()-boot)%period
			}}
		},
	} {
		simulate(t, name, func(t *testing.T, w *world) {
			p := scene(w)
			w.programs = []*program{&p}
			if w.limit.Max > 0 {
				w.run(2 * minute)
			} else {
				w.run(30 * minute)
			}
			if p.robbed > 0 || w.peak < 14 {
				t.Errorf("it lost %d statuses, and held at most %d zombies", p.robbed, w.peak)
			}
		})
	}
	simulate(t, "beside a leaker at the limit", func(t *testing.T, w *world) {
		w.limit.Max = 100
		batch, launcher := &program{every: time.Millisecond, total: 20}, &program{every: 10 * second, total: 10}
		w.programs = []*program{{every: w.between(200*time.Millisecond, second)}, batch, launcher}
		w.run(3 * minute)
		if batch.robbed+launcher.robbed+w.refused > 0 {
			t.Errorf("they lost %d and %d statuses, and %d forks failed", batch.robbed, launcher.robbed, w.refused)
		}
	})
}
