// Workload leaks in the ways that reapctl's tests need. It prints "ready" when
// it has done so, and then idles without waiting for anything.
//
//	workload storm N        leave N orphans, each time a line arrives on stdin
//	workload kill N         start N children, kill them, and never wait
//	workload hostile NAME   take NAME, then leave 3 orphans and neglect 3 children
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// A forked child takes the name of the thread that forks, and /proc/self/comm
// is the main thread's.
func init() { runtime.LockOSThread() }

func main() {
	n, _ := strconv.Atoi(os.Args[2])
	switch os.Args[1] {
	case "storm":
		for round, in := 1, bufio.NewScanner(os.Stdin); in.Scan(); round++ {
			start := time.Now()
			orphans(n)
			fmt.Printf("round %d done: %.0f a second\n", round, float64(n)/time.Since(start).Seconds())
		}
	case "kill":
		for range n {
			child := exec.Command("sleep", "1000")
			must(child.Start())
			must(child.Process.Kill())
		}
	case "hostile":
		must(os.WriteFile("/proc/self/comm", []byte(os.Args[2]), 0))
		orphans(3)
		for range 3 {
			spawn(0)
		}
	default:
		log.Fatal("unknown mode")
	}
	fmt.Println("ready")
	for {
		time.Sleep(time.Hour)
	}
}

func orphans(n int) {
	const litter = 100
	for ; n > 0; n -= litter {
		parent := spawn(min(n, litter))
		for {
			if _, err := syscall.Wait4(parent, nil, 0, nil); err != syscall.EINTR {
				must(err)
				break
			}
		}
	}
}

// spawn forks a child that forks children of its own and exits. The Go runtime
// does not survive a fork, so they make nothing but raw system calls.
//
//go:nosplit
func spawn(grandchildren int) int {
	if pid := fork(); pid != 0 {
		return pid
	}
	for range grandchildren {
		if fork() == 0 {
			break
		}
	}
	_, _, _ = syscall.RawSyscall(syscall.SYS_EXIT_GROUP, 0, 0, 0)
	return 0
}

// fork outlasts a full pids limit, so that the tests can count on every orphan.
//
//go:nosplit
func fork() int {
	for {
		pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0, 0, 0)
		if errno == 0 {
			return int(pid)
		}
		_, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
