package parity_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// diskFolder returns a folder in which fsync has to wait. The node's own are in memory.
func diskFolder(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp(node.Tools(), "fsync")
	node.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestStopReachesAWorkloadThatBlocksAndPolls(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"fsync", "nap", "ignore", "thread"} {
		t.Run(mode, func(t *testing.T) {
			eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
				same(t, 7, func(t *testing.T, s side) int {
					spec := loadgen.Spec(t, mode)
					spec.Opts = []oci.SpecOpts{node.Bind(diskFolder(t), "/data")}
					c := s.ready(t, spec)
					send(t, c, syscall.SIGTERM)
					return c.Wait(t)
				})
			})
		})
	}
}

func TestStopIsQueuedDuringALongVfork(t *testing.T) {
	eachRoute(t, func(t *testing.T, send func(*testing.T, *node.Container, syscall.Signal)) {
		same(t, 7, func(t *testing.T, s side) int {
			c := s.ready(t, loadgen.Spec(t, "vfork"))
			send(t, c, syscall.SIGTERM)
			awaitPending(t, s.workload(t, c.PID()))
			c.CloseStdin(t)
			return c.Wait(t)
		})
	})
}

// outlives returns a workload's exit code after some SIGTERMs and the end of its input.
func outlives(t *testing.T, c *node.Container) int {
	t.Helper()
	for range 10 {
		if c.Handle.Kill(c.Context(t), syscall.SIGTERM) != nil {
			break
		}
	}
	c.CloseStdin(t)
	return c.Wait(t)
}

func TestStopIsDroppedWhereNothingTakesIt(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"toggle", "spin", "main-exits"} {
		t.Run(mode, func(t *testing.T) {
			same(t, 0, func(t *testing.T, s side) int { return outlives(t, s.ready(t, loadgen.Spec(t, mode))) })
		})
	}
}

// Some kernels let such a signal end even PID 1, so there is nothing to compare with.
func TestStopIsDroppedWhenOnlyTheMainThreadBlocksIt(t *testing.T) {
	t.Parallel()
	c := ours.ready(t, loadgen.Spec(t, "main-blocks"))
	if code := outlives(t, c); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

// hideSyscall makes a process's current call unreadable, as Yama's scope 3 does.
func hideSyscall(t *testing.T, pid int) {
	t.Helper()
	node.Must(t, unix.Mount("/dev/null", procfs.TaskPath(pid, pid, "syscall"), "", unix.MS_BIND, ""))
}

func TestSignalsWhereTracingIsForbidden(t *testing.T) {
	t.Parallel()
	t.Run("no handler", func(t *testing.T) {
		same(t, 0, func(t *testing.T, s side) int {
			c := s.ready(t, node.Spec{Args: node.Sh("echo ready; exec cat"), Stdin: true})
			hideSyscall(t, s.workload(t, c.PID()))
			return outlives(t, c)
		})
	})
	t.Run("sigtimedwait", func(t *testing.T) {
		same(t, 7, func(t *testing.T, s side) int {
			c := s.ready(t, loadgen.Spec(t, "value"))
			settle(t, c)
			hideSyscall(t, s.workload(t, c.PID()))
			c.Signal(t, syscall.SIGTERM)
			return c.Wait(t)
		})
	})
}

// wchan says "0" of a thread that has just fallen asleep on a busy node. Here the
// shim's first look finds that, and the next the real file.
func TestSignalIsDroppedAlthoughWchanLags(t *testing.T) {
	t.Parallel()
	c := ours.ready(t, node.Spec{Args: node.Sh("echo ready; exec cat"), Stdin: true})
	c.Type(t, "started\n")
	c.Stdout.Await(t, "started")
	settle(t, c)
	pid := ours.workload(t, c.PID())
	hideSyscall(t, pid)
	fifo, wchan := t.TempDir()+"/wchan", procfs.TaskPath(pid, pid, "wchan")
	node.Must(t, unix.Mkfifo(fifo, 0o600))
	node.Must(t, unix.Mount(fifo, wchan, "", unix.MS_BIND, ""))
	go func() {
		// This returns once the shim has opened it.
		if answer, err := os.OpenFile(fifo, os.O_WRONLY, 0); err == nil {
			_ = unix.Unmount(wchan, unix.MNT_DETACH)
			_, _ = answer.WriteString("0")
			answer.Close()
		}
	}()
	if code := outlives(t, c); code != 0 {
		t.Errorf("SIGTERM with no handler gave exit code %d", code)
	}
}

func TestQueuedSignalKeepsItsValue(t *testing.T) {
	same(t, node.Result{Code: 7, Stdout: "ready\nqueued 0x8f0900ff0f130140\n"}, func(t *testing.T, s side) node.Result {
		c := s.ready(t, loadgen.Spec(t, "value"))
		c.Spawn(t, []string{loadgen.Path, "queue"}, nil)
		return c.Result(t)
	})
}

// On a busy machine either shim may come too late for one job, but not for all.
func TestStopReachesAShortJob(t *testing.T) {
	same(t, true, func(t *testing.T, s side) bool {
		for range 10 {
			c := node.Shared(t).Run(t, s.apply(node.Spec{Args: node.Sh("trap 'exit 7' TERM; echo ready; sleep 0.15 & wait")}))
			c.Stdout.Await(t, "ready")
			err := c.Handle.Kill(c.Context(t), syscall.SIGTERM)
			if s.checkDecision(t, c.Decision); c.Wait(t) == 7 && err == nil {
				return true
			}
		}
		return false
	})
}

func TestDifferenceSignalsThatTheKernelRaisesEndTheWorkload(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGALRM, syscall.SIGIO, syscall.SIGXFSZ, syscall.SIGXCPU} {
		t.Run(unix.SignalName(sig), func(t *testing.T) {
			differs(t, 7, 128+int(sig), func(t *testing.T, s side) int { return s.run(t, loadgen.Spec(t, unix.SignalName(sig))).Wait(t) })
		})
	}
}
