//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

// holding starts a PID 1 that holds zombies of its own, which nothing collects unasked.
func holding(t *testing.T, d *node.Daemon, shim node.Shim, zombies int, mode ...string) *node.Container {
	spec := loadgen.Spec(t, mode...)
	spec.Shim = shim
	spec.Annotations = map[string]string{"reapshim/collect": "off"}
	c := d.Run(t, spec)
	loadgen.Do(t, c, "zombies", zombies)
	return c
}

// measureDrain times a whole request to the shim, so the census, the helper's start
// and the exit records are in the figure.
func measureDrain(t *testing.T) {
	d := startDaemon(t)
	for _, c := range []struct {
		zombies, rounds int
		parent          string
		mode            []string
	}{
		{2000, 10, "one thread", nil},
		{15000, 3, "one thread", nil}, // the node has 16,000 pids
		{2000, 10, "two threads", []string{"member"}},
	} {
		times := interleave(scaled(c.rounds), len(shims), func(i int) float64 {
			parent := holding(t, d, []node.Shim{node.Stock, node.Default}[i], c.zombies, c.mode...)
			defer parent.Delete(t)
			if i == 0 {
				return loadgen.Do(t, parent, "reap", c.zombies).Seconds() * 1e6 / float64(c.zombies)
			}
			return drain(t, parent, c.zombies).Seconds() * 1e6 / float64(c.zombies)
		})
		comparison{
			what: fmt.Sprintf("draining %d zombies of a parent with %s, time per zombie", c.zombies, c.parent), unit: "µs",
			ours: times[1], peer: times[0], peerName: "its own loop",
		}.print()
	}
}

func drain(t *testing.T, c *node.Container, zombies int) time.Duration {
	client := loadgen.API(t, c.Bundle())
	defer client.Close()
	// A dry run returns once the zombies are old enough.
	_, err := client.Collect(c.Context(t), &api.CollectRequest{ContainerId: c.ID, DryRun: true})
	node.Must(t, err)
	began := time.Now()
	answer, err := client.Collect(c.Context(t), &api.CollectRequest{ContainerId: c.ID})
	took := time.Since(began)
	node.Must(t, err)
	if int(answer.GetCollected()) != zombies {
		t.Fatalf("not all were collected: %v", answer)
	}
	return took
}

// measureRescue runs reapctl under the stock shim, where nobody has seen the zombies before.
func measureRescue(t *testing.T) {
	const zombies = 2000
	d := startDaemon(t)
	times := interleave(scaled(5), 2, func(i int) float64 {
		if i == 0 {
			return seconds(t, exec.Command("sleep", fmt.Sprint(policy.Settle.Seconds())))
		}
		c := holding(t, d, node.Stock, zombies)
		defer c.Delete(t)
		took := seconds(t, d.Reapctl(t, "collect", c.ID))
		if left := len(c.Zombies(t)); left > 0 {
			t.Fatalf("%d zombies are left", left)
		}
		return took
	})
	comparison{
		what: fmt.Sprintf("reapctl collect on %d zombies, start to end", zombies), unit: "s",
		ours: times[1], name: "reapctl", peer: times[0], peerName: "the age asked",
	}.print()
}

func seconds(t *testing.T, cmd *exec.Cmd) float64 {
	began := time.Now()
	output(t, cmd)
	return time.Since(began).Seconds()
}

// dripping returns a workload that leaves an orphan at each interval.
func dripping(pid1 string, interval time.Duration, orphans int) []string {
	command := fmt.Sprintf("drip %d %d", orphans, interval.Microseconds())
	if pid1 == "sleep" {
		return node.Sh(fmt.Sprintf("echo %s | %s & exec sleep infinity", command, loadgen.Path))
	}
	return node.Sh(fmt.Sprintf("exec %s <<END\n%s\nEND", loadgen.Path, command))
}

