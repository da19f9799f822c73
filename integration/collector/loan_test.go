package collector_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

// lent is what the kernel enforces for a holder while it has its loan.
const lent = 149

// holder keeps 70 zombies under a limit of 100, as a batch does before it waits.
func holder(t *testing.T) node.Spec {
	spec := muslStatic.spec(t, "exec @ forget 70 0 0")
	spec.Pids = limit
	return spec
}

func pidsDir(t *testing.T, c *node.Container) string {
	t.Helper()
	spec, err := c.Record.Spec(c.Context(t))
	node.Must(t, err)
	return node.PidsDir(spec.Linux.CgroupsPath)
}

func awaitFigure(t *testing.T, c *node.Container, want int) {
	t.Helper()
	file := filepath.Join(pidsDir(t, c), "pids.max")
	node.Eventually(t, fmt.Sprint("pids.max to be ", want), func() bool { return node.ReadFile(t, file) == fmt.Sprintln(want) })
}

func TestALoanIsShownAndFollowsUpdates(t *testing.T) {
	t.Parallel()
	c := run(t, holder(t), node.Default, nil)
	awaitFigure(t, c, lent)
	node.Eventually(t, "explain to show the loan", func() bool {
		out, _ := c.Daemon.Reapctl(t, "explain", c.ID).Output()
		return strings.Contains(string(out), "used of 100; 49 more are on loan")
	})
	stats := strings.Join(strings.Fields(string(must(c.Daemon.Ctr("task", "metrics", c.ID).Output()))), " ")
	if !strings.Contains(stats+" ", "pids.limit 100 ") {
		t.Errorf("the task's stats do not have the operator's limit: %s", stats)
	}

	c.LimitPids(t, limit)
	awaitFigure(t, c, lent)
	c.LimitPids(t, 120)
	awaitFigure(t, c, 179)
	c.LimitPids(t, 400)
	awaitParent(t, c, "the zombies to age", longDead)
	awaitFigure(t, c, 400)
	if status := statusOf(t, c.Bundle()); status.Collected != 0 || status.Census.ContainerPids.Limit != 400 {
		t.Errorf("the shim reports %v", status)
	}
}

func TestALoanEndsWhenTheParentWaits(t *testing.T) {
	t.Parallel()
	spec := golang.spec(t, "@ launch 70 0; sleep infinity")
	spec.Pids = limit
	c := run(t, spec, node.Default, nil)
	awaitFigure(t, c, lent)
	release(t, c, intact)
	awaitFigure(t, c, limit)
}

func TestLiveProcessesGetNoLoan(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "exec @ crowd")
	spec.Pids = limit
	run(t, spec, node.Default, nil).Stdout.Await(t, "started 99\n")
}

func TestWhereNothingIsLent(t *testing.T) {
	staysAtTheLimit := func(c *node.Container) {
		awaitParent(t, c, "the zombies to age", func(p *api.Parent) bool { return p.DeadFor.AsDuration() > 3*time.Second })
		awaitFigure(t, c, limit)
	}
	off := run(t, holder(t), node.Default, collecting("off"))
	awaitFigure(t, run(t, holder(t), node.Default, nil), lent)
	staysAtTheLimit(off)

	node.SetConfig(t, "lend-pids = false")
	peaks := muslStatic.spec(t, "exec @ peaks")
	peaks.Pids = limit
	peaking := run(t, peaks, node.Default, nil)
	staysAtTheLimit(run(t, holder(t), node.Default, nil))
	// Without a loan it takes a failed fork, however short the peak.
	await(t, peaking.Stdout.String, "refused\nrecovered")
	node.Eventually(t, "the log", func() bool { return strings.Contains(peaking.Daemon.LogOf(peaking.ID), "reason=fork-failed") })
}

// lender returns who holds the loan, from the note that collectors leave each other.
func lender(t *testing.T, c *node.Container) string {
	t.Helper()
	var note [128]byte
	n, _ := unix.Getxattr(pidsDir(t, c), "trusted.reapshim.loan", note[:])
	if fields := strings.Fields(string(note[:max(n, 0)])); len(fields) > 3 {
		return fields[3]
	}
	return ""
}

func TestAgentsShareALoanAndLeaveNone(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	startAgent := func() (agent *exec.Cmd) {
		d.Collect(t, func(cmd *exec.Cmd) error { agent = cmd; return cmd.Start() })
		return agent
	}
	c, first := runOn(t, d, holder(t), node.Stock, nil), startAgent()
	awaitFigure(t, c, lent)
	firstLender, second := lender(t, c), startAgent()

	node.Must(t, first.Process.Kill())
	node.Eventually(t, "the second agent to take the loan over", func() bool {
		if figure := node.ReadFile(t, pidsDir(t, c)+"/pids.max"); figure != fmt.Sprintln(lent) {
			t.Fatalf("with two lenders pids.max is %s", figure)
		}
		return lender(t, c) != firstLender
	})
	var status struct {
		Containers []struct{ Pids struct{ Limit, Lent int } }
	}
	node.Must(t, json.Unmarshal(must(d.Reapctl(t, "status", c.ID, "-o", "json").Output()), &status))
	if pids := status.Containers[0].Pids; pids.Limit != limit || pids.Lent != lent-limit {
		t.Errorf("status shows %+v", pids)
	}

	node.Must(t, second.Process.Signal(syscall.SIGTERM))
	node.Must(t, second.Wait())
	if figure := node.ReadFile(t, pidsDir(t, c)+"/pids.max"); figure != fmt.Sprintln(limit) || lender(t, c) != "" {
		t.Errorf("the stopped agent has left pids.max at %s", figure)
	}
	awaitZombies(t, c, 70, 70)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
