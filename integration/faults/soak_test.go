//go:build faults

package faults

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

var (
	soakLives   = flag.Int("lives", 100, "how many containers TestSoak runs, one after the other")
	soakOrphans = flag.Int("orphans", 10_000, "how many orphans they leave in all")
)

// gauges is what the shim holds between two containers.
type gauges struct {
	memory                           float64 // anonymous, in kB
	descriptors, goroutines, threads int
}

// TestSoak runs container after container in one shim, beside one that stays.
func TestSoak(t *testing.T) {
	const batches = 10
	if *soakLives < batches || *soakLives%batches != 0 {
		t.Fatalf("-lives must be a multiple of %d", batches)
	}
	d := node.StartDaemon(t, node.Config{})
	spec := node.Spec{
		Args: []string{loadgen.Path}, Image: loadgen.Image(t), Stdin: true, Pids: 2000,
		Annotations: map[string]string{loadgen.Group: "soak"},
	}
	events := d.Events(t)
	resident := d.Run(t, spec)
	shim, each := resident.ShimPID(t), *soakOrphans / *soakLives

	events.Await(t, resident.ID, "/tasks/start")
	idle := sockets(shim) + 1 // to the event bus, from the first reaped exit on

	var readings []gauges
	var residentOrphans uint64
	for batch := range batches {
		// A subtest, so that the harness lets go of each batch's containers.
		if !t.Run(fmt.Sprint(batch+1), func(t *testing.T) {
			for life := range *soakLives / batches {
				live(t, d.Run(t, spec), shim, life, each)
			}
		}) {
			return
		}
		loadgen.Do(t, resident, "orphans", each)
		residentOrphans += uint64(each)
		node.Eventually(t, "the batch's connections to close", func() bool { return sockets(shim) <= idle })
		readings = append(readings, read(t, d, shim))
		t.Logf("after %4d lives: %+v", (batch+1)**soakLives/batches, readings[batch])
	}
	awaitCount(t, resident, residentOrphans)

	// The first batches warm the shim up. A reading may catch something in
	// flight, while a leak raises even the lowest of three.
	early, late := readings[2:5], readings[batches-3:]
	for _, g := range []struct {
		name  string
		value func(gauges) float64
		slack float64
	}{
		{"memory", func(g gauges) float64 { return g.memory }, 1024},
		{"descriptors", func(g gauges) float64 { return float64(g.descriptors) }, 4}, // it wavers by three from one reading to the next
		{"goroutines", func(g gauges) float64 { return float64(g.goroutines) }, 0},
		{"threads", func(g gauges) float64 { return float64(g.threads) }, 4}, // Go keeps as many as it ever needed at once
	} {
		lowest := func(some []gauges) float64 { return min(g.value(some[0]), g.value(some[1]), g.value(some[2])) }
		if lowest(late) > lowest(early)+g.slack {
			t.Errorf("the shim's %s grew from %.0f to %.0f", g.name, lowest(early), lowest(late))
		}
	}
	if t.Failed() {
		t.Logf("its goroutines:\n%s", strings.ReplaceAll(stacks(t, d, shim), `\n`, "\n"))
	}
}

// live takes one container through its life. Some also get a probe, a pause or
// a collection, and some are killed.
func live(t *testing.T, c *node.Container, shim, life, orphans int) {
	if c.ShimPID(t) != shim {
		t.Fatalf("%s has a shim of its own", c.ID)
	}
	loadgen.Do(t, c, "orphans", orphans)
	awaitCount(t, c, uint64(orphans))
	s := &scene{t: t, subject: c}
	switch life % 20 {
	case 0:
		const zombies = 50
		loadgen.Do(t, c, "leak", zombies)
		client := loadgen.API(t, c.Bundle())
		defer client.Close()
		node.Eventually(t, "a collection", func() bool {
			_, err := client.Collect(c.Context(t), &api.CollectRequest{ContainerId: c.ID})
			node.Must(t, err)
			return loadgen.Status(t, c).GetCollected() == zombies
		})
	case 1, 11:
		pauseAndResume(s)
	case 2, 7, 12, 17:
		probe(s)
	}
	sig, want := syscall.SIGTERM, loadgen.Graceful
	if life%3 == 0 {
		sig, want = syscall.SIGKILL, 137
	}
	c.Signal(t, sig)
	c.Wait(t)
	if got := s.remove(c); got != want {
		t.Fatalf("%s exited with %d, not %d", c.ID, got, want)
	}
	awaitNoLeftovers(t, func() leftovers { return traces(t, c.Daemon, c.ID) }, nil)
}

func awaitCount(t *testing.T, c *node.Container, orphans uint64) {
	node.Eventually(t, "the shim to count every orphan", func() bool { return loadgen.Status(t, c).GetReapedByInit() == orphans })
}

func sockets(pid int) int { return len(mentioning("socket:", loadgen.Descriptors(pid))) }

var goroutineHeader = regexp.MustCompile(`goroutine \d+ \[`)

func read(t *testing.T, d *node.Daemon, shim int) (g gauges) {
	g.threads, g.memory, g.descriptors = node.Stat(t, shim).Threads, loadgen.Memory(t, shim, "Anonymous"), len(loadgen.Descriptors(shim))
	g.goroutines = len(goroutineHeader.FindAllString(stacks(t, d, shim), -1))
	return g
}

// stacks has the shim log its goroutines, as upstream's does on SIGUSR1.
func stacks(t *testing.T, d *node.Daemon, shim int) (dump string) {
	known := len(d.Log())
	node.Must(t, syscall.Kill(shim, syscall.SIGUSR1))
	node.Eventually(t, "the shim's stacks", func() (ended bool) {
		dump, _, ended = strings.Cut(d.Log()[known:], "=== END goroutine stack dump")
		return ended
	})
	return dump
}
