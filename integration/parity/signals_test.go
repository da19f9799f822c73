package parity_test

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// catchable leaves out 32 to 34, which C libraries keep for themselves.
func catchable() (signals []syscall.Signal) {
	for s := syscall.Signal(1); s <= 64; s++ {
		if s != syscall.SIGKILL && s != syscall.SIGSTOP && (s < 32 || s > 34) {
			signals = append(signals, s)
		}
	}
	return signals
}

// A signal from the shim may go straight to the workload. One sent to the
// task's pid, as by a node agent, has to pass through the init.
var routes = map[string]func(*testing.T, *node.Container, syscall.Signal){
	"through the shim": func(t *testing.T, c *node.Container, s syscall.Signal) { c.Signal(t, s) },
	"to PID 1":         func(t *testing.T, c *node.Container, s syscall.Signal) { node.Must(t, syscall.Kill(c.PID(), s)) },
}

func eachRoute(t *testing.T, test func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal))) {
	t.Parallel()
	for name, send := range routes {
		t.Run(name, func(t *testing.T) { test(t, send) })
	}
}

func TestEveryCatchableSignalReachesItsHandlerOnce(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		var script, want strings.Builder
		want.WriteString("ready\n")
		for _, signal := range catchable() {
			fmt.Fprintf(&script, "trap 'echo [%d]' %[1]d; ", signal)
			fmt.Fprintf(&want, "[%d]\n", signal)
		}
		same(t, node.Result{Stdout: want.String()}, func(t *testing.T, s side) node.Result {
			c := s.ready(t, node.Spec{Args: node.Sh(script.String() + ":" + serve), Stdin: true})
			for _, signal := range catchable() {
				// The shell overlooks a signal that comes just before it reads.
				settle(t, c)
				send(t, c, signal)
				if signal == syscall.SIGCHLD {
					// It also defers this trap until the read returns.
					settle(t, c)
					c.Type(t, "\n")
				}
				c.Stdout.Await(t, fmt.Sprintf("[%d]", signal))
			}
			return finish(t, c)
		})
	})
}

func TestSignalWithNoHandlerIsDropped(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, node.Result{Stdout: "ready\nalive\n"}, func(t *testing.T, s side) node.Result {
			c := s.run(t, node.Spec{Args: []string{"cat"}, Stdin: true})
			c.Type(t, "ready\n")
			c.Stdout.Await(t, "ready")
			for _, signal := range catchable() {
				send(t, c, signal)
			}
			awaitHandled(t, s, c)
			c.Type(t, "alive\n")
			c.CloseStdin(t)
			return c.Result(t)
		})
	})
}

func TestWrapperShellLivesThroughSIGTERM(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, node.Result{Stdout: "ready\nflushed\n"}, func(t *testing.T, s side) node.Result {
			c := s.ready(t, node.Spec{Args: node.Sh("sh -c ':" + serve + "; echo flushed'; true"), Stdin: true})
			send(t, c, syscall.SIGTERM)
			awaitHandled(t, s, c)
			return finish(t, c)
		})
	})
}

// The shim is quicker than runc, so it holds a signal that has no handler yet
// before it drops it. A slow machine only widens the gap that is checked here.
func TestSignalStraightAfterTheStartLeavesTimeToInstallAHandler(t *testing.T) {
	t.Parallel()
	c, err := node.Shared(t).Create(t, node.Spec{Args: []string{"sleep", "infinity"}})
	node.Must(t, err)
	before := time.Now()
	node.Must(t, c.Start(t))
	c.Signal(t, syscall.SIGTERM)
	if took, want := time.Since(before), 200*time.Millisecond; took < want {
		t.Errorf("the signal was dropped %v after the start, want at least %v", took, want)
	}
}

// awaitHandled waits until every signal sent so far was delivered or dropped, and
// has had its effect. The shim reads the init's pipe again only when it has dealt
// with the last read, so two bytes that are no signal mark the end.
func awaitHandled(t *testing.T, s side, c *node.Container) {
	t.Helper()
	settle(t, c)
	if !s.injected {
		return
	}
	path := procfs.Path(c.PID(), fmt.Sprint("fd/", wire.SignalsFD+1))
	pipe, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return // the container has ended, which the caller will see
	}
	defer unix.Close(pipe)
	for range 2 {
		_, err := unix.Write(pipe, []byte{0x7f})
		node.Must(t, err)
		node.Eventually(t, "the shim to read the init's signals", func() bool {
			unread, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
			return unread == 0 || !exists(path)
		})
	}
	settle(t, c)
}

