package collector_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

const intact = "lost 0 successes and 0 failures"

// release lets a late waiter wait, and checks what it says.
func release(t *testing.T, c *node.Container, want string) {
	t.Helper()
	c.CloseStdin(t)
	await(t, c.Stdout.String, " failures\n")
	if output := c.Stdout.String(); !strings.Contains(output, want) {
		t.Errorf("the late waiter says %q, want %q", output, want)
	}
}

func TestLateWaitersGetEveryStatus(t *testing.T) {
	t.Parallel()
	for name, waiter := range map[string]struct {
		program
		script string
		pids   int64
	}{
		"ForkExec in Go":                            {forkExec, "exec @", 0},
		"Go before 1.23":                            {oldGo, "exec @", 0},
		"Go under a filter that refuses pidfds":     {golang, "exec @ launch 20 0", 0},
		"execSync in Node":                          {nodeJS, "exec @ sync", 0},
		"execSync in a handler in Node":             {nodeJS, "exec @ hangup", 0},
		"a program that is only called node":        {golang, "cp @ /tmp/node; exec /tmp/node neglect launch 20 0", 0},
		"busy worker in Node":                       {nodeJS, "exec @ worker", 0},
		"PID 1 with children in their own sessions": {python, "exec @ sessions", 0},
		"PID 1 in Go":                               {golang, "exec @ launch 20 0", 0},
		"batch in Go":                               {golang, "exec @ batch 200 0", 0},
		"batch in Python":                           {python, "exec @ batch 200 0", 0},
		"held pipe in Python":                       {python, "exec @ held_pipe", 0},
		"blocked event loop in Node":                {nodeJS, "exec @ blocked", 0},
		"slow launcher in Go":                       {golang, "exec @ launch 200 20", 0},
		"slow launcher in Python":                   {python, "exec @ launch 200 20", 0},
		"batch near the limit in Go":                {golang, "exec @ batch 200 0", 240},
		"batch near the limit in Python":            {python, "exec @ batch 200 0", 240},
		"slow launcher near the limit":              {python, "exec @ launch 200 20", 240},
		"threads that fill the limit":               {golang, "exec @ threads 10 400 80", 100},
		"launcher ahead of its waiter":              {golang, "exec @ pipeline 400 10", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := waiter.spec(t, waiter.script)
			spec.Pids = waiter.pids
			if strings.HasPrefix(name, "PID 1") {
				spec.Annotations = asPID1
			}
			if strings.HasSuffix(name, "refuses pidfds") {
				spec.Opts = append(spec.Opts, refusing(specs.ActErrno, "pidfd_open"))
			}
			c := run(t, spec, node.Ours, shortGrace())
			await(t, c.Stdout.String, "holding")
			awaitParent(t, c, "the zombies to age, and to be left", func(p *api.Parent) bool { return longDead(p) && p.Reason == "unproven" })
			status := statusOf(t, c.Bundle())
			if pids := status.Census.ContainerPids; status.Collected != 0 || pids.Used*100 < pids.Limit*80 {
				t.Errorf("the shim reports %v", status)
			}
			release(t, c, intact)
		})
	}
}

func TestAJVMWhoseThreadsFillTheLimitKeepsItsOwnChild(t *testing.T) {
	t.Parallel()
	spec := java.spec(t, inheriting("@ threads 85"))
	spec.Pids = 100
	c := run(t, spec, node.Ours, shortGrace())
	await(t, c.Stdout.String, "holding")
	awaitEvidence(t, c, model.UnknownToJVM, 10)
	if status := statusOf(t, c.Bundle()); status.Collected != 10 || status.Census.ContainerPids.Used < 80 {
		t.Errorf("the shim reports %v", status)
	}
	release(t, c, intact)
}

func TestAChildWithoutItsMainThreadIsNotCollected(t *testing.T) {
	t.Parallel()
	// Eager would be entitled to the child a grace after it really dies.
	c := run(t, glibc.spec(t, "exec @ headless"), node.Ours, map[string]string{"reapshim/collect": "eager", "reapshim/grace": "3s"})
	await(t, c.Stdout.String, "holding")
	node.Eventually(t, "state Z", func() bool {
		for pid := c.PID(); ; {
			children, _ := procfs.Children(pid)
			if len(children) == 0 {
				stat, _ := procfs.ReadStat(pid)
				return stat.State == 'Z'
			}
			pid = children[0]
		}
	})
	// Once a later zombie has been collected, the child has had its turn.
	c.Spawn(t, []string{muslStatic.command, "forget", "1", "0", "0"}, nil)
	node.Eventually(t, "the later zombie alone to be collected", func() bool {
		status := statusOf(t, c.Bundle())
		return status.Collected == 1 && status.Census.Zombies == 0
	})
	release(t, c, intact)
}

// These are the harms that docs/collector.md warns of. They also show that the
// tests above are able to fail.
func TestWhatCollectingCostsALateWaiter(t *testing.T) {
	t.Parallel()
	t.Run("eager turns a failure into success in Python", func(t *testing.T) {
		t.Parallel()
		c := run(t, python.spec(t, "exec @ held_pipe"), node.Ours, collecting("eager"))
		node.Eventually(t, "the collection", func() bool { return statusOf(t, c.Bundle()).Collected == 1 })
		release(t, c, "lost 0 successes and 1 failures")
	})
	t.Run("a long launch loses successes once someone sets max-zombies", func(t *testing.T) {
		t.Parallel()
		// The failures stay if they fit under the mark beside the children of one poll.
		spec := golang.spec(t, "exec @ launch 400 50")
		marked := shortGrace()
		marked["reapshim/max-zombies"] = fmt.Sprint(mark)
		limited, unlimited := run(t, spec, node.Ours, marked), run(t, spec, node.Ours, shortGrace())
		await(t, limited.Stdout.String, "holding")
		await(t, unlimited.Stdout.String, "holding")
		node.Eventually(t, "a collection", func() bool { return statusOf(t, limited.Bundle()).Collected > 0 })
		release(t, limited, "successes and 0 failures")
		if strings.Contains(limited.Stdout.String(), intact) {
			t.Error("the launcher noticed no loss")
		}
		release(t, unlimited, intact)
	})
}
