//go:build faults

package faults

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// slowToClose mounts a FUSE file whose close waits for release. An exec that
// closes it is stuck at a point where /proc/PID/stat cannot be read.
func slowToClose(t *testing.T) (path string, closing <-chan struct{}, release func()) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatalf("this test needs /dev/fuse: %v", err)
	}
	path = filepath.Join(t.TempDir(), "file")
	node.Must(t, os.WriteFile(path, nil, 0o644))
	node.Must(t, unix.Mount("slow", path, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=100644,user_id=0,group_id=0,allow_other", device)))
	// A forced unmount ends the connection, which fails every waiting request.
	release = sync.OnceFunc(func() { _ = unix.Unmount(path, unix.MNT_FORCE|unix.MNT_DETACH) })
	t.Cleanup(release)

	// The numbers and layouts are those of linux/fuse.h.
	const getattr, open, flush, initialise, headerSize = 3, 14, 25, 26, 16
	order := binary.NativeEndian
	answers := map[uint32][]byte{getattr: make([]byte, 104), open: make([]byte, 16), initialise: make([]byte, 64)}
	order.PutUint32(answers[initialise], 7)
	order.PutUint32(answers[initialise][4:], 31)
	order.PutUint64(answers[getattr][16:], 1) // the inode
	order.PutUint32(answers[getattr][76:], unix.S_IFREG|0o644)
	order.PutUint32(answers[getattr][80:], 1) // links
	flushed := make(chan struct{}, 1)
	go func() {
		defer unix.Close(device)
		for request := make([]byte, 1<<17); ; {
			if _, err := unix.Read(device, request); err != nil {
				return
			}
			operation, status := order.Uint32(request[4:]), int32(0)
			if operation == flush {
				flushed <- struct{}{}
				continue
			}
			answer, known := answers[operation]
			if !known {
				status = -int32(unix.ENOSYS)
			}
			header := append(order.AppendUint32(order.AppendUint32(nil, uint32(headerSize+len(answer))), uint32(status)), request[8:16]...)
			_, _ = unix.Write(device, append(header, answer...))
		}
	}()
	return path, flushed, release
}

// runc reads the stat of PID 1, so under the stock shim Kill hangs here.
func TestKillOfAWorkloadThatIsStuckInExec(t *testing.T) {
	t.Parallel()
	path, closing, release := slowToClose(t)
	c := node.Shared(t).Run(t, node.Spec{
		Args: []string{loadgen.Path, "sigwait-after-exec"}, Image: loadgen.Image(t),
		Opts: []oci.SpecOpts{node.Bind(path, "/slow")},
	})
	t.Cleanup(release)
	node.Eventually(t, "the exec to hang", func() bool { return len(closing) > 0 })
	c.Signal(t, syscall.SIGSTOP)
	c.Signal(t, syscall.SIGCONT)
	c.Signal(t, syscall.SIGUSR1, client.WithKillAll)
	release()
	if got, want := c.Result(t), (node.Result{Stdout: "ready\n10\n"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
