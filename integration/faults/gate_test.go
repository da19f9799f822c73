//go:build faults

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
)

// gate holds a request still in its middle, by way of scripts that stand in for
// the shim's and runc's executables.
type gate struct {
	t    *testing.T
	dir  string
	fifo *os.File
}

// The points at which a script can stop.
const (
	beforeShimStart  = "shim-start"
	afterRuncCreate  = "create"
	afterRuncStart   = "start"
	afterRuncExec    = "exec"
	beforeRuncDelete = "delete"
)

const waitAtGate = `#!/bin/sh
wait_at() { [ -e "DIR/$1" ] && mv "DIR/$1" DIR/reached && read -r _ <DIR/fifo; }
`

const shimScript = waitAtGate + `
case " $* " in *" start ") wait_at shim-start ;; esac
exec PROGRAM "$@"
`

const runcScript = waitAtGate + `
for word; do
	case $word in
	delete) wait_at delete ;;
	checkpoint) exit 0 ;; # CRIU is for the VM suite
	create | start | exec)
		[ -e "DIR/$word" ] || break
		PROGRAM "$@" || exit
		wait_at "$word"
		exit 0
		;;
	esac
done
exec PROGRAM "$@"
`

func newGate(t *testing.T) *gate {
	// Not t.TempDir: containerd runs the shim's script while the test cleans up.
	dir, err := os.MkdirTemp("", "gate")
	node.Must(t, err)
	node.Must(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	fifo, err := os.OpenFile(filepath.Join(dir, "fifo"), os.O_RDWR, 0)
	node.Must(t, err)
	t.Cleanup(func() { fifo.Close() })
	return &gate{t, dir, fifo}
}

func (g *gate) wrapShim(program string) string { return g.wrap("shim", shimScript, program) }
func (g *gate) wrapRunc(program string) string { return g.wrap("runc", runcScript, program) }

func (g *gate) wrap(name, script, program string) string {
	path := filepath.Join(g.dir, name)
	node.WriteFile(g.t, path, strings.NewReplacer("DIR", g.dir, "PROGRAM", program).Replace(script))
	return path
}

// hold makes a request and returns when it has reached the point. Calling finish
// lets it go on, and waits for its answer.
func (g *gate) hold(point string, request func() error) (finish func()) {
	node.Must(g.t, os.WriteFile(filepath.Join(g.dir, point), nil, 0o600))
	answer := make(chan error, 1)
	go func() {
		defer close(answer)
		answer <- request()
	}()
	node.Eventually(g.t, "a request to reach "+point, func() bool {
		return os.Remove(filepath.Join(g.dir, "reached")) == nil
	})
	return func() {
		_, err := g.fifo.WriteString("\n")
		node.Must(g.t, err)
		if err := <-answer; err != nil {
			g.t.Logf("the request at %s failed: %v", point, err)
		}
	}
}
