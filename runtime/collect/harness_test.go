package collect

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// patience bounds every wait of a test. It allows for qemu on a loaded machine.
const patience = 3 * time.Minute

var buildDir string

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == HelperArg {
		hookHelper()
		HelperMain()
	}
	if os.Geteuid() != 0 {
		fmt.Println("these tests trace other processes and make namespaces: run them as root")
		os.Exit(1)
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "collect"); err == nil {
		err = os.Chmod(buildDir, 0o755)
	}
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// hookHelper makes the helper do what the test's spawner has asked for.
func hookHelper() {
	setting := func(name string) int { n, _ := strconv.Atoi(os.Getenv(name)); return n }
	die := func() { _ = unix.Kill(os.Getpid(), unix.SIGKILL); select {} }
	steps, at := 0, setting("AT_STEP")
	if stallLimit = patience; setting("IMPATIENT") != 0 {
		stallLimit = time.Second
	}
	var began time.Time
	counting := setting("SECOND_STOP") == 0
	afterStep = func(request int) {
		switch request {
		case unix.PTRACE_INTERRUPT:
			if began.IsZero() {
				began = time.Now()
			}
		case unix.PTRACE_DETACH:
			if setting("TIME_STOPS") != 0 {
				fmt.Fprintln(os.Stderr, time.Since(began))
			}
			began = time.Time{}
		}
		if !counting {
			counting = request == unix.PTRACE_DETACH
			return
		}
		steps++
		if request == unix.PTRACE_CONT && setting("SHOW_LISTS") != 0 {
			fmt.Fprintln(os.Stderr, "list at step", steps)
		}
		if steps == setting("DIE_AT_STEP") {
			die()
		}
		if steps != at {
			return
		}
		fmt.Fprintln(os.Stderr, "reached")
		if pid := setting("SIGNAL_PID"); pid != 0 {
			_ = unix.Kill(pid, unix.Signal(setting("SIGNAL")))
		}
		if file := os.Getenv("WRITE_FILE"); file != "" {
			_ = os.WriteFile(file, []byte(os.Getenv("WRITE_TEXT")), 0)
		}
		switch os.Getenv("THEN") {
		case "die":
			die()
		case "die-soon": // from another thread, so at any instruction of this one
			go func() {
				for start := time.Now(); time.Since(start) < time.Duration(setting("NANOSECONDS")); {
				}
				die()
			}()
		case "hang":
			time.Sleep(time.Hour)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// spawner starts helpers with the given settings for hookHelper.
type spawner struct {
	env    []string
	edit   func(*exec.Cmd)
	start  func(*exec.Cmd) error
	exited func()
	log    strings.Builder
}

func (s *spawner) spawn(cmd *exec.Cmd) (func() error, error) {
	cmd.Env, cmd.Stderr = append(cmd.Env, s.env...), &s.log
	if s.edit != nil {
		s.edit(cmd)
	}
	start := (*exec.Cmd).Start
	if s.start != nil {
		start = s.start
	}
	return func() error {
		if s.exited != nil {
			defer s.exited()
		}
		return cmd.Wait()
	}, start(cmd)
}

func atStep(step int, env ...string) *spawner {
	return &spawner{env: append(env, "AT_STEP="+strconv.Itoa(step))}
}

func (s *spawner) reached() bool { return strings.Contains(s.log.String(), "reached") }

var builds sync.Map

// fixture compiles a program of testdata once, unless the directory named by
// REAPSHIM_TEST_PREBUILT has it.
func fixture(t testing.TB, name, compiler string, args ...string) string {
	t.Helper()
	if dir := os.Getenv("REAPSHIM_TEST_PREBUILT"); dir != "" {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	path := filepath.Join(buildDir, name)
	build, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		if out, err := exec.Command(compiler, append(args, "-o", path)...).CombinedOutput(); err != nil {
			return fmt.Errorf("this test needs %s to build %s: %w\n%s", compiler, name, err, out)
		}
		return nil
	}))
	if err := build.(func() error)(); err != nil {
		t.Fatal(err)
	}
	return path
}

func glibcParent(t testing.TB) string {
	return fixture(t, "parent-glibc", "gcc", "-O1", "-pthread", "testdata/parent.c")
}

// parent is a running program with dead children.
type parent struct {
	memory atomic.Pointer[model.Tracing]
	// calm says that no limit has been passed.
	calm bool
	testing.TB
	cmd   *exec.Cmd
	pid   int
	input *os.File
	lines chan string
	dead  []Process
}

// startC starts testdata/parent.c.
func startC(t testing.TB, children int, traits string) *parent {
	t.Helper()
	return start(t, children, exec.Command(glibcParent(t), append([]string{strconv.Itoa(children)}, strings.Fields(traits)...)...))
}

// start runs a program that prints "ready", and waits for its children to die.
func start(t testing.TB, children int, cmd *exec.Cmd) *parent {
	t.Helper()
	stdin, input, _ := os.Pipe()
	output, stdout, _ := os.Pipe()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
	if cmd.SysProcAttr == nil {
		// As PID 1 it takes its zombies with it.
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("this test needs %s: %v", cmd.Args[0], err)
	}
	_, _ = stdin.Close(), stdout.Close()
	p := &parent{TB: t, cmd: cmd, pid: cmd.Process.Pid, input: input, lines: make(chan string, 1<<16)}
	t.Cleanup(p.kill)
	go func() {
		defer close(p.lines)
		defer output.Close()
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.lines <- lines.Text()
		}
	}()
	p.expect("ready")
	p.eventually("its children die", func() bool { p.dead = p.zombies(); return len(p.dead) == children })
	return p
}

