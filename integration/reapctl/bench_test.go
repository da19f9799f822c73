package reapctl

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// BenchmarkAgent measures `agent --collect`, at its default interval, on a full
// node of idle pods with pids limits. An iteration is 15 seconds, so that eight
// take in the full census that a watcher makes every two minutes. Its peer is containerd, as idle.
func BenchmarkAgent(b *testing.B) {
	const pods = 110
	d := node.StartDaemon(b, node.Config{Dir: "/run/containerd"})
	for i := range pods {
		pod := d.RunPod(b, node.PodSpec{Shim: node.Stock, Name: fmt.Sprint("pod-", i)})
		pod.Run(b, node.PodContainerSpec{Name: "app", Args: idle})

		node.Must(b, os.WriteFile(node.PidsDir(pod.Config.Linux.CgroupParent)+"/pids.max", []byte("4096"), 0))
	}
	a := serve(b, start(b, command(b, d, "agent", "--collect", "--listen=127.0.0.1:0")))
	a.await(b, collectedBy("app", "default", fmt.Sprint("pod-", pods-1), 0))
	if metrics := a.get(b, "/metrics"); strings.Contains(metrics, "refused{") || strings.Count(metrics, "reapshim_zombies{") != pods {
		b.Fatalf("not every pod is watched:\n%s", metrics)
	}

	began, before, peerBefore := time.Now(), loadgen.CPU(b, a.Process.Pid), loadgen.CPU(b, d.PID())
	var resident float64
	for i := 0; b.Loop(); i++ {
		time.Sleep(15 * time.Second)
		if i%4 == 0 { // Prometheus scrapes once a minute by default
			a.get(b, "/metrics")
		}
		resident = max(resident, loadgen.Memory(b, a.Process.Pid, "Rss"))
	}
	used := loadgen.CPU(b, a.Process.Pid) - before
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*used.Seconds()/time.Since(began).Seconds(), "%-of-a-core")
	b.ReportMetric(used.Seconds()/(loadgen.CPU(b, d.PID())-peerBefore).Seconds(), "x-containerd")
	b.ReportMetric(resident*1024/1e6, "MB-resident")
}

// BenchmarkStorm reaps orphans as fast as they can be made while the readers
// misbehave. Its peer is the same container, in turns, with nothing wrong.
func BenchmarkStorm(b *testing.B) {
	const orphans = 20_000
	d := node.StartDaemon(b, node.Config{})
	c := d.Run(b, onCommand(b))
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
