package reapctl

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// BenchmarkStatus times the whole command on a full node, in which every pod
// holds zombies. Its peer is `ctr tasks ls`, which also asks every shim.
func BenchmarkStatus(b *testing.B) {
	const pods = 110
	for _, shim := range []node.Shim{node.Ours, node.Stock} {
		b.Run(shim.Handler(), func(b *testing.B) {
			d := node.StartDaemon(b, node.Config{})
			for i := range pods {
				d.RunPod(b, node.PodSpec{Shim: shim, Name: fmt.Sprint("pod-", i)}).Run(b, node.PodContainerSpec{Args: forget("10")})
			}
			node.Eventually(b, "every pod to leak", func() bool {
				containers := decode(b, run(b, d, "status", "-o", "json", patient))
				return len(containers) == pods && containers[pods-1].Zombies == 10
			})

			var ours, peer []time.Duration
			for b.Loop() {
				start := time.Now()
				expect(b, 0, d, "status", patient)
				middle := time.Now()
				if result := finish(b, d.Ctr("--namespace", node.CRINamespace, "tasks", "ls")); result.Code != 0 {
					b.Fatal(result.Stderr)
				}
				ours, peer = append(ours, middle.Sub(start)), append(peer, time.Since(middle))
			}
			slices.Sort(ours)
			slices.Sort(peer)
			median := len(ours) / 2
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours[median].Seconds()*1000, "ms-median")
			b.ReportMetric(slices.Max(ours).Seconds()*1000, "ms-worst")
			b.ReportMetric(ours[median].Seconds()/peer[median].Seconds(), "x-ctr")
		})
	}
}

// BenchmarkStorm reaps orphans as fast as they can be made while the readers
// misbehave. Its peer is the same container, in turns, with nothing wrong.
func BenchmarkStorm(b *testing.B) {
	const orphans = 20_000
	d := node.StartDaemon(b, node.Config{})
	c := d.Run(b, node.Spec{Args: []string{loadgen.Path}, Image: loadgen.Image(b), Stdin: true, Pids: 1000})
	reader, shim := follow(b, d), c.ShimPID(b)

	round := 0
	storm := func(frozen ...int) float64 {
		for _, pid := range frozen {
			defer freeze(b, pid)()
		}
		round++
		return loadgen.Do(b, c, "orphans", orphans).Seconds()
	}
	storm()
	before := loadgen.Memory(b, shim, "Anonymous")
	var healthy, stalled float64
	for b.Loop() {
		healthy += storm()
		stalled += storm(reader.Process.Pid, d.PID())
	}
	await(b, d, c.ID, func(c container) bool { return c.Totals.Init == round*orphans })
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*orphans)/healthy, "orphans/s")
	b.ReportMetric(healthy/stalled, "x-when-stalled")
	b.ReportMetric(loadgen.Memory(b, shim, "Anonymous")-before, "kB-grown")
}
