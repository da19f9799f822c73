//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// modes has the peer first: bounded gathers no evidence.
var modes = []string{"bounded", "auto"}

// leaking runs the workload as PID 1, with a zombie that nothing explains.
func leaking(t *testing.T, d *node.Daemon, mode string) *node.Container {
	c := d.Run(t, node.Spec{
		Shim: node.Default, Args: []string{loadgen.Path}, Image: loadgen.Image(t), Stdin: true,
		Annotations: map[string]string{"reapshim/collect": mode},
	})
	loadgen.Do(t, c, "leak", 1)
	if mode == "auto" {
		node.Eventually(t, "the record of forks", func() bool { return loadgen.RecordsForks(t, c) })
	} else {
		time.Sleep(2 * time.Second) // the kernel turns its hooks off a second after the last event
	}
	return c
}

func measureLeaks(t *testing.T) {
	d := startDaemon(t)
	neighbour := d.Run(t, node.Spec{Shim: node.Stock, Args: []string{loadgen.Path}, Image: loadgen.Image(t), Stdin: true})
	const switches, forks = 100_000, 1000
	var outside, forking [2]series
	inside := interleave(scaled(12), len(modes), func(i int) float64 {
		c := leaking(t, d, modes[i])
		defer c.Delete(t)
		each := func(c *node.Container, verb string, n int) float64 {
			return loadgen.Do(t, c, verb, n).Seconds() * 1e6 / float64(n)
		}
		outside[i], forking[i] = append(outside[i], each(neighbour, "switch", switches)), append(forking[i], each(c, "leak", forks))
		return each(c, "switch", switches)
	})
	report := func(what string, peer, ours series) {
		comparison{what: what, unit: "µs", ours: ours, peer: peer, name: "record open", peerName: "no record"}.print()
	}
	report("context switch in a leaking container", inside[0], inside[1])
	report("fork and exit in a leaking container", forking[0][1:], forking[1][1:])
	report("context switch in its neighbour", outside[0][1:], outside[1][1:])

	// One orphan a second, as a probe leaves them.
	containers := []*node.Container{leaking(t, d, modes[0]), leaking(t, d, modes[1])}
	shimCPU := func(c *node.Container) time.Duration {
		return loadgen.CPU(t, c.ShimPID(t)) + childrensCPU(t, c.ShimPID(t))
	}
	before, began, since := []time.Duration{shimCPU(containers[0]), shimCPU(containers[1])}, time.Now(), census.Now()
	var ages series
	for range scaled(60) {
		for _, c := range containers {
			loadgen.Do(t, c, "orphans", 1)
		}
		time.Sleep(time.Second)
		var oldest time.Duration
		for _, z := range containers[1].Zombies(t) {
			if started := time.Duration(z.StartTime) * model.Tick; started >= since-model.Tick {
				oldest = max(oldest, census.Now()-started)
			}
		}
		ages = append(ages, oldest.Seconds())
	}
	fmt.Printf("\none orphan a second, with the workload as PID 1 (n=%d)\n  oldest zombie  %9s s\n", len(ages), figure(slices.Max(ages)))
	for i, c := range containers {
		fmt.Printf("  %-14s %9s %% of a core for the shim and its helpers\n", modes[i], figure(100*float64(shimCPU(c)-before[i])/float64(time.Since(began))))
	}
}

// childrensCPU returns the time of a process's children that it has waited for.
func childrensCPU(t *testing.T, pid int) time.Duration {
	stat := node.ReadFile(t, procfs.Path(pid, "stat"))
	const cutime = 16 - 3 // among the fields after the name
	var user, system time.Duration
	_, err := fmt.Sscan(strings.Join(strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])[cutime:], " "), &user, &system)
	node.Must(t, err)
	return (user + system) * model.Tick
}
