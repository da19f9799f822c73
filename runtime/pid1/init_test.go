package pid1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/testkernel"
	"github.com/reapshim/reapshim/internal/testwait"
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

// TestMain undoes nohup and the like. A signal that we handle has its default
// action in our children, while one that we ignore stays ignored, and a shell
// then refuses to trap it.
func TestMain(m *testing.M) {
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	m.Run()
}

type running struct {
	*Process
	cmd *exec.Cmd
	out *bufio.Scanner
	ctx context.Context
}

// start runs the init as PID 1 of a new namespace with its own /proc. A system
// call that Syscalls does not list ends it.
func start(t *testing.T, plan wire.Plan, args ...string) *running {
	t.Helper()
	return startAllowing(t, Syscalls(), plan, args...)
}

func startAllowing(t *testing.T, calls []Syscall, plan wire.Plan, args ...string) *running {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root, to make a PID namespace")
	}
	path := filepath.Join(t.TempDir(), "init")
	if err := os.WriteFile(path, Executable(plan), 0o755); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testwait.Scale(15*time.Second))
	cmd := exec.CommandContext(ctx, "sh", slices.Concat([]string{"-c", `mount -t proc proc /proc && exec "$@"`, "sh", path}, args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	out, err := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err == nil {
		err = testkernel.Kernel{}.StartWith(cmd, initFilter(t, calls))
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

// follow reads reports until they add up to want orphans.
func (r *running) follow(t *testing.T, want uint64) (listed []Orphan) {
	t.Helper()
	ctx, enough := context.WithCancel(r.ctx)
	defer enough()
	var total uint64
	err := r.FollowReports(ctx, func(o Orphan) {
		if total += o.count(); total >= want {
			enough()
		}
		if o.PID != 0 {
			listed = append(listed, o)
		}
	})
	if err != nil || total != want {
		t.Fatalf("counted %d of %d orphans, error %v", total, want, err)
	}
	return listed
}

func TestReportsNameAndStatus(t *testing.T) {
	r := start(t, wire.Plan{}, "sh", "-c", `(sh -c 'sleep 1; exit 3' &) | cat; echo done; exec sleep 1000`)
	r.expect(t, "done")
	if listed := r.follow(t, 1); len(listed) != 1 || listed[0].Name != "sh" || listed[0].WaitStatus != 3<<8 {
		t.Errorf("reported %+v", listed)
	}
}

func TestTheTotalSurvivesAFullPipe(t *testing.T) {
	const orphans = 300
	r := start(t, wire.Plan{}, "sh", "-c", fmt.Sprintf(`
		head -c 65536 /dev/zero >/proc/1/fd/%d
		i=0; while [ $i -lt %d ]; do (exec true &) ; i=$((i+1)); done
		echo done; exec sleep 1000`, wire.ReportsFD+1, orphans))
	r.expect(t, "done")
	r.follow(t, orphans)
}

func TestStdioIsOpenOnlyOnRequest(t *testing.T) {
	r := start(t, wire.Plan{}, "sh", "-c", `echo ready; exec sleep 1000`)
	r.expect(t, "ready")
	if r.stdioIsOpen() || !r.OpenStdio() || !r.stdioIsOpen() || r.OpenStdio() {
		t.Fatal("want O_PATH descriptors first, then ordinary ones, opened once")
	}
	r.ReleaseStdio()
	if _, err := os.Stat(fmt.Sprintf("/proc/%d/fd/1", r.id.PID)); err != nil || r.stdioIsOpen() {
		t.Fatalf("want O_PATH descriptors again: %v", err)
	}
}

// A pause that finds the init stopped is followed by a resume before it wakes.
func TestTheLastOrderHoldsForAnInitThatWasStopped(t *testing.T) {
	r := start(t, wire.Plan{}, "sh", "-c", `trap 'echo orders done' RTMAX; echo ready; while :; do sleep 0.01; done`)
	r.expect(t, "ready")
	send := func(sig syscall.Signal) {
		if err := r.cmd.Process.Signal(sig); err != nil {
			t.Fatal(err)
		}
	}
	send(unix.SIGSTOP)
	var stopped unix.Siginfo
	if err := unix.Waitid(unix.P_PID, r.cmd.Process.Pid, &stopped, unix.WSTOPPED, nil); err != nil {
		t.Fatal(err)
	}
	r.OpenStdio()
	r.ReleaseStdio()
	send(wire.OrderSignal) // with no value it is for the workload, and queues behind the orders
	send(unix.SIGCONT)
	r.expect(t, "orders done")
	if r.stdioIsOpen() {
		t.Error("the init holds the standard streams open")
	}
}

func TestTheInitAnswersAnOrder(t *testing.T) {
	r := start(t, wire.Plan{}, "sh", "-c", `echo ready; exec sleep 1000`)
	r.expect(t, "ready")
	r.OpenStdio()
	go func() { _ = r.FollowSignals(r.ctx, false) }()
	select {
	case <-r.orderDone:
	case <-r.ctx.Done():
		t.Fatal("no answer")
	}
}

func TestTheSuitePassesWithSignalsIgnored(t *testing.T) {
	self, _ := os.Executable()
	cmd := exec.Command("sh", "-c", `trap '' HUP INT QUIT; exec "$0" -test.run '^TestAHandledSignalNeedsNoShim$'`, self)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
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
	if !clock.Until(r.ctx, sampleEvery, func() bool {
		set, _ := awaitedSignals(workload, workload)
		return set == 1<<(unix.SIGUSR1-1)
	}) {
		t.Fatal("the workload was never seen to wait for SIGUSR1 alone")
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
