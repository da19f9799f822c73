package census

import (
	"fmt"
	"testing"

	"github.com/reapshim/reapshim/internal/model"
)

// sizes runs a benchmark on containers with more and more of one kind of process.
func sizes(b *testing.B, kind, command string, each func(*testing.B, *Census, func() *Census)) {
	for _, n := range []int{10, 1000, 10000} {
		b.Run(fmt.Sprintf("%s=%d", kind, n), func(b *testing.B) {
			c, p, g := stage(b)
			p.Do(b, command, n)
			b.ReportAllocs()
			each(b, c, func() *Census { return open(b, p, g) })
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/process")
		})
	}
}

// measure also reports the census's own estimate, by which the watcher paces itself.
func measure(b *testing.B, scan func() (model.Snapshot, error)) {
	var s model.Snapshot
	for b.Loop() {
		s = must(scan())(b)
	}
	b.ReportMetric(float64(s.Cost), "estimated-ns/op")
}

// BenchmarkTake is a first look, which has to read about every process.
func BenchmarkTake(b *testing.B) {
	first := func(b *testing.B, _ *Census, fresh func() *Census) {
		measure(b, func() (model.Snapshot, error) { return fresh().Scan(true) })
	}
	sizes(b, "zombies", "zombies %d 0", first)
	sizes(b, "live", "sleepers %d", first)
}

// BenchmarkUpdate is a later look at zombies that are already known.
func BenchmarkUpdate(b *testing.B) {
	sizes(b, "zombies", "zombies %d 0", func(b *testing.B, c *Census, _ func() *Census) {
		must(c.Scan(true))(b)
		measure(b, func() (model.Snapshot, error) { return c.Scan(false) })
	})
}

// BenchmarkPoll is all that an idle container costs.
func BenchmarkPoll(b *testing.B) {
	sizes(b, "live", "sleepers %d", func(b *testing.B, c *Census, _ func() *Census) {
		measure(b, func() (s model.Snapshot, err error) {
			usage, _, err := c.Usage()
			if err == nil {
				_, s.Cost, err = c.Count(usage.Used)
			}
			return s, err
		})
	})
}
