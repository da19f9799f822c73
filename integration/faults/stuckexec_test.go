//go:build faults

package faults

import (
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// runc reads the stat of PID 1, so under the stock shim Kill hangs here.
func TestKillOfAWorkloadThatIsStuckInExec(t *testing.T) {
	t.Parallel()
	// An exec that closes this file is stuck at a point where /proc/PID/stat cannot be read.
	path := filepath.Join(t.TempDir(), "file")
	node.WriteFile(t, path, "")
	serveUntil, release := mountFUSE(t, path, unix.S_IFREG|0o644)
	var closing atomic.Bool
	go func() {
		serveUntil(fuseFlush)
		closing.Store(true)
	}()
	c := node.Shared(t).Run(t, node.Spec{
		Args: []string{loadgen.Path, "sigwait-after-exec"}, Image: loadgen.Image(t),
		Opts: []oci.SpecOpts{node.Bind(path, "/slow")},
	})
	t.Cleanup(release)
	node.Eventually(t, "the exec to hang", closing.Load)
	c.Signal(t, syscall.SIGSTOP)
	c.Signal(t, syscall.SIGCONT)
	c.Signal(t, syscall.SIGUSR1, client.WithKillAll)
	release()
	if got, want := c.Result(t), (node.Result{Stdout: "ready\n10\n"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
