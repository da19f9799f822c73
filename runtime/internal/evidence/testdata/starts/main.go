// Each call that starts a child without waiting says its rank, callee and function.
package main

import (
	"os"
	"os/exec"
	"syscall"

	jobs "example.com/app/jobs.v2"
	library "example.com/application"
)

func waits() {
	cmd := exec.Command("true")
	cmd.Start() // 6 exec.Cmd.Start main.waits
	cmd.Wait()
}

func waitsLater() {
	cmd := exec.Command("true")
	cmd.Start() // 7 exec.Cmd.Start main.waitsLater
	go cmd.Wait()
}

func forgets() {
	exec.Command("true").Start()                    // 2 exec.Cmd.Start main.forgets
	os.StartProcess("/bin/true", nil, nil)          // 3 os.StartProcess main.forgets
	syscall.ForkExec("/bin/true", os.Args, nil)     // 4 syscall.ForkExec main.forgets
	syscall.StartProcess("/bin/true", os.Args, nil) // 5 syscall.StartProcess main.forgets
}

// Starter makes the compiler write a Start method for Job, which has no line.
var Starter interface{ Start() error }

func main() {
	if Starter != nil {
		Starter.Start()
	}
	library.Open()
	waits()
	waitsLater()
	forgets()
	exec.Command("true").Run()
	exec.Command("true").Output()
	job := &jobs.Job{Cmd: exec.Command("true")}
	job.Launch()
	job.Relaunch()
	Starter = job
}
