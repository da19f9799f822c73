//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// resident is a pod with one idle container.
type resident struct {
	shim int
	init int // 0 under the stock shim
}

// cpu returns what the pod has cost, but for its workload.
func (r resident) cpu(t *testing.T) time.Duration {
	if r.init == 0 {
		return loadgen.CPU(t, r.shim)
	}
	return loadgen.CPU(t, r.shim) + loadgen.CPU(t, r.init)
}

// measurePods fills the node twice over, with a kubelet's default maximum of
// pods under each shim, and leaves them idle side by side.
func measurePods(t *testing.T) {
	d := startDaemon(t)
	count := scaled(110)
	fleets := make([][]resident, len(shims))
	for range count {
		for i, shim := range shims {
			fleets[i] = append(fleets[i], settle(t, d, shim))
		}
	}
	each := func(gauge func(resident) float64) (peer, ours series) {
		for n := range count {
			peer, ours = append(peer, gauge(fleets[0][n])), append(ours, gauge(fleets[1][n]))
		}
		return peer, ours
	}

	// A watcher looks more often for ten seconds after a change. The window
	// then holds one of its walks and four of upstream's garbage collections.
	time.Sleep(time.Duration(scaled(12)) * time.Second)
	window := time.Duration(scaled(120)) * time.Second
	share := func(r resident) float64 { return 100 * r.cpu(t).Seconds() / window.Seconds() }
	peerBefore, oursBefore := each(share)
	time.Sleep(window)
	peerAfter, oursAfter := each(share)

	memory := func(what, field string) {
		peer, ours := each(func(r resident) float64 { return loadgen.Memory(t, r.shim, field) })
		comparison{what: what, unit: "kB", ours: ours, peer: peer, peerName: "stock shim", summary: series.mean}.print()
	}
	memory(fmt.Sprintf("shim memory (PSS) per pod, %d pods", count), "Pss")
	memory("of which heap, stacks and data", "Anonymous")

	peer, ours := peerAfter.minus(peerBefore), oursAfter.minus(oursBefore)
	comparison{
		what: fmt.Sprintf("idle CPU per pod, shim and init, over %v", window), unit: "% of core",
		ours: ours, peer: peer, peerName: "stock shim", summary: series.mean,
	}.print()
}

func settle(t *testing.T, d *node.Daemon, shim node.Shim) (r resident) {
	c := d.RunPod(t, node.PodSpec{Shim: shim}).Run(t, node.PodContainerSpec{Args: idle})
	first := node.Stat(t, c.PID(t))
	if r.shim = first.PPID; shim == node.Ours {
		mustInject(t, c.Decision(t))
		r.init = first.PID
	}
	return r
}
