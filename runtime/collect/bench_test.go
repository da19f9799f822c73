package collect

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/runtime/procfs"
)

func BenchmarkCollect(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run("zombies="+strconv.Itoa(n), func(b *testing.B) { benchmark(b, n, "futex") })
	}
}

func BenchmarkStop(b *testing.B) {
	for _, traits := range []string{"epoll", "spin", "epoll threads=1000"} {
		b.Run(traits, func(b *testing.B) { benchmark(b, 1000, traits) })
	}
}

// benchmark measures the whole of Run, and each stop from the interrupt to the detach.
func benchmark(b *testing.B, n int, traits string) {
	checkSparePIDs(b, n)
	s := &spawner{env: []string{"TIME_STOPS=1"}}
	for b.Loop() {
		b.StopTimer()
		p := startC(b, n, traits)
		req := p.request(p.dead)
		b.StartTimer()
		result := p.run(s, req)
		b.StopTimer()
		if len(result.Collected) != n {
			b.Fatalf("%d collected: %s", len(result.Collected), result.Detail)
		}
		p.checkUndisturbed()
		p.kill()
		b.StartTimer()
	}
	var stops []time.Duration
	for stop := range strings.FieldsSeq(s.log.String()) {
		stops = append(stops, must(time.ParseDuration(stop)))
	}
	slices.Sort(stops)
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/zombie")
	b.ReportMetric(float64(stops[len(stops)/2].Microseconds()), "µs/median-stop")
	b.ReportMetric(float64(stops[len(stops)*99/100].Microseconds()), "µs/p99-stop")
}

// checkSparePIDs refuses to take more than half of the machine's free pids. A
// process in a PID namespace has a pid in ours too.
func checkSparePIDs(b *testing.B, n int) {
	limit := must(procfs.ParseInts(must(os.ReadFile("/proc/sys/kernel/pid_max"))))[0]
	_, tasks, _ := strings.Cut(strings.Fields(string(must(os.ReadFile("/proc/loadavg"))))[3], "/")
	if spare := limit - must(strconv.Atoi(tasks)); spare < 2*n {
		b.Fatalf("this needs %d spare pids, and kernel.pid_max leaves %d", 2*n, spare)
	}
}
