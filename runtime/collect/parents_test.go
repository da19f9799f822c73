package collect

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestCollectsExactlyTheChosenChildren(t *testing.T) {
	each(t, []string{
		"futex", "sleep", "read", "socket", "sigsuspend", "sigwait", "ppoll", "pselect", "spin",
		"epoll", "epoll-masked", "epoll ms=20", "epoll ms=3600000", "sigwait ms=20", "socket ms=20",
		"epoll threads=300", "write threads=1", "futex main-exits", "futex no-dump",
	}, func(t *testing.T, traits string) {
		p := startC(t, 70, traits)
		if strings.Contains(traits, "main-exits") { // on cgroup v1 that changes its /proc/PID/cgroup
			p.eventually("the main thread exits", func() bool { return must(procfs.ReadStat(p.pid)).State == 'Z' })
		}
		p.collect(p.dead[5:65])
		if left, want := p.zombies(), slices.Concat(p.dead[:5], p.dead[65:]); !slices.Equal(left, want) {
			t.Errorf("left %v, want %v", left, want)
		}
		if traits != "write threads=1" { // a signal would cut that short
			p.checkUndisturbed()
		} else if len(p.lines) > 0 {
			t.Error(p.next())
		}
	})
}

func TestStaticParents(t *testing.T) {
	each(t, []string{"gcc", "musl-gcc"}, func(t *testing.T, compiler string) {
		program := fixture(t, "parent-static-"+compiler, compiler, "-O1", "-static", "-pthread", "testdata/parent.c")
		p := start(t, 20, exec.Command(program, "20", "epoll"))
		p.collect(p.dead)
		p.checkUndisturbed()
	})
}

func TestParentWithNoSignalCode(t *testing.T) {
	t.Parallel()
	p := start(t, 3, exec.Command(fixture(t, "bare", "musl-gcc", "-O1", "-static", "testdata/bare.c")))
	p.collect(p.dead)
	p.checkEchoes()
}

func TestParentsInNamespaces(t *testing.T) {
	ids := []syscall.SysProcIDMap{{HostID: 200000, Size: 65536}}
	attributes := map[string]*syscall.SysProcAttr{
		"our own":  {},
		"non-root": {Cloneflags: unix.CLONE_NEWPID, Credential: &syscall.Credential{Uid: 2000, Gid: 2000}},
		"user": {
			Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWUSER, Credential: &syscall.Credential{Uid: 5, Gid: 5, NoSetGroups: true},
			UidMappings: ids, GidMappings: ids,
		},
		"children one deeper": nil,
	}
	each(t, []string{"our own", "non-root", "user", "children one deeper"}, func(t *testing.T, name string) {
		cmd := exec.Command(glibcParent(t), "1", "futex")
		if cmd.SysProcAttr = attributes[name]; cmd.SysProcAttr == nil {
			cmd = exec.Command("busybox", "unshare", "--pid", glibcParent(t), "1", "futex")
		}
		p := start(t, 1, cmd)
		if depth := len(must(procfs.ReadStatus(p.dead[0].PID)).NSpid) - len(must(procfs.ReadStatus(p.pid)).NSpid); (depth == 1) != (attributes[name] == nil) {
			t.Fatalf("the child is %d namespaces below its parent", depth)
		}
		p.collect(p.dead)
		p.checkUndisturbed()
	})
}

func (p *parent) checkEchoes() {
	p.Helper()
	fmt.Fprintln(p.input, "still here")
	p.expect("still here")
}

func TestParentEndsInMidCollection(t *testing.T) {
	each(t, []string{"exit", "exec"}, func(t *testing.T, how string) {
		for step := 1; step < 50; step += 4 {
			p := startC(t, 20, "futex threads=1 "+how)
			trigger := procfs.Path(os.Getpid(), "fd/"+strconv.Itoa(int(p.input.Fd())))
			req := p.request(p.dead)
			result := p.run(atStep(step, "WRITE_FILE="+trigger, "WRITE_TEXT=x"), req)
			if !slices.Contains([]Reason{"", Gone, Changed, NoSafeMoment, NoRoom}, result.Reason) {
				t.Errorf("step %d: %+v", step, result)
			}
			if how == "exit" {
				if err := p.cmd.Wait(); err != nil {
					t.Errorf("step %d: the parent ended with %v", step, err)
				}
				continue
			}
			p.expect("ready")
			p.collect(p.zombies())
			p.checkUndisturbed()
			p.kill()
		}
	})
}

// A thread that calls exec takes the main thread's id. The kernel does not wake a
// tracer that waits for the old one.
func TestAWaitEndsWhenItsThreadHasCalledExec(t *testing.T) {
	p := startC(t, 1, "futex exec after=100000")
	thread := tracee(slices.Max(slices.DeleteFunc(must(procfs.Tasks(p.pid)), func(tid int) bool { return tid == p.pid })))
	seized, waited := make(chan error), make(chan error, 1)
	go func() {
		waited <- onDisposableThread(func() error {
			seized <- thread.seize()
			_, err := thread.wait(0)
			return err
		})
	}()
	if err := <-seized; err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(p.input, "x")
	p.expect("ready")
	select {
	case err := <-waited:
		if !procfs.Gone(err) {
			t.Errorf("the wait ended with %v", err)
		}
	case <-time.After(20 * time.Second):
		t.Fatal("the tracer still waits for an id that is gone")
	}
	p.checkUndisturbed()
}

func TestOneHelperServesManyParentsAndLetsGoOfEach(t *testing.T) {
	t.Parallel()
	starts := 0
	helper := Helper{Spawn: (&spawner{edit: func(*exec.Cmd) { starts++ }}).spawn}
	defer helper.Close()
	for range 3 {
		p := startC(t, 2, "futex")
		req := p.request(p.dead[:1])
		parent, child := model.Parent{PID: p.pid, StartTime: req.Parent.StartTime, Cgroup: req.Cgroup}, p.dead[0]
		collected, err := helper.Collect(t.Context(), parent, []model.Zombie{{PID: child.PID, StartTime: child.StartTime}}, Haste{Patience: longPatience}, new(model.Tracing))
		if err != nil || !slices.Equal(collected, []int{child.PID}) {
			t.Fatalf("collected %v, %v", collected, err)
		}
		p.collect(p.dead[1:]) // by another helper, while the first still runs
	}
	if starts != 1 {
		t.Errorf("%d helpers were started", starts)
	}
}
