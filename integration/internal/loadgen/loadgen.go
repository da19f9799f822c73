// Package loadgen runs the workload of package testload in containers, and has
// gauges for the processes under test.
package loadgen

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/testload"
)

const (
	// Path is where Image has the workload.
	Path = "/loadgen"
	// Graceful is the workload's exit status after SIGTERM.
	Graceful = 42
	// Group is the annotation by which containers share a shim, as a pod's do.
	Group = "io.containerd.runc.v2.group"
)

// Image returns the default image with the workload and any other files added.
func Image(t node.T, files ...node.File) node.Image {
	t.Helper()
	program, err := testload.Program()
	node.Must(t, err)
	return node.Image{Files: append(files, node.File{Path: Path, From: program})}
}

// Spec returns a container that runs the workload: on command, or in one of the
// modes in which it treats signals.
func Spec(t node.T, mode ...string) node.Spec {
	t.Helper()
	return node.Spec{Args: append([]string{Path}, mode...), Image: Image(t), Stdin: true}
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
	number, _, _ := strings.Cut(rest, " ")
	took, err := strconv.ParseInt(number, 10, 64)
	node.Must(t, err)
	return time.Duration(took)
}
