package pid1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// waiterEnv makes the test binary a workload that takes SIGUSR1 in sigtimedwait.
const waiterEnv = "PID1_TEST_WAITER"

func init() {
	if os.Getenv(waiterEnv) == "" {
		return
	}
	// Package initialisation runs on the main thread, the one that counts. Go
	// handles every signal, so first give two of them their default action.
	runtime.LockOSThread()
	var byDefault [4]uint64
	for _, sig := range []unix.Signal{unix.SIGUSR1, unix.SIGTERM} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
	}
	set := unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGUSR1 - 1)}}
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &set, nil)
	fmt.Println("ready")
	for {
		if sig, _, _ := unix.Syscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&set)), 0, 0, 8, 0, 0); sig == uintptr(unix.SIGUSR1) {
			os.Exit(42)
		}
	}
}

type running struct {
	*Process
	cmd *exec.Cmd
	out *bufio.Scanner
	ctx context.Context
}

// start runs the init as PID 1 of a new namespace with its own /proc.
func start(t *testing.T, plan wire.Plan, args ...string) *running {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root, to make a PID namespace")
	}
	path := filepath.Join(t.TempDir(), "init")
	if err := os.WriteFile(path, Executable(plan), 0o755); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	cmd := exec.CommandContext(ctx, "sh", slices.Concat([]string{"-c", `mount -t proc proc /proc && exec "$@"`, "sh", path}, args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	out, err := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	process, _ := Find(cmd.Process.Pid, path)
	return &running{process, cmd, bufio.NewScanner(out), ctx}
}

func (r *running) expect(t *testing.T, line string) {
	t.Helper()
	if r.out.Scan(); r.out.Text() != line {
		t.Fatalf("the workload printed %q, want %q", r.out.Text(), line)
	}
}

func (r *running) expectExit(t *testing.T, code int) {
	t.Helper()
	if _ = r.cmd.Wait(); r.cmd.ProcessState.ExitCode() != code {
		t.Fatalf("the init ended with %v, want exit status %d", r.cmd.ProcessState, code)
	}
}

func TestTheTotalSurvivesAFullPipe(t *testing.T) {
	const orphans = 2500 // a pipe holds 2048 reports
	r := start(t, wire.Plan{}, "sh", "-c", fmt.Sprintf(`
		i=0; while [ $i -lt %d ]; do (true &) ; i=$((i+1)); done
		(sh -c 'sleep 1; exit 3' &) | cat; echo done; exec sleep 1000`, orphans-1))
	r.expect(t, "done")

	ctx, enough := context.WithCancel(r.ctx)
	defer enough()
	var listed, total uint64
	var last Orphan
	err := r.FollowReports(ctx, func(o Orphan) {
		listed, total, last = listed+1, total+1+o.Unlisted, o
		if o.WaitStatus != 0 {
			enough()
		}
	})
	if err != nil || total != orphans || listed == total || last.Name != "sh" || last.WaitStatus != 3<<8 {
		t.Fatalf("listed %d of %d orphans, the last %+v, error %v", listed, total, last, err)
	}
}

func TestAHandledSignalNeedsNoShim(t *testing.T) {
	r := start(t, wire.Plan{}, "sh", "-c", `trap 'exit 9' HUP; kill -TERM 1; kill -HUP 1; while :; do sleep 0.1; done`)
	r.expectExit(t, 9)
}

func TestForwardAllEndsAWorkloadWithNoHandler(t *testing.T) {
	r := start(t, wire.Plan{ForwardAll: true}, "sh", "-c", `kill -TERM 1; exec sleep 1000`)
	r.expectExit(t, 128+int(unix.SIGTERM))
}

func TestSigtimedwaitGetsOnlyWhatItWaitsFor(t *testing.T) {
	self, _ := os.Executable()
	r := start(t, wire.Plan{}, "env", waiterEnv+"=1", self)
	r.expect(t, "ready")
	workload := r.WorkloadPID()
	for set, _ := awaitedSignals(workload); set != 1<<(unix.SIGUSR1-1); set, _ = awaitedSignals(workload) {
		if !sleep(r.ctx, time.Millisecond) {
			t.Fatalf("the workload waits for %#x", set)
		}
	}
	if reachesPID1(workload, unix.SIGTERM) || !reachesPID1(workload, unix.SIGUSR1) {
		t.Fatal("want SIGTERM dropped and SIGUSR1 delivered")
	}

	// Go's other threads do not block SIGUSR1, but the kernel tries the main one first.
	if err := r.cmd.Process.Signal(unix.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	if err := r.FollowSignals(r.ctx, false); err != nil {
		t.Fatal(err)
	}
	r.expectExit(t, 42)
}

func TestInPlaceLeavesTheWorkloadAsPID1(t *testing.T) {
	r := start(t, wire.Plan{InPlace: true}, "sh", "-c", `echo $$; exec sleep 1000`)
	r.expect(t, "1")
	r.launcher = "the runtime"
	if err := r.AwaitWorkload(r.ctx); !errors.Is(err, ErrReplaced) {
		t.Errorf("AwaitWorkload = %v", err)
	}
	if err := r.Signal(unix.SIGTERM, true); !errors.Is(err, ErrNoWorkload) {
		t.Errorf("Signal = %v", err)
	}
}

func TestAFailedExecIsWordedAsByRunc(t *testing.T) {
	r := start(t, wire.Plan{}, "/dev/null")
	r.expect(t, "exec /dev/null: permission denied")
	r.expectExit(t, 255)
}

func TestSyscallsListsWhatTheSourceCalls(t *testing.T) {
	source, err := os.ReadFile("program/linux.go")
	if err != nil {
		t.Fatal(err)
	}
	var made, listed []string
	for _, m := range regexp.MustCompile(`syscall\.SYS_(\w+)`).FindAllSubmatch(source, -1) {
		made = append(made, strings.ToLower(string(m[1])))
	}
	for _, call := range Syscalls() {
		listed = append(listed, call.Name)
	}
	slices.Sort(made)
	if made, listed = slices.Compact(made), slices.Compact(listed); !slices.Equal(made, listed) {
		t.Errorf("the init calls\n%v\nbut Syscalls lists\n%v", made, listed)
	}
}
