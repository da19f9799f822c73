// Package testload builds the C workload that the tests share. Its commands are
// listed in testdata/loadgen.c, and its ways to treat signals in testdata/signals.c.
package testload

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"sync"

	"golang.org/x/sys/unix"
)

//go:embed testdata
var sources embed.FS

// Program returns a path to the workload, which holds for this process and for the
// commands that it starts. The file has no name, so nothing is left to clean up.
var Program = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "testload")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, sources); err != nil {
		return "", err
	}
	gcc := exec.Command("gcc", "-static", "-O2", "-pthread", "-o", "loadgen", "testdata/loadgen.c", "testdata/signals.c")
	gcc.Dir = dir
	if out, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the workload needs gcc and a static libc (hack/tools.sh gcc libc6-dev): %w\n%s", err, out)
	}
	fd, err := unix.Open(dir+"/loadgen", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fmt.Sprint("/proc/self/fd/", fd), err
})
