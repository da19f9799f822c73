package pid1

import (
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

var syscallNumbers = map[string]uint32{
	"capget": unix.SYS_CAPGET, "capset": unix.SYS_CAPSET, "clone": unix.SYS_CLONE, "close": unix.SYS_CLOSE,
	"dup3": unix.SYS_DUP3, "execve": unix.SYS_EXECVE, "exit": unix.SYS_EXIT, "exit_group": unix.SYS_EXIT_GROUP, "ioctl": unix.SYS_IOCTL,
	"kill": unix.SYS_KILL, "openat": unix.SYS_OPENAT, "pipe2": unix.SYS_PIPE2, "prctl": unix.SYS_PRCTL,
	"read": unix.SYS_READ, "rt_sigprocmask": unix.SYS_RT_SIGPROCMASK, "rt_sigqueueinfo": unix.SYS_RT_SIGQUEUEINFO,
	"rt_sigtimedwait": unix.SYS_RT_SIGTIMEDWAIT, "setsid": unix.SYS_SETSID, "wait4": unix.SYS_WAIT4,
	"waitid": unix.SYS_WAITID, "write": unix.SYS_WRITE,
}

// initFilter returns a seccomp filter that ends the init at any call but these.
// It goes by the caller's address, so it does not bind the workload.
func initFilter(t *testing.T, calls []Syscall) (filter []bpf.Instruction) {
	t.Helper()
	// Offsets in struct seccomp_data, whose 64-bit fields have their low half first.
	const number, address, args = 0, 8, 16
	type condition struct {
		offset     uint32
		comparison bpf.JumpTest
		value      uint32
	}
	rule := func(action uint32, conditions ...condition) {
		for i, c := range conditions {
			filter = append(filter,
				bpf.LoadAbsolute{Off: c.offset, Size: 4},
				bpf.JumpIf{Cond: c.comparison, Val: c.value, SkipFalse: uint8(2*(len(conditions)-i) - 1)})
		}
		filter = append(filter, bpf.RetConstant{Val: action})
	}
	for _, call := range calls {
		nr, known := syscallNumbers[call.Name]
		if !known {
			t.Fatalf("add %s to syscallNumbers", call.Name)
		}
		conditions := []condition{{number, bpf.JumpEqual, nr}}
		for i, arg := range call.Args {
			low := args + 8*uint32(i)
			conditions = append(conditions, condition{low, bpf.JumpEqual, uint32(arg)}, condition{low + 4, bpf.JumpEqual, uint32(arg >> 32)})
		}
		rule(unix.SECCOMP_RET_ALLOW, conditions...)
	}
	rule(unix.SECCOMP_RET_ALLOW, condition{address, bpf.JumpGreaterOrEqual, wire.LoadAddress + uint32(len(executable))})
	rule(unix.SECCOMP_RET_KILL_PROCESS, condition{address + 4, bpf.JumpEqual, 0}, condition{address, bpf.JumpGreaterOrEqual, wire.LoadAddress})
	rule(unix.SECCOMP_RET_ALLOW)
	return filter
}

func TestSyscallsListsWhatTheInitNeedsAndNoMore(t *testing.T) {
	// This takes the init through each of its features, and so to status 9.
	status := func(t *testing.T, calls []Syscall) int {
		r := startAllowing(t, calls, wire.Plan{Lent: true, Terminal: true}, "sh", "-c",
			`trap 'echo reloaded' HUP; trap 'exit 9' USR1; (true &); kill -HUP 1; while :; do sleep 0.01; done`)
		if r.out.Scan(); r.out.Text() == "reloaded" {
			r.OpenStdio()
			_ = procfs.Signal(r.id, unix.SIGUSR1, queuedInfo(unix.SIGUSR1, 1))
		}
		if _ = r.cmd.Wait(); r.ctx.Err() != nil {
			t.Fatal("the init hangs")
		}
		return r.cmd.ProcessState.ExitCode()
	}
	if got := status(t, Syscalls()); got != 9 {
		t.Fatalf("with every listed call the init ended with %d, want 9", got)
	}
	for i, call := range Syscalls() {
		t.Run("without "+call.Name, func(t *testing.T) {
			t.Parallel()
			if status(t, slices.Delete(Syscalls(), i, i+1)) == 9 {
				t.Errorf("the init does not need %+v", call)
			}
		})
	}
}