// dash, like posix_spawn and Python's subprocess, blocks every signal while it
// starts a child. PID 1 still drops one that arrives then, when it unblocks it.
func TestSignalIsDroppedWhileTheWorkloadStartsAChild(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, 7, func(t *testing.T, s side) int {
			c := s.ready(t, node.Spec{
				Args:  []string{"/dash", "-c", "echo ready; until [ -e /tmp/end ]; do /bin/true; done; exit 7"},
				Image: files(node.WithLibraries(t, "/dash", node.Program(t, "dash"))...),
			})
			for range 10 {
				send(t, c, syscall.SIGTERM)
				awaitHandled(t, s, c)
				if status(t, c) != client.Running {
					return c.Wait(t)
				}
			}
			c.Spawn(t, []string{"touch", "/tmp/end"}, nil)
			return c.Wait(t)
		})
	})
}

func TestSignalReachesAThreadInSigtimedwait(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, node.Result{Stdout: "ready\n10\n"}, func(t *testing.T, s side) node.Result {
			c := s.ready(t, loadgen.Spec(t, "sigwait"))
			pid := s.workload(t, c.PID())
			node.Eventually(t, "the workload to wait", func() bool {
				call, err := procfs.ReadSyscall(pid, pid)
				return err == nil && call.Number == unix.SYS_RT_SIGTIMEDWAIT
			})
			send(t, c, syscall.SIGUSR1)
			return c.Result(t)
		})
	})
}

func TestSignalReachesASignalfd(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, node.Result{Stdout: "ready\n10\n"}, func(t *testing.T, s side) node.Result {
			c := s.ready(t, loadgen.Spec(t, "signalfd"))
			send(t, c, syscall.SIGUSR1)
			return c.Result(t)
		})
	})
}

func TestBlockedSignalStaysPendingUntilItIsAskedFor(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, node.Result{Stdout: "ready\n10\n"}, func(t *testing.T, s side) node.Result {
			c := s.ready(t, loadgen.Spec(t, "sigwait-late"))
			send(t, c, syscall.SIGUSR1)
			awaitPending(t, s.workload(t, c.PID()))
			c.CloseStdin(t)
			return c.Result(t)
		})
	})
}

func awaitPending(t *testing.T, pid int) {
	t.Helper()
	node.Eventually(t, "the signal to be pending", func() bool {
		status, err := procfs.ReadStatus(pid)
		return err == nil && status.SharedPending != 0
	})
}

// reportWorker ends the last background job, unless a signal already has.
const reportWorker = "; kill -KILL $!; wait $!; echo worker died of $(kill -l $?)"

func TestSignalGoesToTheWorkloadAndNotItsGroup(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, "ready\nTERM\nworker died of KILL\n", func(t *testing.T, s side) string {
			script := `sleep 1000 & trap 'echo TERM' TERM` + serve + reportWorker
			c := s.ready(t, node.Spec{Args: node.Sh(script), Stdin: true})
			settle(t, c)
			send(t, c, syscall.SIGTERM)
			c.Stdout.Await(t, "TERM")
			return finish(t, c).Stdout
		})
	})
}

func TestStopIsGracefulAfterAChangeOfUserWithoutCAPKILL(t *testing.T) {
	same(t, node.Result{Code: 7, Stdout: "ready\nstopping as 2000\n"}, func(t *testing.T, s side) node.Result {
		c := s.ready(t, node.Spec{
			Args:  []string{"/fixture", "as", "2000", "sh", "-c", `trap 'echo stopping as $(id -u); exit 7' TERM` + serve},
			Opts:  []oci.SpecOpts{oci.WithDroppedCapabilities([]string{"CAP_KILL"})},
			Stdin: true,
		})
		settle(t, c)
		c.Signal(t, syscall.SIGTERM)
		return c.Result(t)
	})
}

