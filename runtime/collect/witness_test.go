package collect

import (
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

// startWitness starts testdata/witness.c, below any limit.
func startWitness(t testing.TB, children int, mode string) *parent {
	t.Helper()
	program := fixture(t, "witness", "gcc", "-O1", "-pthread", "testdata/witness.c")
	p := start(t, children, exec.Command(program, append([]string{strconv.Itoa(children)}, strings.Fields(mode)...)...))
	p.calm = true
	return p
}

func (p *parent) figure() float64 {
	p.Helper()
	_ = p.cmd.Process.Signal(unix.SIGUSR1)
	return must(strconv.ParseFloat(p.next(), 64))
}

// visitInBatches asks one helper for each batch once, and returns how many children went.
func (p *parent) visitInBatches(size int) (collected int) {
	helper, memory := Helper{Spawn: (&spawner{}).spawn}, new(model.Tracing)
	defer helper.Close()
	req := p.request(nil)
	for batch := range slices.Chunk(p.dead, size) {
		var take []model.Zombie
		for _, child := range batch {
			take = append(take, model.Zombie{PID: child.PID, StartTime: child.StartTime})
		}
		pids, _ := helper.Collect(p.Context(), model.Parent{PID: p.pid, StartTime: req.Parent.StartTime, Cgroup: req.Cgroup}, take, Haste{Patience: longPatience}, memory)
		collected += len(pids)
	}
	return collected
}

func TestBelowALimitSomeMomentsAreNotTaken(t *testing.T) {
	reasons := map[string]string{
		"spin":             "until it rests",
		"epoll ms=3600000": "would put off the parent's timeout",
		"socket ms=600000": "would put off the parent's timeout",
	}
	each(t, slices.Collect(maps.Keys(reasons)), func(t *testing.T, traits string) {
		p := startC(t, 1, traits)
		p.calm = true
		if result := p.run(&spawner{}, p.request(p.dead)); len(result.Collected) > 0 || !strings.Contains(result.Detail, reasons[traits]) {
			t.Errorf("%+v", result)
		}
		p.calm = false
		p.collect(p.dead)
		p.checkUndisturbed()
	})
}

func TestBelowALimitOrdinaryWaitsAreTaken(t *testing.T) {
	each(t, []string{"futex", "sleep", "read", "socket", "epoll", "epoll ms=20", "epoll ms=700", "socket ms=700", "spin threads=1"}, func(t *testing.T, traits string) {
		p := startC(t, 10, traits)
		p.calm = true
		p.collect(p.dead)
		p.checkUndisturbed()
	})
}

// The kernel would queue such a signal for a traced main thread, and wake another for it.
func TestAnIgnoredSignalEndsNoWait(t *testing.T) {
	t.Parallel()
	p := startWitness(t, 100, "signals 300")
	if collected, interrupted := p.visitInBatches(1), p.figure(); collected == 0 || interrupted > 0 {
		t.Errorf("%v waits ended during %d collections", interrupted, collected)
	}
}

// BenchmarkSideEffects compares what a parent notices of its collections with
// what it notices in as long a time without any.
func BenchmarkSideEffects(b *testing.B) {
	for _, c := range []struct {
		mode, unit     string
		zombies, batch int
	}{
		{"nap 200", "short", 5000, 1},
		{"nap 5000", "short", 3000, 1},
		{"signals 300", "interrupted", 3000, 1},
		{"epoll 500", "µs-late", 60, 1},
		{"select 500", "µs-late", 1000, 1},
		{"select 2000", "µs-late", 8000, 8000},
	} {
		b.Run(c.mode, func(b *testing.B) {
			checkSparePIDs(b, c.zombies)
			for b.Loop() {
				alone, p := startWitness(b, 0, c.mode), startWitness(b, c.zombies, c.mode)
				b.ReportMetric(float64(p.visitInBatches(c.batch)), "collected")
				time.Sleep(2 * time.Second) // for the wait that is under way
				b.ReportMetric(p.figure(), c.unit)
				b.ReportMetric(alone.figure(), c.unit+"-alone")
			}
		})
	}
}
