// Late is a late waiter for a Go from before 1.23, which holds no pidfds.
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
)

func main() {
	job := exec.Command("false")
	if err := job.Start(); err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
	fmt.Println("holding")
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = job.Wait()
	lost := 1
	if job.ProcessState.ExitCode() == 1 {
		lost = 0
	}
	fmt.Printf("lost 0 successes and %d failures\n", lost)
}
