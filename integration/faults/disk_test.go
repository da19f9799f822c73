//go:build faults

package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
)

// disk is one of the two file systems that a bundle lies on.
type disk struct {
	name string
	top  func(*node.Daemon) string
}

var disks = []disk{
	{"state", func(d *node.Daemon) string { return d.Dir }}, // the spec and the records
	{"work", func(d *node.Daemon) string { return d.Root }}, // the init
}

func (k disk) path(d *node.Daemon) string { return filepath.Join(k.top(d), tasksFolder) }

// startDaemon starts a containerd whose bundles lie on small disks of their own.
func startDaemon(t *testing.T) *node.Daemon {
	d := node.StartDaemon(t, node.Config{})
	for _, k := range disks {
		node.Must(t, unix.Mount("tmpfs", k.path(d), "tmpfs", 0, "size=2m,mode=711"))
	}
	return d
}

// fill leaves so many pages free.
func (k disk) fill(s *scene, pages int) {
	var stat unix.Statfs_t
	node.Must(s.t, unix.Statfs(k.path(s.d), &stat))
	ballast := filepath.Join(k.path(s.d), "ballast")
	node.Must(s.t, os.WriteFile(ballast, make([]byte, (int(stat.Bavail)-pages)*int(stat.Bsize)), 0o600))
	if pages > 0 {
		return
	}
	if err := os.WriteFile(ballast+".more", []byte("x"), 0o600); !errors.Is(err, unix.ENOSPC) {
		s.t.Fatalf("writing to the full disk gave %v", err)
	}
}

func (k disk) empty(s *scene) { node.Must(s.t, os.Remove(filepath.Join(k.path(s.d), "ballast"))) }

func (k disk) remount(flags uintptr) func(*scene) {
	return func(s *scene) { node.Must(s.t, unix.Mount("", k.path(s.d), "", unix.MS_REMOUNT|flags, "")) }
}

// No shim can remove a bundle from a read-only disk, or run a probe with a full
// one, so the disk is repaired once the subject has been stopped.
func TestDisk(t *testing.T) {
	var faults []fault
	for _, k := range disks {
		faults = append(faults,
			fault{name: k.name + "-full", stages: wholeLife, ownDaemon: true, strike: func(s *scene) { k.fill(s, 0) }, repair: k.empty},
			fault{name: k.name + "-read-only", stages: wholeLife, ownDaemon: true, strike: k.remount(unix.MS_RDONLY), repair: k.remount(0)},
		)
		// Ours writes more than the stock shim, so there is a margin in which
		// only one of them might fit.
		for pages := 1; pages <= 6; pages++ {
			faults = append(faults, fault{
				name: fmt.Sprintf("%s-with-%d-pages", k.name, pages), stages: []stage{launching}, ownDaemon: true,
				strike: func(s *scene) { k.fill(s, pages) }, repair: k.empty,
			})
		}
	}
	run(t, faults...)
}