// measureFlood has no init. sleep is proof against itself; the C program could reap,
// so it is on trial throughout.
func measureFlood(t *testing.T) {
	const rate, limit, settling = 500, 1000, 5
	d := startDaemon(t)
	length := settling + scaled(25)
	for _, pid1 := range []string{"sleep", "a C program"} {
		var containers []*node.Container
		for _, shim := range []node.Shim{node.Stock, node.Default} {
			containers = append(containers, d.Run(t, node.Spec{
				Shim: shim, Args: dripping(pid1, time.Second/rate, rate*length), Image: loadgen.Image(t), Pids: limit,
			}))
		}
		time.Sleep(time.Duration(length) * time.Second)
		var early, late [2]int
		for i, c := range containers {
			for line := range strings.Lines(c.Stdout.Await(t, "dripped")) {
				var second, refused int
				_, _ = fmt.Sscanf(line, "second %d: %d refused", &second, &refused) // other lines add nothing
				if second <= settling {
					early[i] += refused
				} else {
					late[i] += refused
				}
			}
			c.Delete(t)
		}
		fmt.Printf("\n%d orphans a second under pids.max=%d for %d s, with %s as PID 1: failed forks after the first %d s\n", rate, limit, length, pid1, settling)
		for i, name := range []string{"stock shim", "reapshim"} {
			fmt.Printf("  %-14s %9d of %d, and %d before\n", name, late[i], rate*(length-settling), early[i])
		}
		fmt.Printf("  %-14s %9s ×\n", "ratio", figure(float64(late[1])/float64(late[0])))
	}
}

// measureAgent has the agent alone look after a full node in which every pod leaks.
func measureAgent(t *testing.T) {
	const interval = 10 * time.Second
	d := node.StartDaemon(t, node.Config{Dir: "/run/containerd"})
	pods := make([]*node.PodContainer, 110)
	for i := range pods {
		pod := d.RunPod(t, node.PodSpec{Shim: node.Stock})
		node.Must(t, os.WriteFile(node.PidsDir(pod.Config.Linux.CgroupParent)+"/pids.max", []byte("4096"), 0))
		pods[i] = pod.Run(t, node.PodContainerSpec{Args: dripping("sleep", interval, 1<<20), Image: loadgen.Image(t)})
	}
	var agent *exec.Cmd
	d.Collect(t, func(cmd *exec.Cmd) error {
		agent = cmd
		agent.Args = append(agent.Args, "--interval=15s") // its default
		return agent.Start()
	})
	time.Sleep(2 * interval)

	var own, total, peer series
	for range scaled(4) { // two intervals of the agent, three of the pods and four of an idle watcher
		const window = 30 * time.Second
		share := func(used time.Duration) float64 { return 100 * used.Seconds() / window.Seconds() }
		pid := agent.Process.Pid
		ownBefore := loadgen.CPU(t, pid)
		totalBefore := familyCPU(t, pid)
		peerBefore := loadgen.CPU(t, d.PID())
		time.Sleep(window)
		own = append(own, share(loadgen.CPU(t, pid)-ownBefore))
		total = append(total, share(familyCPU(t, pid)-totalBefore))
		peer = append(peer, share(loadgen.CPU(t, d.PID())-peerBefore))
	}
	for _, c := range pods {
		if held, _ := procfs.Children(c.PID(t)); len(held) > 5 {
			t.Fatalf("a container's PID 1 has %d children", len(held))
		}
	}
	comparison{
		what: fmt.Sprintf("the agent and its helpers, with %d pods that each leave an orphan every %v", len(pods), interval), unit: "% of core",
		ours: total, name: "agent", peer: peer, peerName: "containerd", summary: series.mean,
	}.print()
	fmt.Printf("  %-14s %9s %% of core\n", "helpers alone", figure(total.minus(own).mean()))
}

// familyCPU returns the time of a process and of its children, dead or alive.
func familyCPU(t *testing.T, pid int) time.Duration {
	// While it is stopped it waits for no child, so each is counted once.
	node.Must(t, unix.Kill(pid, unix.SIGSTOP))
	defer func() { node.Must(t, unix.Kill(pid, unix.SIGCONT)) }()
	node.Eventually(t, "the agent to stop", func() bool { return node.Stat(t, pid).State == 'T' })
	used := loadgen.CPU(t, pid) + childrensCPU(t, pid)
	children, err := procfs.Children(pid)
	node.Must(t, err)
	for _, child := range children {
		used += loadgen.CPU(t, child) + childrensCPU(t, child)
	}
	return used
}
