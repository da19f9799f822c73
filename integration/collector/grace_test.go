//go:build long

package collector_test

import (
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/settings"
)

func TestASweepOutlastsTheRealGrace(t *testing.T) {
	t.Parallel()
	correct{program: correctPython, script: "exec @ sweep 1000 600", pids: 2000, want: "900 failures"}.check(t, withAgents(t))
}

// The first orphan of a PID 1 that could reap waits for the grace, and later ones do not.
func TestOrphansWaitForTheRealGrace(t *testing.T) {
	t.Parallel()
	c := run(t, python.spec(t, "exec @ epoll"), node.Default, nil)
	await(t, c.Stdout.String, "ready")
	c.Exec(t, orphanMakers[1]...)
	time.Sleep(settings.Default().Grace - 10*time.Second)
	awaitZombies(t, c, 1, 1)
	awaitZombies(t, c, 0, 0)
	c.Exec(t, orphanMakers[1]...)
	node.Eventually(t, "the second orphan to go", func() bool { return statusOf(t, c.Bundle()).Collected == 2 })
}
