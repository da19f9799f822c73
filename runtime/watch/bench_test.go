package watch

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/internal/fakecontainer"
	"github.com/reapshim/reapshim/runtime/settings"
)

// BenchmarkStart is what a watcher adds to a container's start and end.
func BenchmarkStart(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		w, err := Start(Config{Container: census.Container{PID: os.Getpid()}, Settings: settings.Default})
		if err != nil {
			b.Fatal(err)
		}
		w.Stop()
	}
}

// BenchmarkIdle is the CPU time of a process that does nothing but watch one
// idle container, wake-ups included. An operation is one longest sleep; it
// takes -benchtime=25x to include a walk through every process.
func BenchmarkIdle(b *testing.B) {
	for _, container := range []struct {
		name, command string
		limit         int
	}{
		{"small", "sleepers 3", 0},
		{"live=1000", "sleepers 1000", 0},
		{"zombies-near-the-limit", "zombies 80 0", 100},
	} {
		b.Run(container.name, func(b *testing.B) {
			g := fakecontainer.NewCgroup(b)
			p := g.Start(b)
			p.Do(b, "%s", container.command)
			if container.limit > 0 {
				g.Limit(b, container.limit)
			}
			w, err := Start(Config{Container: census.Container{PID: p.PID, CgroupsPath: string(g)}, Settings: settings.Default})
			if err != nil {
				b.Fatal(err)
			}
			defer w.Stop()
			time.Sleep(firstPoll + lively)

			b.ReportAllocs()
			before := cpuTime(b)
			for b.Loop() {
				time.Sleep(idleSleep)
			}
			b.ReportMetric(100*float64(cpuTime(b)-before)/float64(b.Elapsed()), "%core")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var used unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used); err != nil {
		b.Fatal(err)
	}
	return time.Duration(used.Nano())
}
