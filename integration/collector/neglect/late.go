package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// job is a child and the status that it is going to have.
type job struct {
	*exec.Cmd
	want int
}

// startJobs starts n children, every fifth of which fails.
func startJobs(n int, interval time.Duration, started func(job)) {
	for i := range n {
		j := job{exec.Command("true"), 0}
		if i%5 == 0 {
			j = job{exec.Command("false"), 1}
		}
		check(j.Start())
		started(j)
		time.Sleep(interval)
	}
	fmt.Println("holding")
}

// slowJob lasts until standard input ends.
func slowJob() job {
	cmd := exec.Command("cat")
	cmd.Stdin = os.Stdin
	check(cmd.Start())
	return job{cmd, 0}
}

func waitInOrder(jobs <-chan job) {
	var lost [2]int
	for j := range jobs {
		if _ = j.Wait(); j.ProcessState.ExitCode() != j.want {
			lost[j.want]++
		}
	}
	fmt.Printf("lost %d successes and %d failures\n", lost[0], lost[1])
}

func queue(jobs chan job, n [3]int) {
	startJobs(n[0], ms(n[1]), func(j job) { jobs <- j })
	close(jobs)
}

// batch JOBS INTERVAL starts a slow job and the others, then waits in order.
func batch(n [3]int) {
	jobs := make(chan job, n[0])
	jobs <- slowJob()
	n[0]--
	queue(jobs, n)
	waitInOrder(jobs)
}

// launch JOBS INTERVAL gives no sign of waiting until standard input ends.
func launch(n [3]int) {
	jobs := make(chan job, n[0])
	queue(jobs, n)
	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
	waitInOrder(jobs)
}

// pipeline JOBS INTERVAL goes on starting jobs while its waiter is stuck on the first.
func pipeline(n [3]int) {
	jobs := make(chan job, n[0]+1)
	jobs <- slowJob()
	go queue(jobs, n)
	waitInOrder(jobs)
}

// keep LEAKS holds on to one failed job while it leaks some children, and waits
// for others.
func keep(n [3]int) {
	jobs := make(chan job, 1)
	queue(jobs, [3]int{1})
	for range n[0] {
		check(findAndCount())
		check(exec.Command("true").Run())
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
	waitInOrder(jobs)
}

// threads JOBS INTERVAL THREADS is launch in a process with that many threads.
func threads(n [3]int) {
	for {
		tasks, err := procfs.Tasks(os.Getpid())
		check(err)
		if len(tasks) >= n[2] {
			break
		}
		locked := make(chan bool)
		go func() {
			runtime.LockOSThread()
			locked <- true
			idle()
		}()
		<-locked
	}
	launch(n)
}