func TestStopOfAPodContainer(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		trap  string
		grace int64
		want  int
	}{
		"graceful":         {"trap 'exit 7' TERM", 50, 7},
		"after its period": {":", 1, 137},
	} {
		t.Run(name, func(t *testing.T) {
			same(t, test.want, func(t *testing.T, s side) int {
				c := s.pod(t, node.PodSpec{}).Run(t, node.PodContainerSpec{Args: node.Sh(test.trap + "; echo ready; while :; do sleep 0.1; done")})
				s.checkDecision(t, c.Decision)
				c.AwaitLog(t, "ready")
				return c.Stop(t, test.grace)
			})
		})
	}
}

func TestSIGSTOPThroughTheShimStopsTheWorkload(t *testing.T) {
	same(t, node.Result{Stdout: "ready\n"}, func(t *testing.T, s side) node.Result {
		c := s.ready(t, node.Spec{Args: node.Sh(":" + serve), Stdin: true})
		pid := s.workload(t, c.PID())
		c.Signal(t, syscall.SIGSTOP)
		node.Eventually(t, "the workload to stop", func() bool { return node.Stat(t, pid).State == 'T' })
		c.Signal(t, syscall.SIGCONT)
		return finish(t, c)
	})
}

func TestSignalToPID1FromAnExec(t *testing.T) {
	t.Parallel()
	for name, opts := range users {
		t.Run(name, func(t *testing.T) {
			same(t, node.Result{Stdout: "ready\nreloaded\n"}, func(t *testing.T, s side) node.Result {
				c := s.ready(t, node.Spec{Args: node.Sh("trap 'echo reloaded' HUP" + serve), Opts: opts, Stdin: true})
				settle(t, c)
				// The last three have no handler, and from inside even KILL is dropped.
				mustExec(t, c, "kill -HUP 1 && kill -TERM 1 && kill -STOP 1 && kill -KILL 1")
				c.Stdout.Await(t, "reloaded")
				return finish(t, c)
			})
		})
	}
}

var users = map[string][]oci.SpecOpts{"root": nil, "user": {oci.WithUIDGID(2000, 2000)}}

func mustExec(t *testing.T, c *node.Container, script string) string {
	t.Helper()
	r := c.Exec(t, node.Sh(script)...)
	if r.Code != 0 {
		t.Errorf("exec of %q: %+v", script, r)
	}
	return r.Stdout
}

// runcSignalsAll reports whether runc honours "all". From 1.2 it signals PID 1
// alone, unless the signal is SIGKILL.
func runcSignalsAll(t *testing.T) bool {
	t.Helper()
	banner, err := exec.Command(node.Program(t, "runc"), "--version").Output()
	node.Must(t, err)
	return strings.HasPrefix(string(banner), "runc version 1.0.") || strings.HasPrefix(string(banner), "runc version 1.1.")
}

// A real-time signal is queued rather than merged, so a second copy would show.
func TestKillAllReachesEachProcessOnce(t *testing.T) {
	want := "ready\nready\n40\n"
	if runcSignalsAll(t) {
		want += "40\n"
	}
	same(t, want, func(t *testing.T, s side) string {
		c := s.run(t, node.Spec{Args: node.Sh("exec 3<&0; /fixture count 40 <&3 & exec /fixture count 40"), Stdin: true})
		c.Stdout.Await(t, "ready\nready\n")
		c.Signal(t, 40, client.WithKillAll)
		c.Stdout.Await(t, want)
		awaitHandled(t, s, c)
		c.CloseStdin(t)
		return c.Result(t).Stdout
	})
}

func TestKillAllSparesAWorkloadWithNoHandler(t *testing.T) {
	cause := "KILL"
	if runcSignalsAll(t) {
		cause = "TERM"
	}
	same(t, "ready\nworker died of "+cause+"\n", func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: node.Sh("sleep 1000 & :" + serve + reportWorker), Stdin: true})
		c.Signal(t, syscall.SIGTERM, client.WithKillAll)
		awaitHandled(t, s, c)
		return finish(t, c).Stdout
	})
}

func TestSignalsAllForwardsWhatPID1WouldDrop(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		t.Parallel()
		c := ours.ready(t, node.Spec{Args: node.Sh("echo ready; exec sleep 1000"), Annotations: map[string]string{"reapshim/signals": "all"}})
		send(t, c, syscall.SIGTERM)
		if code := c.Wait(t); code != 143 {
			t.Errorf("exit code %d, want 143", code)
		}
	})
}
