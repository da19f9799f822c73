//go:build long

package collector_test

import (
	"encoding/json"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
)

// A pod may lock 64 KiB of memory, unless it has IPC_LOCK. Each record of forks
// needs more than that.
func TestTheAgentHoldsARecordOfForksFor250Containers(t *testing.T) {
	const containers = 250
	d := node.StartDaemon(t, node.Config{})
	for range containers {
		// Only the record shows that PID 1 did not start these.
		runOn(t, d, muslStatic.spec(t, "exec @ orphan 1 5000 100000"), node.Stock, shortGrace())
	}
	startAgent := func(capabilities string) (agent *exec.Cmd) {
		d.Collect(t, func(cmd *exec.Cmd) error {
			cmd.Path = node.Program(t, "prlimit")
			cmd.Args = slices.Concat([]string{"prlimit", "--memlock=65536", "setpriv", "--bounding-set=-all," + capabilities}, cmd.Args, []string{"--interval=15s"})
			agent = cmd
			return cmd.Start()
		})
		return agent
	}
	awaitCount := func(what string, least int, counts func(account) bool) {
		node.Eventually(t, what, func() bool {
			time.Sleep(time.Second)
			var status struct{ Containers []account }
			out, _ := d.Reapctl(t, "status", "-o", "json", "--timeout=1m").Output()
			_ = json.Unmarshal(out, &status) // the next try may be luckier
			return len(slices.DeleteFunc(status.Containers, func(a account) bool { return !counts(a) })) >= least
		})
	}

	const rights = "+sys_ptrace,+sys_admin,+dac_read_search"
	agent := startAgent(rights)
	awaitCount("the agent to say that it lacks memory", containers/2, func(a account) bool { return a.ForkRecordError != "" })
	node.Must(t, agent.Process.Kill())

	startAgent(rights + ",+ipc_lock")
	awaitCount("a record for each container", containers, func(a account) bool { return a.Totals.CollectedOn[model.Adopted] > 0 })
}
