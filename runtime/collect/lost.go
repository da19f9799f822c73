package collect

import (
	"context"
	"os"
	"time"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// outcome returns what a lost helper's last batch has come to.
func (r report) outcome(ctx context.Context) (collected []int) {
	if len(r.Trying) == 0 {
		return nil
	}
	awaitReturn(ctx, r.Thread)
	if r.heldOnList() { // it will finish that before anything else
		return r.Trying
	}
	return vanished(r.Trying)
}

// heldOnList reports whether the thread is frozen, stopped or starved on its list.
func (r report) heldOnList() bool {
	status, err := procfs.ReadStatus(r.Thread)
	if err != nil || r.List[1] == 0 || status.Blocked != allSignals {
		return false
	}
	// This read would block if the thread had got as far as an exec.
	held, _ := guard.Within("collect-list", exitGrace, func() bool {
		call, err := procfs.ReadSyscall(status.TGID, r.Thread)
		return err == nil && (call.Number == procfs.Running || r.List[0] <= call.PC && call.PC < r.List[1])
	})
	return held
}

// awaitReturn waits until a thread that a lost helper may have left on its stub can
// make no further wait4, which takes under a millisecond unless the thread is held up.
// It makes them only with our signal mask. Its state would not tell: a thread in wait4
// shows as asleep.
func awaitReturn(ctx context.Context, tid int) {
	// Ignore the cancellation of ctx, which is often why the helper has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), exitGrace)
	defer cancel()
	clock.Until(ctx, 10*time.Millisecond, func() bool {
		status, err := procfs.ReadStatus(tid)
		return err != nil || status.State == 'Z' || status.Blocked|faultSignals != allSignals
	})
}

// vanished returns the pids of a dead helper's last batch that no longer exist.
// The parent was not reaping them a moment ago, so we count them as collected.
func vanished(pids []int) (gone []int) {
	for _, pid := range pids {
		if pidIsFree(pid) {
			gone = append(gone, pid)
		}
	}
	return gone
}

// pidIsFree reports whether no process has the pid. It avoids reading
// /proc/PID/stat, because that read blocks during an exec, and a workload can make
// an exec last forever.
func pidIsFree(pid int) bool {
	_, err := os.Lstat(procfs.Path(pid, "stat"))
	return procfs.Gone(err)
}
