package fakecontainer

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const argument = "fake-container-workload"

// A workload stays on its main thread, so that it can name and end that thread.
func init() {
	if isWorkload() {
		runtime.LockOSThread()
	}
}

func isWorkload() bool { return len(os.Args) == 2 && os.Args[1] == argument }

// Main must be called first in TestMain. In a workload it does not return.
func Main() {
	if !isWorkload() {
		return
	}
	var w workload
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		verb, rest, _ := strings.Cut(lines.Text(), " ")
		answer, err := w.obey(verb, rest)
		if err != nil {
			answer = "error: " + err.Error()
		}
		fmt.Println(answer)
	}
	os.Exit(0)
}

// workload is the state of a Process, as that process holds it.
type workload struct {
	zombies []int
	child   *Process
}

// obey carries out one of:
//
//	zombies N CODE  leave N children that exit with CODE; answer with the last pid
//	sleepers N      start N children that live on
//	killed          leave a child that SIGKILL ended
//	reap N          wait for the N oldest zombies
//	wait            block a thread in wait4 for a live child
//	overfork        fork, and expect the pids limit to refuse
//	name QUOTED     take a name, which later children inherit
//	child           start another workload; "nested" does so in a new PID namespace
//	tell COMMAND    pass a command to that workload
//	behead          end the main thread, and live on without obeying
func (w *workload) obey(verb, rest string) (string, error) {
	var n, code int
	_, _ = fmt.Sscan(rest, &n, &code) // most commands have fewer numbers
	var pid int
	var err error
	switch verb {
	case "zombies":
		for ; n > 0 && err == nil; n-- {
			if pid, err = fork(code); err == nil {
				err = w.awaitDeath(pid)
			}
		}
	case "sleepers":
		for ; n > 0 && err == nil; n-- {
			pid, err = fork(-1)
		}
	case "killed":
		if pid, err = fork(-1); err == nil {
			err = errors.Join(unix.Kill(pid, unix.SIGKILL), w.awaitDeath(pid))
		}
	case "reap":
		for _, zombie := range w.zombies[:n] {
			_, failure := unix.Wait4(zombie, nil, 0, nil)
			err = errors.Join(err, failure)
		}
		w.zombies = w.zombies[n:]
	case "wait":
		if pid, err = fork(-1); err == nil {
			go func() { _, _ = unix.Wait4(pid, nil, 0, nil) }()
		}
	case "overfork":
		if _, failure := fork(0); !errors.Is(failure, unix.EAGAIN) {
			err = errors.New("the fork was not refused")
		}
	case "name":
		var name string
		if name, err = strconv.Unquote(rest); err == nil {
			err = os.WriteFile("/proc/self/comm", []byte(name), 0)
		}
	case "child":
		w.child, err = launch(0)
	case "nested":
		w.child, err = launch(unix.CLONE_NEWPID)
	case "tell":
		return w.child.ask(rest)
	case "behead":
		go time.Sleep(time.Hour) // or the runtime would see a deadlock
		fmt.Println()
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	default:
		err = errors.New("unknown command")
	}
	return strconv.Itoa(pid), err
}

func (w *workload) awaitDeath(pid int) error {
	w.zombies = append(w.zombies, pid)
	for {
		var info unix.Siginfo
		if err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// fork makes a child that exits with code, or sleeps if that is negative. Ten
// thousand execs would take too long. The child has no Go runtime to speak of,
// so it makes nothing but raw system calls.
//
//go:nosplit
//go:norace
func fork(code int) (int, error) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	if pid != 0 {
		return int(pid), nil
	}
	if code >= 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, uintptr(code), 0, 0)
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, 0, 0, 0, 0, 0, 0)
	}
}
