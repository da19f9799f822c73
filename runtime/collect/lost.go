package collect

import (
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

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
	status, err := procfs.ReadStatus(r.Thread)
	if err != nil || !parked(status) {
		return vanished(r.Trying)
	}
	// These reads would block if the thread had got as far as an exec.
	due, _ := guard.Within("collect-lost", exitGrace, func() []int { return r.due(status) })
	gone := vanished(r.Trying)
	return slices.DeleteFunc(slices.Clone(r.Trying), func(pid int) bool { return !slices.Contains(gone, pid) && !slices.Contains(due, pid) })
}

// due returns the children that a frozen, stopped or starved thread is going to collect
// before it does anything else.
func (r report) due(status procfs.Status) []int {
	call, err := procfs.ReadSyscall(status.TGID, r.Thread)
	next := slices.IndexFunc(r.Trying, func(pid int) bool { return !pidIsFree(pid) })
	if err != nil || next < 0 {
		return nil
	}
	child, _ := procfs.ReadStatus(r.Trying[next])
	onList := call.Number == procfs.Running || r.List[0] <= call.PC && call.PC < r.List[1]
	inItsWait := call.Number == unix.SYS_WAIT4 && call.Args[2] == waitFlags && slices.Contains(child.NSpid, int(call.Args[0]))
	switch {
	case onList && r.List[1] != 0 && status.Blocked == allSignals:
		return r.Trying
	case inItsWait, tracee(r.Thread).holds(call.PC, stubMark):
		return r.Trying[next : next+1]
	}
	return nil
}

// parked reports whether a thread has the signal mask that we give it.
func parked(status procfs.Status) bool {
	return status.State != 'Z' && status.Blocked|faultSignals == allSignals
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
		return err != nil || !parked(status)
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
