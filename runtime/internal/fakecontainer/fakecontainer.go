// Package fakecontainer gives a test a container without a runtime: cgroups of
// its own, and processes in them that leave zombies on command. It needs root.
package fakecontainer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/internal/testwait"
)

// Cgroup is a path in the hierarchy that counts pids, as an OCI spec gives it.
type Cgroup string

func mount() (dir string, v1 bool) {
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		return "/sys/fs/cgroup", false
	}
	return "/sys/fs/cgroup/pids", true
}

// Dir returns the cgroup's directory.
func (c Cgroup) Dir() string {
	dir, _ := mount()
	return dir + string(c)
}

// NewCgroup makes a cgroup that is removed, with all below it, when t ends.
func NewCgroup(t testing.TB) Cgroup {
	t.Helper()
	root, _ := mount()
	Cgroup("").delegate(t)
	dir, err := os.MkdirTemp(root, "reapshim-test-")
	if err != nil {
		t.Fatalf("this test needs root and the pids cgroup controller: %v", err)
	}
	t.Cleanup(func() { Eventually(t, "the removal of "+dir, func() bool { return removeTree(dir) == nil }) })
	return Cgroup(strings.TrimPrefix(dir, root))
}

// Child makes cgroups below c, down to the relative path name.
func (c Cgroup) Child(t testing.TB, name string) Cgroup {
	t.Helper()
	for part := range strings.SplitSeq(name, "/") {
		c.delegate(t)
		c += Cgroup("/" + part)
		must(t, os.MkdirAll(c.Dir(), 0o755))
	}
	return c
}

// delegate gives the children of a v2 cgroup the pids controller. A cgroup
// that holds processes cannot, and its children then go without, as they do in
// a container.
func (c Cgroup) delegate(t testing.TB) {
	if _, v1 := mount(); v1 {
		return
	}
	procs, _ := os.ReadFile(c.Dir() + "/cgroup.procs")
	if _, err := os.Stat(c.Dir() + "/pids.max"); c == "" || err == nil && len(procs) == 0 {
		must(t, os.WriteFile(c.Dir()+"/cgroup.subtree_control", []byte("+pids"), 0))
	}
}

// Limit sets pids.max.
func (c Cgroup) Limit(t testing.TB, pids int) {
	t.Helper()
	must(t, os.WriteFile(c.Dir()+"/pids.max", []byte(strconv.Itoa(pids)), 0))
}

// Adopt moves a process into the cgroup.
func (c Cgroup) Adopt(t testing.TB, pid int) {
	t.Helper()
	must(t, os.WriteFile(c.Dir()+"/cgroup.procs", []byte(strconv.Itoa(pid)), 0))
}

func removeTree(root string) error {
	var dirs []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// Process is a copy of the test program that obeys the commands listed in commands.go.
type Process struct {
	PID int

	cmd     *exec.Cmd
	orders  io.Writer
	answers *bufio.Reader
}

// Start runs a workload as PID 1 of a new PID namespace until t ends.
func (c Cgroup) Start(t testing.TB) *Process { return c.start(t, syscall.CLONE_NEWPID) }

// StartOnHost runs a workload in the test's PID namespace until t ends.
func (c Cgroup) StartOnHost(t testing.TB) *Process { return c.start(t, 0) }

func (c Cgroup) start(t testing.TB, cloneFlags uintptr) *Process {
	t.Helper()
	p, err := launch(cloneFlags)
	must(t, err)
	t.Cleanup(p.Kill)
	p.Do(t, "zombies 0 0") // by its answer, it has finished starting threads
	c.Adopt(t, p.PID)
	return p
}

func launch(cloneFlags uintptr) (*Process, error) {
	cmd := exec.Command("/proc/self/exe", argument)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=off")
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: cloneFlags}
	orders, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &Process{PID: cmd.Process.Pid, cmd: cmd, orders: orders, answers: bufio.NewReader(answers)}, nil
}

// Do gives a command, waits until it is carried out, and returns the answer.
func (p *Process) Do(t testing.TB, format string, args ...any) string {
	t.Helper()
	command := fmt.Sprintf(format, args...)
	answer, err := p.ask(command)
	if err != nil || strings.HasPrefix(answer, "error") {
		t.Fatalf("%s: %s %v", command, answer, err)
	}
	return answer
}

func (p *Process) ask(command string) (string, error) {
	if _, err := fmt.Fprintln(p.orders, command); err != nil {
		return "", err
	}
	answer, err := p.answers.ReadString('\n')
	return strings.TrimSpace(answer), err
}

// Kill ends the workload and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// Eventually polls until done returns true, and fails t if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	testwait.Eventually(t, what, done)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