func (p *parent) kill() {
	_, _, _ = p.cmd.Process.Kill(), p.cmd.Wait(), p.input.Close()
}

func (p *parent) eventually(what string, holds func() bool) {
	p.Helper()
	if !testwait.Until(patience, holds) {
		p.Fatalf("waited in vain until %s", what)
	}
}

func (p *parent) next() string {
	p.Helper()
	select {
	case line, ok := <-p.lines:
		if !ok {
			p.Fatalf("the parent has ended: %v", p.cmd.Wait())
		}
		return line
	case <-time.After(patience):
		p.Fatal("the parent says nothing")
		return ""
	}
}

func (p *parent) expect(want string) {
	p.Helper()
	if line := p.next(); line != want {
		p.Fatalf("the parent says %q, want %q", line, want)
	}
}

func identify(pid int) Process { return must(procfs.Identify(pid)) }

func (p *parent) zombies() (dead []Process) {
	children, _ := procfs.Children(p.pid)
	for _, pid := range children {
		if stat, err := procfs.ReadStat(pid); err == nil && stat.Zombie() {
			dead = append(dead, Process{PID: pid, StartTime: stat.StartTime})
		}
	}
	return dead
}

func (p *parent) request(children []Process) Request {
	return Request{identify(p.pid), string(must(procfs.ReadFile(procfs.Path(p.pid, "cgroup")))), children}
}

// Result says what became of a Request.
type Result struct {
	Collected []int
	Reason    Reason // empty if none of the children is left
	Detail    string
	Retry     bool
}

// visit collects with a helper of its own. An error means that none was started.
func (p *parent) visit(ctx context.Context, spawn Spawner, req Request) (Result, error) {
	var take []model.Zombie
	for _, child := range req.Children {
		take = append(take, model.Zombie{PID: child.PID, StartTime: child.StartTime})
	}
	helper, memory := Helper{Spawn: spawn}, new(model.Tracing)
	defer helper.Close()
	if kept := p.memory.Load(); kept != nil {
		*memory = *kept
	}
	defer p.memory.Store(memory)
	parent := model.Parent{PID: req.Parent.PID, StartTime: req.Parent.StartTime, Cgroup: req.Cgroup}
	collected, err := helper.Collect(ctx, parent, take, Haste{Urgent: !p.calm, Patience: longPatience}, memory)
	if s, ok := errors.AsType[*skip](err); ok {
		return Result{collected, s.Reason, s.Detail, s.Retry}, nil
	}
	return Result{Collected: collected}, err
}

func (p *parent) run(s *spawner, req Request) Result {
	p.Helper()
	result, err := p.visit(context.Background(), s.spawn, req)
	if err != nil {
		p.Fatal(err)
	}
	return result
}

// collect asks until the children are gone, as the watcher would, and checks
// that the results name exactly them.
func (p *parent) collect(children []Process) {
	p.Helper()
	var collected []int
	p.eventually("the children are collected", func() bool {
		s := &spawner{}
		result := p.run(s, p.request(children))
		collected = append(collected, result.Collected...)
		if result.Reason != "" && result.Reason != NoSafeMoment && result.Reason != TimedWait && result.Reason != Interrupted {
			p.Fatalf("%s: %s\n%s", result.Reason, result.Detail, &s.log)
		}
		return result.Reason == ""
	})
	if !slices.Equal(collected, pids(children)) {
		p.Fatalf("collected %v, want %v", collected, pids(children))
	}
	if left := len(children) - len(gone(children)); left > 0 {
		p.Fatalf("%d children are still there", left)
	}
}

func pids(processes []Process) (pids []int) {
	for _, p := range processes {
		pids = append(pids, p.PID)
	}
	return pids
}

func gone(processes []Process) []Process {
	return slices.DeleteFunc(slices.Clone(processes), func(p Process) bool { _, err := statOf(p); return err == nil })
}

// settle waits until every thread sleeps, or has run for long enough to have
// left any stub.
func (p *parent) settle() {
	p.Helper()
	ticks := must(procfs.ReadStat(p.pid)).CPUTicks
	p.eventually("the parent settles", func() bool {
		return must(procfs.ReadStat(p.pid)).CPUTicks >= ticks+2 || !slices.ContainsFunc(must(procfs.Tasks(p.pid)), func(tid int) bool {
			stat, err := procfs.ReadTaskStat(p.pid, tid)
			call, _ := procfs.ReadSyscall(p.pid, tid) // a thread in wait4 shows as asleep while it runs
			return err == nil && stat.State != 'Z' && (stat.State != 'S' || call.Number == procfs.Running)
		})
	})
}

// wake has testdata/parent.c check its state, and returns the number of
// spurious EINTRs since it was last asked.
func (p *parent) wake() (spurious int) {
	p.Helper()
	p.settle()
	_ = p.cmd.Process.Signal(unix.SIGUSR1)
	for {
		switch line := p.next(); line {
		case "woken":
			return spurious
		case "eintr":
			spurious++
		case "timeout":
		default:
			p.Fatalf("the parent says %q", line)
		}
	}
}

func (p *parent) checkUndisturbed() {
	p.Helper()
	if n := p.wake(); n > 0 {
		p.Fatalf("%d spurious EINTRs", n)
	}
}

// each runs a parallel subtest for each of the traits.
func each(t *testing.T, traits []string, test func(t *testing.T, traits string)) {
	t.Parallel()
	for _, traits := range traits {
		t.Run(traits, func(t *testing.T) { t.Parallel(); test(t, traits) })
	}
}
