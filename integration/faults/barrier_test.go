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

// barrier holds a request still in its middle, by way of scripts that stand in for
// the shim's and runc's executables.
type barrier struct {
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

const waitAtBarrier = `#!/bin/sh
wait_at() { [ -e "DIR/$1" ] && mv "DIR/$1" DIR/reached && read -r _ <DIR/fifo; }
`

const shimScript = waitAtBarrier + `
case " $* " in *" start ") wait_at shim-start ;; esac
exec PROGRAM "$@"
`

const runcScript = waitAtBarrier + `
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

func newBarrier(t *testing.T) *barrier {
	// Not t.TempDir: containerd runs the shim's script while the test cleans up.
	dir, err := os.MkdirTemp("", "barrier")
	node.Must(t, err)
	node.Must(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	fifo, err := os.OpenFile(filepath.Join(dir, "fifo"), os.O_RDWR, 0)
	node.Must(t, err)
	t.Cleanup(func() { fifo.Close() })
	return &barrier{t, dir, fifo}
}

func (b *barrier) wrapShim(program string) string { return b.wrap("shim", shimScript, program) }
func (b *barrier) wrapRunc(program string) string { return b.wrap("runc", runcScript, program) }

func (b *barrier) wrap(name, script, program string) string {
	path := filepath.Join(b.dir, name)
	node.WriteFile(b.t, path, strings.NewReplacer("DIR", b.dir, "PROGRAM", program).Replace(script))
	return path
}

// hold makes a request and returns when it has reached the point. Calling finish
// lets it go on, and waits for its answer.
func (b *barrier) hold(point string, request func() error) (finish func()) {
	node.Must(b.t, os.WriteFile(filepath.Join(b.dir, point), nil, 0o600))
	answer := make(chan error, 1)
	go func() {
		defer close(answer)
		answer <- request()
	}()
	node.Eventually(b.t, "a request to reach "+point, func() bool {
		return os.Remove(filepath.Join(b.dir, "reached")) == nil
	})
	return func() {
		_, err := b.fifo.WriteString("\n")
		node.Must(b.t, err)
		if err := <-answer; err != nil {
			b.t.Logf("the request at %s failed: %v", point, err)
		}
	}
}
