// Correct holds Go programs that a collector could mistake for leakers.
// Usage: correct batch | bare-pid
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

func main() {
	fmt.Println("ready")
	fmt.Println("result:", map[string]func() string{"batch": batch, "bare-pid": barePID}[os.Args[1]]())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func batch() string {
	var jobs []*exec.Cmd
	for range 220 {
		job := exec.Command("true")
		if err := job.Start(); err != nil {
			return err.Error()
		}
		jobs = append(jobs, job)
		time.Sleep(90 * time.Millisecond)
	}
	failures := 0
	for _, job := range jobs {
		if job.Wait() != nil {
			failures++
		}
	}
	return fmt.Sprint(failures, " errors")
}

func barePID() string {
	job := exec.Command("false")
	if err := job.Start(); err != nil {
		return err.Error()
	}
	pid := job.Process.Pid
	_ = job.Process.Release()
	time.Sleep(15 * time.Second)
	found, _ := os.FindProcess(pid)
	state, err := found.Wait()
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint("status ", state.ExitCode())
}
