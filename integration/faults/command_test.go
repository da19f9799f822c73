//go:build faults

package faults

import (
	"os"
	"path/filepath"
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
	dir, err := os.MkdirTemp("", "fuse")
	node.Must(t, err)
	serveUntil, _ := mountFUSE(t, dir, unix.S_IFDIR|0o755)
	go serveUntil(fuseGetattr)
	_, err = os.Stat(dir)
	node.Must(t, err)
	return dir
}
