package collector_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

const (
	burst = mark + 14
	// endless is more zombies than any test has the time to wait for.
	endless = 2000
)

// afterExec delays a background command until the shell, which would reap, has
// replaced itself.
const afterExec = `while [ "$(cat /proc/$$/comm)" = sh ]; do sleep 0.1; done && `

// adopting makes a parent PID 1, and feeds it orphans.
func adopting(parent string) string {
	return afterExec + muslStatic.command + " orphan %s & exec " + parent
}

func TestLeakers(t *testing.T) {
	t.Parallel()
	for name, leaker := range map[string]struct {
		program
		script string // with %s for BURST INTERVAL MORE
		parent string
	}{
		"Go starts and forgets": {golang, "exec @ forget %s", "neglect"},
		"Go kills and forgets":  {golang, "exec @ kill %s", "neglect"},
		"C forks and forgets":   {glibc, "exec @ forget %s", "glibc"},
		"Python keeps Popens":   {python, "exec @ forget %s", "python"},
		"below a shell":         {muslStatic, "sh -c '@ forget %s; true'; true", "musl-static"},
		"sleep stays PID 1":     {busybox, adopting("sleep infinity"), "sleep"},
		"Node stays PID 1":      {nodeJS, adopting("@ idle"), "node"},
		"Java stays PID 1":      {java, adopting("@ idle"), "java"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start := func(shim node.Shim, annotations map[string]string, more int) *node.Container {
				spec := leaker.spec(t, fmt.Sprintf(leaker.script, fmt.Sprint(burst, 500, more)))
				c := run(t, spec, shim, annotations)
				await(t, c.Stdout.String, "burst")
				return c
			}
			stock, off := start(node.Stock, nil, 0), start(node.Ours, collecting("off"), 0)
			awaitZombies(t, stock, burst, burst)
			awaitZombies(t, off, burst, burst)
			statusOf(t, off.Bundle()) // the census has now seen them

			bounded, eager := start(node.Ours, collecting("bounded"), endless), start(node.Ours, collecting("eager"), 0)
			awaitZombies(t, eager, 0, 0)
			node.Eventually(t, "a collection", func() bool { return statusOf(t, bounded.Bundle()).Collected > 0 })
			awaitZombies(t, bounded, 0, mark+10) // it goes on leaking between collections
			node.Eventually(t, "the log", func() bool {
				log := bounded.Daemon.LogOf(bounded.ID)
				return strings.Contains(log, "collected zombies") && strings.Contains(log, "reason=leaker") && strings.Contains(log, "statuses=")
			})
			node.Eventually(t, "an exact count", func() bool { return statusOf(t, eager.Bundle()).Collected == burst })

			parent := awaitParent(t, off, "the report", longDead)
			if parent.Zombies != burst || parent.Reason != "off" || !strings.HasPrefix(parent.Name, leaker.parent) {
				t.Errorf("under collect=off the shim reports %v", parent)
			}
			awaitZombies(t, off, burst, burst)
			awaitZombies(t, stock, burst, burst)
		})
	}
}

// An entrypoint's leftovers do not grow, so bounded has no cause to touch them.
func TestExecOverChildren(t *testing.T) {
	t.Parallel()
	spec := busybox.spec(t, "sleep 0.3 & exec sleep infinity")
	stock, bounded, eager := run(t, spec, node.Stock, nil), run(t, spec, node.Ours, collecting("bounded")), run(t, spec, node.Ours, collecting("eager"))
	awaitZombies(t, stock, 1, 1)
	if parent := awaitParent(t, bounded, "the report", longDead); parent.Zombies != 1 || parent.Reason != "few" {
		t.Errorf("the shim reports %v", parent)
	}
	node.Eventually(t, "the collection", func() bool { return statusOf(t, eager.Bundle()).Collected == 1 })
	awaitZombies(t, eager, 0, 0)
}

func TestALeakerThatAlsoWaitsIsBoundedAllTheSame(t *testing.T) {
	t.Parallel()
	c := run(t, golang.spec(t, fmt.Sprint("exec @ mixed ", 4*mark+10, 200, endless)), node.Ours, collecting("bounded"))
	await(t, c.Stdout.String, "burst")
	awaitZombies(t, c, 0, 4*mark)
}

func TestALeakerOfFailuresLosesOnlyTheExcess(t *testing.T) {
	t.Parallel()
	c := run(t, golang.spec(t, fmt.Sprint("exec @ kill ", burst, 500, endless)), node.Ours, collecting("bounded"))
	node.Eventually(t, "a collection", func() bool { return statusOf(t, c.Bundle()).Collected > 0 })
	if n := zombiesBelow(c.PID()); n < mark-10 { // a count that overlaps a collection may miss a few
		t.Errorf("%d zombies are left", n)
	}
	node.Eventually(t, "the status in the log", func() bool { return strings.Contains(c.Daemon.LogOf(c.ID), " x SIGKILL") })
}

func TestHostPIDNeighboursKeepTheirZombies(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "exec @ forget 10 0 0")
	spec.Opts = append(spec.Opts, oci.WithHostNamespace(specs.PIDNamespace))
	eager, neighbour := run(t, spec, node.Ours, collecting("eager")), run(t, spec, node.Stock, nil)
	awaitZombies(t, neighbour, 10, 10)
	node.Eventually(t, "the collection", func() bool { return statusOf(t, eager.Bundle()).Collected == 10 })
	if census := statusOf(t, eager.Bundle()).Census; census.Zombies != 0 {
		t.Errorf("the census finds %v", census)
	}
	awaitZombies(t, neighbour, 10, 10)
}

// systemd moves itself into init.scope, and its services are then no longer below it.
func TestTheFirstProcessMayMoveIntoASubCgroup(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "@ forget 10 0 0; true")
	spec.Annotations = collecting("eager")
	c, err := node.Shared(t).Create(t, spec)
	node.Must(t, err)
	record, err := c.Record.Spec(c.Context(t))
	node.Must(t, err)
	scope := filepath.Join(node.PidsDir(record.Linux.CgroupsPath), "init.scope")
	node.Must(t, os.Mkdir(scope, 0o755))
	node.Must(t, c.Start(t))
	await(t, c.Stdout.String, "done")
	node.Must(t, os.WriteFile(scope+"/cgroup.procs", fmt.Append(nil, c.PID()), 0))
	node.Eventually(t, "the collection", func() bool { return statusOf(t, c.Bundle()).Collected == 10 })
}

func TestAPausedContainerIsCollectedAfterResume(t *testing.T) {
	t.Parallel()
	c := run(t, muslStatic.spec(t, "exec @ forget 10 0 0"), node.Ours, map[string]string{"reapshim/collect": "eager", "reapshim/grace": "4s"})
	await(t, c.Stdout.String, "done")
	node.Must(t, c.Task.Pause(c.Context(t)))
	if statusOf(t, c.Bundle()).Census.Zombies > 0 { // unless the machine was too slow to pause in time
		awaitParent(t, c, "the zombies to age", func(p *api.Parent) bool { return longDead(p) && p.Zombies == 10 })
	}
	node.Must(t, c.Task.Resume(c.Context(t)))
	awaitZombies(t, c, 0, 0)
}
