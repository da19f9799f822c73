// Forkexec is a late waiter whose child has no pidfd, in a Go that has them. It
// is a program of its own because linking ForkExec rules out that evidence.
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

func main() {
	pid, err := syscall.ForkExec("/bin/false", []string{"false"}, nil)
	if err == nil {
		err = exec.Command("true").Run()
	}
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
	fmt.Println("holding")
	_, _ = io.Copy(io.Discard, os.Stdin)
	var status syscall.WaitStatus
	lost := 1
	if _, err := syscall.Wait4(pid, &status, 0, nil); err == nil && status.ExitStatus() == 1 {
		lost = 0
	}
	fmt.Printf("lost 0 successes and %d failures\n", lost)
}
