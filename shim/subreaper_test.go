package shim

import (
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
	runc "github.com/containerd/go-runc"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/testwait"
)

func TestTrackerReportsOnlyStrangers(t *testing.T) {
	var adopted []int
	l := newChildTracker(func(exit runc.Exit) { adopted = append(adopted, exit.Pid) })
	l.starting(func() int { return 10 })
	l.starting(func() int {
		l.exited(runc.Exit{Pid: 11}) // before we know it for ours
		l.exited(runc.Exit{Pid: 20})
		return 11
	})
	l.exited(runc.Exit{Pid: 10})
	l.exited(runc.Exit{Pid: 10}) // the pid was used again
	if !slices.Equal(adopted, []int{20, 10}) || len(l.own)+len(l.unsorted) > 0 {
		t.Errorf("adopted %v; still holds %v and %v", adopted, l.own, l.unsorted)
	}
}

func TestTrackerStaysBoundedDuringAHungStart(t *testing.T) {
	adopted := 0
	l := newChildTracker(func(runc.Exit) { adopted++ })
	l.starting(func() int {
		for pid := range 3 * maxUnsorted {
			if l.exited(runc.Exit{Pid: pid + 2}); len(l.unsorted) > maxUnsorted {
				t.Fatalf("holds %d exits", len(l.unsorted))
			}
		}
		return 0
	})
	if adopted != 3*maxUnsorted {
		t.Errorf("counted %d orphans", adopted)
	}
}

// With a pid of -1, a signal to the command would go to every process on the node.
func TestASpawnedCommandKeepsItsPidUntilItsOwnerWaits(t *testing.T) {
	cmd := exec.Command("true")
	wait, err := newChildTracker(func(runc.Exit) {}).spawn(cmd)
	if err != nil {
		t.Fatal(err)
	}
	pid := cmd.Process.Pid
	if err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	before := runtime.NumGoroutine()
	if err := reaper.Reap(); err != nil {
		t.Fatal(err)
	}
	testwait.Eventually(t, "the exit to be read", func() bool { return runtime.NumGoroutine() < before })
	if cmd.Process.Pid != pid {
		t.Errorf("the pid went from %d to %d", pid, cmd.Process.Pid)
	}
	if err := wait(); err != nil {
		t.Error(err)
	}
}
