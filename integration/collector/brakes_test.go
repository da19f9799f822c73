package collector_test

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
)

// These tests change the node config, which every shim reads, so none is parallel.

// underEachWatcher returns a daemon with an agent, and the two shims to run a
// container under: ours, and the stock one, whose containers the agent watches.
func underEachWatcher(t *testing.T) (*node.Daemon, []node.Shim) {
	d := node.StartDaemon(t, node.Config{})
	d.Collect(t, func(cmd *exec.Cmd) error {
		cmd.Args = append(cmd.Args, "--interval=1h") // a change must not wait for a reading
		return cmd.Start()
	})
	return d, []node.Shim{node.Default, node.Stock}
}

type account struct {
	model.Census
	Totals model.Totals
}

func awaitAccount(t *testing.T, c *node.Container, what string, done func(account) bool) account {
	t.Helper()
	var status struct{ Containers []account }
	node.Eventually(t, what+" in "+c.ID, func() bool {
		time.Sleep(200 * time.Millisecond)
		status.Containers = nil
		out, _ := c.Daemon.Reapctl(t, "status", c.ID, "-o", "json").Output()
		return json.Unmarshal(out, &status) == nil && len(status.Containers) == 1 && done(status.Containers[0])
	})
	return status.Containers[0]
}

func TestAChangeOfTheNodeConfigReachesRunningContainers(t *testing.T) {
	node.SetConfig(t, "disabled = true")
	d, shims := underEachWatcher(t)
	var holders, leakers []*node.Container
	for _, shim := range shims {
		holders = append(holders, runOn(t, d, holder(t), shim, nil))
		leakers = append(leakers, runOn(t, d, muslStatic.spec(t, "exec @ forget 0 200 100000"), shim, collecting("eager")))
	}
	for _, brake := range []string{"report-only = true", "collect = 'sometimes'"} {
		node.SetConfig(t, "")
		for i := range shims {
			awaitFigure(t, holders[i], lent)
			awaitZombies(t, leakers[i], 0, 20)
		}
		node.SetConfig(t, brake)
		for i := range shims {
			awaitFigure(t, holders[i], limit)
			awaitZombies(t, leakers[i], 35, 1000)
		}
	}
	for _, c := range holders {
		awaitZombies(t, c, 70, 70)
	}
}

func TestReportOnlyForecastsALeakAndNotABatch(t *testing.T) {
	node.SetConfig(t, "report-only = true")
	d, shims := underEachWatcher(t)
	type containers struct{ leak, batch, full, optedOut, misjudged *node.Container }
	var all []containers
	for _, shim := range shims {
		start := func(spec node.Spec, annotations map[string]string) *node.Container {
			return runOn(t, d, spec, shim, annotations)
		}
		leak := golang.spec(t, "DROP=1 exec @ forget 55 0 0")
		full := muslStatic.spec(t, "exec @ peaks")
		full.Pids = limit
		late := golang.spec(t, "@ launch 55 0; sleep infinity")
		// Its waits show only if it lives on.
		lasting := node.Spec{HostRoot: true, Stdin: true, Args: []string{"perl", "-e", "fork or exit for 1..55; <STDIN>; 1 while wait > 0; sleep"}}
		all = append(all, containers{start(leak, nil), start(late, nil), start(full, nil), start(leak, collecting("off")), start(lasting, collecting("eager"))})
	}
	forecasts := func(reason string, least int) func(account) bool {
		return func(a account) bool {
			return len(a.Parents) == 1 && a.Parents[0].Forecast != nil && a.Parents[0].Forecast.Reason == reason && a.WouldCollect() >= least
		}
	}
	for _, c := range all {
		awaitAccount(t, c.leak, "the forecast", forecasts("evidence", 55))
		awaitAccount(t, c.full, "the forecast", forecasts("fork-failed", 1))
		awaitAccount(t, c.misjudged, "the forecast", forecasts("eager", 55))
		if out, _ := d.Reapctl(t, "collect", "--dry-run", c.leak.ID, "-o", "json").Output(); !strings.Contains(string(out), `"would_collect": 55`) {
			t.Errorf("the dry run says %s", out)
		}
	}
	for _, c := range all {
		for container, reason := range map[*node.Container]string{c.batch: "unproven", c.optedOut: "off"} {
			a := awaitAccount(t, container, "the zombies to age", func(a account) bool { return len(a.Parents) == 1 && a.Parents[0].DeadForSeconds > judged.Seconds() })
			if !forecasts(reason, 0)(a) || a.WouldCollect() != 0 {
				t.Errorf("%s has the forecast %+v, want none for the reason %s", container.ID, a.Parents[0].Forecast, reason)
			}
		}
		awaitZombies(t, c.leak, 55, 55)
		awaitFigure(t, c.full, limit)
		release(t, c.batch, intact)
		c.misjudged.CloseStdin(t)
		awaitAccount(t, c.misjudged, "the mistake to be counted", func(a account) bool { return a.WaitedAfterAll == 55 })
	}
}
