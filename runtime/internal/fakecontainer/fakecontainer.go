// Package fakecontainer gives a test a container without a runtime: cgroups of
// its own, and processes in them that leave zombies on command. It needs root
// and gcc.
package fakecontainer

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/internal/testload"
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
	t.Cleanup(func() { testwait.Eventually(t, "the removal of "+dir, func() bool { return os.RemoveAll(dir) == nil }) })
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

// Process is the workload of package testload, which lists its commands.
type Process struct {
	PID int

	cmd     *exec.Cmd
	orders  io.Writer
	answers *bufio.Scanner
}

// Start runs a workload as PID 1 of a new PID namespace until t ends.
func (c Cgroup) Start(t testing.TB) *Process { return c.start(t, syscall.CLONE_NEWPID) }

// StartOnHost runs a workload in the test's PID namespace until t ends.
func (c Cgroup) StartOnHost(t testing.TB) *Process { return c.start(t, 0) }

func (c Cgroup) start(t testing.TB, cloneFlags uintptr) *Process {
	t.Helper()
	program, err := testload.Program()
	must(t, err)
	cmd := exec.Command(program, "member")
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: cloneFlags}
	orders, err := cmd.StdinPipe()
	must(t, err)
	answers, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	p := &Process{PID: cmd.Process.Pid, cmd: cmd, orders: orders, answers: bufio.NewScanner(answers)}
	t.Cleanup(p.Kill)
	p.answers.Scan() // "ready"
	c.Adopt(t, p.PID)
	return p
}

// Do gives a command, waits until it is carried out, and returns the pid by which
// the workload knows its youngest child.
func (p *Process) Do(t testing.TB, format string, args ...any) string {
	t.Helper()
	command := fmt.Sprintf(format, args...)
	if _, err := fmt.Fprintln(p.orders, command); err != nil || !p.answers.Scan() {
		t.Fatalf("the workload has ended at %q", command)
	}
	return p.answers.Text()[strings.LastIndexByte(p.answers.Text(), ' ')+1:]
}

// Kill ends the workload and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
