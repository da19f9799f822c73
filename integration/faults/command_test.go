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
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// Our shim reads a container's command before the start, and follows it into
// scripts. These tests put something that blocks its reader at /mnt/app.

// bind shows dir as /mnt, and makes the command a script if there is one.
func (s *scene) bind(dir, script string) {
	s.spec.Opts, s.spec.Args = append(s.spec.Opts, node.Bind(dir, "/mnt")), []string{"/mnt/app"}
	if script != "" {
		s.spec.Image, s.spec.Args = loadgen.Image(s.t, node.File{Path: "/entrypoint", Data: script}), []string{"/entrypoint"}
	}
}

// detour names /mnt/app and never touches it, so only our shim does.
const detour = "#!/bin/sh\nif [ -n \"$NEVER\" ]; then exec /mnt/app; fi\nexec " + loadgen.Path + "\n"

func TestFIFOAsCommand(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{"command": "", "interpreter": "#!/mnt/app\n", "named-in-a-script": detour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			node.Must(t, unix.Mkfifo(filepath.Join(dir, "app"), 0o755))
			fault{
				// When an exec fails, runc 1.1 exits with 1. Later releases, and our init, say 255.
				synonyms: map[int]int{1: 255},
				prepare:  func(s *scene) { s.bind(dir, script) },
				settle: func(s *scene) {
					if script != detour && s.subject.Task != nil && s.subject.Start(s.t) == nil {
						s.awaitState(s.subject, client.Stopped)
					}
				},
			}.check(t, launching)
		})
	}
}

func TestHungMount(t *testing.T) {
	t.Parallel()
	t.Run("named-in-a-script", func(t *testing.T) {
		t.Parallel()
		// The mount hangs to the very end, also while the shim exits.
		fault{prepare: func(s *scene) { s.bind(hungMount(s.t), detour) }}.check(t, running)
	})
	// Under the stock shim runc's Create hangs, and the pod's shim with it. So
	// there is nothing to compare with.
	t.Run("command", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, node.Shared(t), node.Ours)
		s.bind(hungMount(t), "")
		s.reach(created)
		node.Must(t, s.subject.Start(t))
		loadgen.Do(t, s.bystander, "orphans", 10)
		s.subject.Signal(t, syscall.SIGKILL)
		s.subject.Wait(t)
		o := s.conclude(nil, nil)
		if killed := (fate{Status: 137, Exits: []int{137}}); !o.Subject.equal(killed) || !o.Bystander.equal(unharmed) {
			t.Errorf("got %+v", o)
		}
	})
}

// hungMount returns a FUSE mount whose server has stopped. It served just long
// enough for the top folder to be cached, so the mount can still be bound.
func hungMount(t *testing.T) string {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatalf("this test needs /dev/fuse: %v", err)
	}
	dir, err := os.MkdirTemp("", "fuse")
	node.Must(t, err)
	t.Cleanup(func() {
		_ = unix.Unmount(dir, unix.MNT_DETACH)
		unix.Close(device) // fails every waiting request
	})
	node.Must(t, unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40755,user_id=0,group_id=0,allow_other", device)))

	// The layouts are those of fuse_init_out and fuse_attr_out in linux/fuse.h.
	order := binary.NativeEndian
	initialised, attributes := make([]byte, 64), make([]byte, 104)
	order.PutUint32(initialised, 7)
	order.PutUint32(initialised[4:], 31)
	order.PutUint64(attributes, 3600)   // seconds for which they are valid
	order.PutUint64(attributes[16:], 1) // the inode
	order.PutUint32(attributes[76:], unix.S_IFDIR|0o755)
	order.PutUint32(attributes[80:], 2) // links

	var stat sync.WaitGroup
	stat.Go(func() { _, _ = os.Stat(dir) })
	request := make([]byte, 1<<17)
	for _, answer := range [][]byte{initialised, attributes} {
		_, err := unix.Read(device, request)
		node.Must(t, err)
		const headerSize = 16
		header := append(order.AppendUint32(order.AppendUint32(nil, uint32(headerSize+len(answer))), 0), request[8:16]...)
		_, err = unix.Write(device, append(header, answer...))
		node.Must(t, err)
	}
	stat.Wait()
	return dir
}
