package parity_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
)

func TestStdinEndsAndStreamsStayApart(t *testing.T) {
	same(t, node.Result{Stdout: "300000\n", Stderr: "done\n"}, func(t *testing.T, s side) node.Result {
		c := s.run(t, node.Spec{Args: node.Sh("wc -c; echo done >&2"), Stdin: true})
		c.Type(t, strings.Repeat("x", 300_000))
		c.CloseStdin(t)
		return c.Result(t)
	})
}

func TestClosingStdoutGivesEOFWhileTheWorkloadRuns(t *testing.T) {
	same(t, "bye\n running", func(t *testing.T, s side) string {
		c := s.run(t, node.Spec{Args: node.Sh("echo bye; exec sleep 1000 >&- 2>&-")})
		return fmt.Sprint(c.Stdout.AwaitEOF(t), c.Stderr.AwaitEOF(t), " ", status(t, c))
	})
}

func status(t *testing.T, c *node.Container) client.ProcessStatus {
	t.Helper()
	current, err := c.Task.Status(c.Context(t))
	node.Must(t, err)
	return current.Status
}

func TestExecWritesToTheLogThroughProc1(t *testing.T) {
	t.Parallel()
	for name, opts := range users {
		t.Run(name, func(t *testing.T) {
			same(t, node.Result{Stdout: "ready\nout\n", Stderr: "err\n"}, func(t *testing.T, s side) node.Result {
				c := s.ready(t, node.Spec{Args: node.Sh(":" + serve), Opts: opts, Stdin: true})
				mustExec(t, c, "echo out >/proc/1/fd/1 && echo err >/proc/1/fd/2")
				return finish(t, c)
			})
		})
	}
}

// Cron jobs and entrypoints get the container's variables this way.
func TestProc1ShowsTheEnvironment(t *testing.T) {
	t.Parallel()
	for name, opts := range users {
		t.Run(name, func(t *testing.T) {
			alike(t, []string{"PATH="}, output(node.Spec{Args: []string{"cat", "/proc/1/environ"}, Opts: opts}))
		})
	}
}

func TestTerminalBelongsToTheWorkload(t *testing.T) {
	script := `tty; echo controlling >/dev/tty; set -- $(cat /proc/$$/stat); echo foreground $(($8 - $$)); echo via-init >/proc/1/fd/1`
	same(t, "/dev/pts/0\r\ncontrolling\r\nforeground 0\r\nvia-init\r\n", output(node.Spec{Args: node.Sh(script), Terminal: true}))
}

// SIGHUP and SIGCONT are among those counted: handing a terminal over causes both.
func TestTerminalSignalsArriveOnce(t *testing.T) {
	same(t, "ready 2 3 20 28", func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: node.Sh("stty -echo noflsh; exec /fixture count 1 2 3 18 20 28"), Terminal: true})
		for _, key := range []struct{ code, signal string }{{"\x03", "\n2\r"}, {"\x1c", "\n3\r"}, {"\x1a", "\n20\r"}} {
			c.Type(t, key.code)
			c.Stdout.Await(t, key.signal)
		}
		node.Must(t, c.Task.Resize(c.Context(t), 100, 30))
		c.Stdout.Await(t, "\n28\r")
		settle(t, c)
		c.Type(t, "\x04")
		return strings.Join(strings.Fields(c.Result(t).Stdout), " ")
	})
}

// With signals=all nothing would shield the workload from a stray SIGHUP.
func TestTerminalSendsNoSIGHUPAtTheStart(t *testing.T) {
	same(t, node.Result{Stdout: "ready\r\nend\r\n"}, func(t *testing.T, s side) node.Result {
		return finish(t, s.ready(t, node.Spec{Args: node.Sh(":" + serve), Terminal: true, Annotations: map[string]string{"reapshim/signals": "all"}}))
	})
}

func TestTerminalResize(t *testing.T) {
	same(t, "ready\r\nend\r\n30 100\r\n", func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: node.Sh(":" + serve + "; stty size"), Terminal: true})
		node.Must(t, c.Task.Resize(c.Context(t), 100, 30))
		return finish(t, c).Stdout
	})
}

func TestCtrlZDoesNotStopTheWorkload(t *testing.T) {
	same(t, 4, func(t *testing.T, s side) int {
		c := s.ready(t, node.Spec{Args: node.Sh(":" + serve + "; exit 4"), Terminal: true})
		c.Type(t, "\x1a")
		c.Stdout.Await(t, "^Z")
		return finish(t, c).Code
	})
}

func TestJobControl(t *testing.T) {
	same(t, 130, func(t *testing.T, s side) int {
		c := s.run(t, node.Spec{Args: []string{"sh", "-i"}, Terminal: true})
		// The sums keep the echo of what is typed from matching.
		for _, step := range []struct{ keys, want string }{
			{"", "# "},
			{`sh -c 'trap "echo resumed-$((2+2))" CONT; echo job-$((1+1)); while :; do sleep 0.1 & wait; done'` + "\n", "job-2"},
			{"\x1a", "Stopped"},
			{"fg; exit $?\n", "resumed-4"},
		} {
			c.Type(t, step.keys)
			c.Stdout.Await(t, step.want)
		}
		c.Type(t, "\x03")
		// An interrupted job also cancels the rest of its command line.
		c.Stdout.Await(t, "^C")
		c.Type(t, "exit\n")
		return c.Wait(t)
	})
}

func TestExecWithATerminal(t *testing.T) {
	same(t, node.Result{Code: 3, Stdout: "/dev/pts/0\r\n"}, func(t *testing.T, s side) node.Result {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}})
		return c.Spawn(t, node.Sh("tty; exit 3"), func(p *specs.Process) { p.Terminal = true }).Result(t)
	})
}
