package collect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// checkSkipped checks that the request is refused for want, and takes no child.
func (p *parent) checkSkipped(s *spawner, req Request, want Reason, detail string) {
	p.Helper()
	result := p.run(s, req)
	if result.Reason != want || !strings.Contains(result.Detail, detail) || result.Retry != transient(want) || len(result.Collected) > 0 {
		p.Fatalf("%+v, want %s with %q\n%s", result, want, detail, &s.log)
	}
	if went := gone(p.dead); len(went) > 0 {
		p.Fatalf("%v went", went)
	}
}

// checkSkippedOnceRunning is for a busy parent, which on a loaded machine may
// not get enough of a CPU for the first helper to see that it computes.
func (p *parent) checkSkippedOnceRunning(want Reason, detail string) {
	p.Helper()
	p.settle()
	p.eventually("it is skipped for "+detail, func() bool {
		result := p.run(&spawner{}, p.request(p.dead))
		if result.Reason != want && result.Reason != NoSafeMoment && result.Reason != Interrupted {
			p.Fatalf("%+v, want %s", result, want)
		}
		return result.Reason == want && strings.Contains(result.Detail, detail)
	})
}

func TestOnlyWhatTheCensusSaw(t *testing.T) {
	t.Parallel()
	p, other := startC(t, 2, "futex"), startC(t, 1, "futex")
	for _, c := range []struct {
		edit func(*Request)
		want Reason
	}{
		{func(r *Request) { r.Parent.StartTime++ }, Gone},
		{func(r *Request) { r.Cgroup += "0::/elsewhere\n" }, Changed},
		{func(r *Request) { r.Children = other.dead }, Changed},
		{func(r *Request) { r.Children = []Process{identify(other.pid)} }, Changed},
		{func(r *Request) {
			r.Children = []Process{{PID: p.dead[0].PID, StartTime: p.dead[0].StartTime + 1}, {}, {PID: -1}}
		}, ""},
	} {
		req := p.request(p.dead)
		c.edit(&req)
		if result := p.run(&spawner{}, req); result.Reason != c.want || len(result.Collected) > 0 {
			t.Errorf("%+v: %+v, want %q", req, result, c.want)
		}
	}
	if len(p.zombies()) != 2 || len(other.zombies()) != 1 {
		t.Error("a child went")
	}
}

func TestNoSafeMoment(t *testing.T) {
	each(t, []string{"write", "waitall", "bulk", "sigsuspend full-mask"}, func(t *testing.T, traits string) {
		p := startC(t, 1, traits)
		if traits == "sigsuspend full-mask" {
			_ = p.cmd.Process.Signal(unix.SIGTERM)
		}
		p.settle()
		s := atStep(1)
		if p.checkSkipped(s, p.request(p.dead), NoSafeMoment, ""); s.reached() {
			t.Error("the helper attached")
		}
	})
}

func TestSeccomp(t *testing.T) {
	filter := func(number int, action uint32) string {
		return fmt.Sprintf("sleep filter=%d action=%d", number, action)
	}
	refusals := map[string]string{
		"read strict": "strict mode",
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_KILL_PROCESS):                     "wait4",
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_TRAP) + " second-filter":          "wait4",
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_ERRNO|1):                          "wait4",
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_USER_NOTIF):                       "wait4",
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_KILL_PROCESS) + " first=2":        "wait4", // the child's pid
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_KILL_PROCESS) + " first=3":        "",
		filter(unix.SYS_WAIT4, unix.SECCOMP_RET_LOG):                              "",
		filter(unix.SYS_RT_SIGPROCMASK, unix.SECCOMP_RET_KILL_PROCESS):            "rt_sigprocmask",
		filter(unix.SYS_RESTART_SYSCALL, unix.SECCOMP_RET_KILL_PROCESS):           "restart_syscall",
		filter(unix.SYS_GETPID, unix.SECCOMP_RET_KILL_PROCESS) + " second-filter": "",
	}
	each(t, slices.Collect(maps.Keys(refusals)), func(t *testing.T, traits string) {
		p := startC(t, 1, traits)
		if refusals[traits] == "" {
			p.collect(p.dead)
			p.checkUndisturbed()
			return
		}
		p.settle()
		p.checkSkipped(&spawner{}, p.request(p.dead), Seccomp, refusals[traits])
		again := atStep(1)
		if p.checkSkipped(again, p.request(p.dead), Seccomp, refusals[traits]); again.reached() {
			t.Error("a second helper attached")
		}
		if p.settle(); must(procfs.ReadStat(p.pid)).State != 'S' {
			t.Error("the parent has died")
		}
	})
}

func TestTraced(t *testing.T) {
	t.Parallel()
	p := startC(t, 1, "futex")
	attached, release := make(chan error), make(chan struct{})
	go func() {
		_ = onDisposableThread(func() error { attached <- tracee(p.pid).seize(); <-release; return nil })
		close(attached)
	}()
	if err := <-attached; err != nil {
		t.Fatal(err)
	}
	p.checkSkipped(&spawner{}, p.request(p.dead), Traced, "traced by process")
	close(release)
	<-attached
	p.collect(p.dead)
}

