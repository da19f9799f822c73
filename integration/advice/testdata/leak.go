package main

import (
	"fmt"
	"os/exec"
	"time"
)

// start is inlined, and the report must name it all the same.
func start(cmd *exec.Cmd) {
	cmd.Start() // the line that leaks
}

func main() {
	for i := 0; i < 4; i++ {
		exec.Command("/bin/true").Run()

		ignored := exec.Command("/programs/child")
		start(ignored)
		go ignored.Wait() // FIX

		killed := exec.Command("/programs/child")
		start(killed)
		killed.Process.Kill()
		killed.Wait() // FIX
	}
	fmt.Println("done")
	time.Sleep(time.Hour)
}
