// Package loadgen is a load generator: a workload that makes orphans, zombies
// and trouble on command, and gauges for the processes under test. The commands
// are listed in testdata/loadgen.c.
package loadgen

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/integration/node"
)

const (
	// Path is where Image has the workload.
	Path = "/loadgen"
	// Graceful is the workload's exit status after SIGTERM.
	Graceful = 42
	// Group is the annotation by which containers share a shim, as a pod's do.
	Group = "io.containerd.runc.v2.group"
)

//go:embed testdata/loadgen.c
var source string

var compile = sync.OnceValues(func() (string, error) {
	program := filepath.Join(os.TempDir(), "loadgen")
	gcc := exec.Command("gcc", "-static", "-O2", "-Wall", "-o", program, "-x", "c", "-")
	gcc.Stdin = strings.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the workload needs gcc and a static libc (hack/tools.sh gcc libc6-dev): %w\n%s", err, out)
	}
	return program, nil
})

// Image returns the default image with the workload and any other files added.
func Image(t node.T, files ...node.File) node.Image {
	t.Helper()
	program, err := compile()
	node.Must(t, err)
	return node.Image{Files: append(files, node.File{Path: Path, From: program})}
}

var serial atomic.Int64

// Do gives the workload a command and returns how long it took, by the
// workload's own clock.
func Do(t node.T, c *node.Container, verb string, n int) time.Duration {
	t.Helper()
	command := fmt.Sprintf("%s %d #%d", verb, n, serial.Add(1))
	c.Type(t, command+"\n")
	answer := "done " + command + ": "
	_, rest, _ := strings.Cut(c.Stdout.Await(t, answer), answer)
	number, _, _ := strings.Cut(rest, "\n")
	took, err := strconv.ParseInt(number, 10, 64)
	node.Must(t, err)
	return time.Duration(took)
}