func TestChildThatATracerHolds(t *testing.T) {
	t.Parallel()
	p := start(t, 0, exec.Command("sh", "-c", "sleep 1000 & echo ready; exec sleep 1000"))
	p.eventually("the shell is gone", func() bool { return must(procfs.ReadStat(p.pid)).Name == "sleep" })
	child := must(procfs.Children(p.pid))[0]
	var result Result
	err := onDisposableThread(func() (err error) {
		if err = errors.Join(tracee(child).seize(), unix.Kill(child, unix.SIGKILL)); err == nil {
			_, _ = tracee(child).wait(0)
			result, err = p.visit(t.Context(), new(spawner).spawn, p.request(p.zombies()))
		}
		return err
	})
	if err != nil || result.Reason != Withheld || len(result.Collected) > 0 {
		t.Fatalf("%+v, %v", result, err)
	}
	p.collect(p.zombies())
}

func TestForbidden(t *testing.T) {
	t.Parallel()
	p := startC(t, 1, "futex")
	unprivileged := &spawner{edit: func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 2001, Gid: 2001}}
	}}
	p.checkSkipped(unprivileged, p.request(p.dead), Forbidden, "does not let")
}

// Each freezer that the machine has is tried, and it must have one.
func TestFrozen(t *testing.T) {
	t.Parallel()
	tried := 0
	for _, f := range []struct{ root, file, freeze, thaw, stateFile, frozen string }{
		{"/sys/fs/cgroup/freezer", "freezer.state", "FROZEN", "THAWED", "freezer.state", "FROZEN"},
		{"/sys/fs/cgroup/unified", "cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"},
		{"/sys/fs/cgroup", "cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"},
	} {
		if _, err := os.Stat(f.root + "/cgroup.procs"); err != nil {
			continue
		}
		tried++
		dir := must(os.MkdirTemp(f.root, "reapshim-test"))
		write := func(file, text string) {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0); err != nil {
				t.Error(err)
			}
		}
		t.Cleanup(func() { _ = os.Remove(dir) })
		p := startC(t, 2, "sleep")
		t.Cleanup(func() { write(f.file, f.thaw) })
		write("cgroup.procs", strconv.Itoa(p.pid))
		write(f.file, f.freeze)
		p.eventually("it is frozen", func() bool {
			return strings.Contains(string(must(os.ReadFile(filepath.Join(dir, f.stateFile)))), f.frozen)
		})
		p.checkSkipped(&spawner{}, p.request(p.dead), Frozen, "frozen")
		write(f.file, f.thaw)

		// Frozen in mid-stop, it cannot be given back; the stub does that at the thaw.
		result := p.run(atStep(25, "IMPATIENT=1", "WRITE_FILE="+filepath.Join(dir, f.file), "WRITE_TEXT="+f.freeze), p.request(p.dead))
		if !slices.Contains([]Reason{Unresponsive, Frozen}, result.Reason) {
			t.Errorf("%s: %+v", f.root, result)
		}
		write(f.file, f.thaw)
		p.settle()
		p.collect(p.zombies())
		p.checkUndisturbed()
	}
	if tried == 0 {
		t.Fatal("this test needs a cgroup freezer under /sys/fs/cgroup")
	}
}

func TestHungHelperIsKilledAndKeepsOthersOut(t *testing.T) {
	t.Parallel()
	p := startC(t, 3, "sleep")
	ctx, cancel := context.WithCancel(t.Context())
	results := make(chan Result)
	go func() { results <- must(p.visit(ctx, atStep(32, "THEN=hang").spawn, p.request(p.dead))) }()
	p.eventually("it is stopped", func() bool { return must(procfs.ReadStat(p.pid)).State == 't' })
	if result := p.run(&spawner{}, p.request(p.dead[2:])); result.Reason != Traced {
		t.Errorf("beside it: %+v", result)
	}
	cancel()
	if result := <-results; result.Reason != Interrupted {
		t.Errorf("%+v", result)
	}
	p.checkUndisturbed()
}

func TestSpawnFailure(t *testing.T) {
	failing := func(*exec.Cmd) (func() error, error) { return nil, unix.EAGAIN }
	if _, err := new(parent).visit(t.Context(), failing, Request{Children: []Process{{}}}); !errors.Is(err, unix.EAGAIN) {
		t.Errorf("Run = %v", err)
	}
}

// Reading a process's stat waits for its exec, and that can wait for a file
// system of the workload's. A FIFO in place of the file stands for this.
func TestShimReadsNothingThatAWorkloadCanBlock(t *testing.T) {
	t.Parallel()
	p, fifo := startC(t, 0, "futex"), filepath.Join(t.TempDir(), "stat")
	stuck, absent := identify(p.pid), Process{PID: 1 << 30}
	var went []int
	done := make(chan error, 1)
	go func() {
		done <- onDisposableThread(func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Mkfifo(fifo, 0o600)); err != nil {
				return err
			}
			for _, path := range []string{procfs.Path(p.pid, "stat"), procfs.TaskPath(p.pid, p.pid, "stat")} {
				if err := unix.Mount(fifo, path, "", unix.MS_BIND, ""); err != nil {
					return err
				}
			}
			awaitReturn(t.Context(), stuck.PID)
			went = vanished([]int{stuck.PID, absent.PID})
			return nil
		})
	}()
	p.eventually("the shim goes on", func() bool { return len(done) > 0 })
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(went, []int{absent.PID}) {
		t.Errorf("vanished %v", went)
	}
}
