// Package node runs tests on a private node: real containerd and runc in
// mount, network, PID, UTS, IPC and cgroup namespaces of their own.
//
// A suite calls [Main] from TestMain. Its tests then run inside the node, where
// /proc, /run, /var/lib, /etc and /usr are theirs to read and change, and
// nothing outlives them.
//
//	func TestMain(m *testing.M) { node.Main(m) }
//
//	func TestEcho(t *testing.T) {
//		c := node.Shared(t).Run(t, node.Spec{Shim: node.Ours, Args: node.Sh("echo hi")})
//		c.Stdout.Await(t, "hi")
//	}
//
// The environment can replace what the harness would find or build:
//
//	REAPSHIM_TEST_TOOLS       the folder that hack/tools.sh filled, instead of .tools
//	REAPSHIM_TEST_PREBUILT    a folder of programs by base name; with it nothing is compiled
//	REAPSHIM_TEST_SHIM        the shim under test, such as a race or faults build
//	REAPSHIM_TEST_REAPCTL     the reapctl of that shim's version
//	REAPSHIM_TEST_SLOWDOWN    a factor for every deadline, for emulated machines
//	REAPSHIM_TEST_CONTAINERD  the releases of containerd, such as "2.1"; see Versions
package node

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

// The program runs itself once for each stage, named in stageEnv.
const (
	stageEnv  = "REAPSHIM_NODE_STAGE"
	cgroupEnv = "REAPSHIM_NODE_CGROUP"

	stageJoin = "join" // PID 1 of the node, on its way into the node's cgroups
	stageInit = "init" // the same process, making the mounts and then reaping
	stageWork = "work" // its child: the tests

	// lifelineFD is a pipe to the node's PID 1. The node ends when the pipe
	// closes, which it does even if the outer process is killed.
	lifelineFD = 3
)

// Disposable, in the environment, makes the machine itself the node. It is for a
// virtual machine that is thrown away after the tests.
const Disposable = stageEnv + "=" + stageWork

// Main runs the tests inside a new node and exits with their result.
func Main(m *testing.M) {
	os.Exit(Enter(m.Run))
}

// Enter runs work inside a new node and returns its result. It does so by
// running the program again, so main must call it first and then exit.
func Enter(work func() int) int {
	var code int
	var err error
	switch os.Getenv(stageEnv) {
	case stageJoin:
		err = join()
	case stageInit:
		code, err = runInit()
	case stageWork:
		return work()
	default:
		code, err = supervise()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "private node:", err)
		return 1
	}
	return code
}

// supervise starts the node and removes its cgroups afterwards. The kernel
// takes everything else away with the namespaces.
func supervise() (code int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("needs root, to make namespaces and cgroups and to run containerd")
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)

	group, err := newCgroup()
	defer func() { err = errors.Join(err, group.remove()) }()
	if err != nil {
		return 0, err
	}
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer lifeline.Close()

	cmd, err := stage(stageJoin)
	if err != nil {
		return 0, err
	}
	cmd.Env = append(cmd.Env, cgroupEnv+"="+group.String())
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		// Ctrl-C reaches only us, and we end the node in order.
		Setsid: true,
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("making namespaces: %w", err)
	}
	go func() {
		<-interrupted
		lifeline.Close()
	}()
	var exit *exec.ExitError
	if err := cmd.Wait(); err != nil && !errors.As(err, &exit) {
		return 0, err
	}
	code, _ = model.Decode(int(cmd.ProcessState.Sys().(syscall.WaitStatus)))
	return code, nil
}

// join makes the node's cgroups the root of a new cgroup namespace. Only the
// calling thread enters it, and exec makes that thread the whole process.
func join() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a node", stageEnv)
	}
	if err := parseCgroup(os.Getenv(cgroupEnv)).join(); err != nil {
		return err
	}
	// A signal that our caller ignores, as nohup and a shell's "&" do, would stay
	// ignored in every container. One that we handle is reset by the exec below.
	signal.Notify(make(chan os.Signal, 1))
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}
	cmd, err := stage(stageInit)
	if err != nil {
		return err
	}
	return unix.Exec(cmd.Path, cmd.Args, cmd.Environ())
}

// runInit is the node's PID 1. When it returns the kernel kills the rest.
func runInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside a node", stageEnv)
	}
	unix.CloseOnExec(lifelineFD)
	if err := furnish(); err != nil {
		return 0, err
	}
	defer thaw()
	// By this name reapctl tells a machine from a container without the host's processes.
	if err := os.WriteFile("/proc/self/comm", []byte("init"), 0); err != nil {
		return 0, err
	}
	cmd, err := stage(stageWork)
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
		_ = cmd.Process.Kill()
	}()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, fmt.Errorf("reaping: %w", err)
		}
		if pid == cmd.Process.Pid {
			code, _ := model.Decode(int(status))
			return code, nil
		}
	}
}

func stage(name string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageEnv+"="+name)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd, nil
}

// mustBeInside keeps a suite that forgot Main away from the real machine.
func mustBeInside(t T) {
	t.Helper()
	if os.Getenv(stageEnv) != stageWork {
		t.Fatalf("not inside a private node: call node.Main from TestMain")
	}
}
