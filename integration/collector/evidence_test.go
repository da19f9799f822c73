package collector_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// awaitEvidence waits until n zombies have been collected on one kind of evidence.
func awaitEvidence(t *testing.T, c *node.Container, evidence model.Evidence, n uint64) {
	t.Helper()
	node.Eventually(t, fmt.Sprintf("%d zombies to be collected as %s", n, evidence), func() bool {
		return statusOf(t, c.Bundle()).CollectedOn[string(evidence)] >= n
	})
}

func TestZombiesThatTheRuntimeHasForgotten(t *testing.T) {
	t.Parallel()
	for name, leaker := range map[string]struct {
		program
		script      string
		annotations map[string]string
		zombies     int
		evidence    model.Evidence
	}{
		"Go drops the Cmd":           {golang, "exec @ pipes 20 0 0", nil, 20, model.NoPidfd},
		"exec java":                  {java, inheriting("@ idle"), nil, 10, model.UnknownToJVM},
		"exec node":                  {nodeJS, inheriting("@ idle"), nil, 10, model.UnknownToNode},
		"exec node that runs others": {nodeJS, inheriting("@ spawning"), nil, 10, model.UnknownToNode},
		"exec sleep":                 {busybox, inheriting("sleep infinity"), nil, 10, model.NeverWaits},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := leaker.spec(t, leaker.script)
			stock, ours := run(t, spec, node.Stock, nil), run(t, spec, node.Ours, leaker.annotations)
			awaitZombies(t, stock, leaker.zombies, leaker.zombies)
			stock.Delete(t)
			awaitEvidence(t, ours, leaker.evidence, uint64(leaker.zombies))
			awaitZombies(t, ours, 0, 0)
			if last := statusOf(t, ours.Bundle()).LastCollected; last.Evidence != string(leaker.evidence) {
				t.Errorf("the last exit is %v", last)
			}
			node.Eventually(t, "the log", func() bool { return strings.Contains(ours.Daemon.LogOf(ours.ID), " x "+string(leaker.evidence)) })
		})
	}
}

func TestGoKeepsTheChildThatItStillHolds(t *testing.T) {
	t.Parallel()
	c := run(t, golang.spec(t, "exec @ keep 20"), node.Ours, nil)
	awaitEvidence(t, c, model.NoPidfd, 20)
	awaitZombies(t, c, 1, 1)
	release(t, c, intact)
}

// Each leaves one orphan. Only the record of forks tells the last from a child.
var orphanMakers = [][]string{
	{"busybox", "timeout", "5", "true"},
	node.Sh("sleep 0.2 & exit 0"),
	node.Sh("sleep 0.2 & kill -9 $$"),
	node.Sh("(setsid sleep 0.2 &)"),
}

func TestOrphansOfAWorkloadThatIsPID1(t *testing.T) {
	t.Parallel()
	for name, pid1 := range map[string]struct {
		program
		script string
		stay   int // of the first orphans
		// annotations shorten the time that a PID 1 which could reap gets to show that it does.
		annotations map[string]string
	}{
		"sleep":  {busybox, "echo ready; exec sleep infinity", 0, nil},
		"Go":     {golang, "exec @ idle", 0, nil},
		"Python": {python, "exec @ epoll", 1, shortGrace()},
		"Node":   {nodeJS, "exec @ idle", 0, nil},
		"JVM":    {java, "exec @ idle", 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := pid1.spec(t, pid1.script)
			stock, ours := run(t, spec, node.Stock, nil), run(t, spec, node.Default, pid1.annotations)
			leak := func(c *node.Container) {
				await(t, c.Stdout.String, "ready")
				for _, command := range orphanMakers {
					c.Exec(t, command...)
				}
			}
			leak(stock)
			awaitZombies(t, stock, len(orphanMakers), len(orphanMakers))
			stock.Delete(t)
			if ours.Decision(t).Injected || loadgen.RecordsForks(t, ours) {
				t.Fatal("a container without zombies has been touched")
			}

			collected := -pid1.stay
			for range 2 {
				leak(ours)
				collected += len(orphanMakers)
				node.Eventually(t, "the collection", func() bool { return statusOf(t, ours.Bundle()).Collected >= uint64(collected) })
			}
			awaitZombies(t, ours, 0, pid1.stay)
			// The second round is in the record of forks, unless Go's own evidence has made that needless.
			if status := statusOf(t, ours.Bundle()); status.CollectedOn["none"] > 0 || name == "Python" && status.CollectedOn["adopted"] < uint64(len(orphanMakers)) {
				t.Errorf("collected on %v", status.CollectedOn)
			}
		})
	}
}

func TestOrphansInTheAdoptersOwnSession(t *testing.T) {
	t.Parallel()
	for name, shim := range map[string]node.Shim{"PID 1": node.Default, "subreaper": node.Ours} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := run(t, python.spec(t, "exec @ adopt"), shim, shortGrace())
			awaitEvidence(t, c, model.Adopted, 1)
			since := census.Now()
			awaitEvidence(t, c, model.Adopted, statusOf(t, c.Bundle()).Collected+1)
			c.Type(t, "stop\n")
			await(t, c.Stdout.String, "holding")
			node.Eventually(t, "the later orphans to go", func() bool {
				return !slices.ContainsFunc(c.Zombies(t), func(z procfs.Stat) bool { return z.StartTime > uint64(since/model.Tick) })
			})
			t.Logf("%d zombies stay: its own child, and orphans from before the record of forks", len(c.Zombies(t)))
			release(t, c, intact)
		})
	}
}

// The shape of gitea's image, when it is given a command.
func TestAnImageWhoseInitIsNotUsed(t *testing.T) {
	t.Parallel()
	spec := golang.spec(t, "")
	spec.Args = []string{"/entrypoint", golang.command, "idle"}
	spec.Image.Files = []node.File{{Path: "/entrypoint", Mode: 0o755, Data: "#!/bin/sh\n" + `if [ $# -gt 0 ]; then exec "$@"; else exec s6-svscan /etc/s6; fi`}}
	c := run(t, spec, node.Ours, nil)
	await(t, c.Stdout.String, "ready")
	c.Exec(t, orphanMakers[0]...)
	c.Exec(t, orphanMakers[1]...)
	awaitEvidence(t, c, model.Daemonised, 1)
	awaitEvidence(t, c, model.OtherSession, 1)
	awaitZombies(t, c, 0, 0)
}
