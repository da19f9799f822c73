package parity_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// differs pins one of the differences in docs/differences.md, and that
// init=never removes it.
func differs[V comparable](t *testing.T, asPID1, underInit V, observe func(*testing.T, side) V) {
	t.Helper()
	t.Parallel()
	expect(t, stock, asPID1, observe)
	expect(t, ours, underInit, observe)
	expect(t, never, asPID1, observe)
}

func TestDifferenceWorkloadIsNotPID1(t *testing.T) {
	differs(t, "first, child of 0\n", "later, child of 1\n",
		output(node.Spec{Args: node.Sh("[ $$ = 1 ] && which=first || which=later; echo $which, child of $PPID")}))
}

func TestDifferenceProc1ShowsTheInit(t *testing.T) {
	differs(t, true, false, func(t *testing.T, s side) bool {
		return output(node.Spec{Args: []string{"cat", "/proc/1/cmdline"}})(t, s) == "cat\x00/proc/1/cmdline\x00"
	})
}

func TestDifferenceOneMorePid(t *testing.T) {
	differs(t, "1 in ps, 1 in stats", "2 in ps, 2 in stats", func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: node.Sh("echo ready; exec sleep 1000")})
		list, err := c.Task.Pids(c.Context(t))
		node.Must(t, err)
		return fmt.Sprintf("%d in ps, %d in stats", len(list), stats(t, c).pids)
	})
}

func exitCode(script string) func(*testing.T, side) int {
	return func(t *testing.T, s side) int { return s.run(t, node.Spec{Args: node.Sh(script)}).Wait(t) }
}

func TestDifferenceSIGPIPEEndsTheWorkload(t *testing.T) {
	differs(t, 7, 141, exitCode("mkfifo /tmp/pipe; exec 3<>/tmp/pipe 4>/tmp/pipe 3<&-; echo lost >&4 || exit 7"))
}

func TestDifferenceKillOfItselfEndsTheWorkload(t *testing.T) {
	differs(t, 7, 143, exitCode("kill $$; exit 7"))
}

func TestDifferenceKillOfItsGroupEndsTheWorkload(t *testing.T) {
	differs(t, 7, 143, exitCode("kill 0; exit 7"))
}

func TestDifferenceUnhandledCtrlCEndsTheWorkload(t *testing.T) {
	differs(t, 0, 130, func(t *testing.T, s side) int {
		c := s.run(t, node.Spec{Args: []string{"cat"}, Terminal: true})
		c.Type(t, "ready\n")
		c.Stdout.Await(t, "ready\r\nready\r\n")
		// The terminal raises the signal before it passes on the end of input.
		c.Type(t, "\x03\x04")
		return c.Wait(t)
	})
}

// fromExec runs a script beside a workload that has no handlers, and observes
// the workload's exit code: 0 if it lives on.
func fromExec(script string) func(*testing.T, side) int {
	return func(t *testing.T, s side) int {
		c := s.run(t, node.Spec{Args: []string{"cat"}, Stdin: true})
		c.Type(t, "ready\n")
		c.Stdout.Await(t, "ready")
		c.Exec(t, node.Sh(script)...)
		c.CloseStdin(t)
		return c.Wait(t)
	}
}

func TestDifferenceKillByNameEndsTheWorkload(t *testing.T) {
	differs(t, 0, 143, fromExec("killall cat"))
}

func TestDifferenceKillOfEveryProcessEndsTheWorkload(t *testing.T) {
	differs(t, 0, 143, fromExec("kill -TERM -1"))
}

// The init keeps the user that the container started as.
func TestDifferencePID1IsOutOfReachAfterAChangeOfUser(t *testing.T) {
	differs(t, "", "kill environ ", func(t *testing.T, s side) string {
		script := "kill -0 1 || printf 'kill '; cat /proc/1/environ >/dev/null || printf 'environ '"
		return s.run(t, node.Spec{Args: append([]string{"/fixture", "as", "2000"}, node.Sh(script)...)}).Result(t).Stdout
	})
}

func TestDifferenceOneMoreMount(t *testing.T) {
	differs(t, 0, 1, func(t *testing.T, s side) int {
		return strings.Count(output(node.Spec{Args: []string{"cut", "-d ", "-f2", "/proc/mounts"}})(t, s), "reapshim")
	})
}

func TestDifferenceSIGSTOPToTheTasksPidStopsOnlyTheInit(t *testing.T) {
	differs(t, "workload T", "workload S", func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: node.Sh(":" + serve), Stdin: true})
		settle(t, c)
		pid := s.workload(t, c.PID())
		node.Must(t, syscall.Kill(c.PID(), syscall.SIGSTOP))
		node.Eventually(t, "PID 1 to stop", func() bool { return node.Stat(t, c.PID()).State == 'T' })
		outcome := fmt.Sprintf("workload %c", node.Stat(t, pid).State)
		c.Signal(t, syscall.SIGCONT)
		if r := finish(t, c); r.Code != 0 {
			t.Errorf("after SIGCONT: %+v", r)
		}
		return outcome
	})
}

func TestDifferenceLongBlockedSignalActsWhenUnblocked(t *testing.T) {
	differs(t, 0, 128+int(syscall.SIGUSR1), func(t *testing.T, s side) int {
		c := s.ready(t, loadgen.Spec(t, "unblock"))
		c.Signal(t, syscall.SIGUSR1)
		awaitPending(t, s.workload(t, c.PID()))
		c.CloseStdin(t)
		return c.Wait(t)
	})
}
