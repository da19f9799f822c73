//go:build faults

package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// disk is one of the two file systems that a bundle lies on.
type disk struct {
	name    string
	top     func(*node.Daemon) string
	margin  int   // pages that are enough for all that a creation writes
	removal stage // at which containerd tries to remove the bundle if this disk is read-only
}

var disks = []disk{
	{"state", func(d *node.Daemon) string { return d.Dir }, 9, launching}, // the spec and the records
	{"work", func(d *node.Daemon) string { return d.Root }, 3, deleting},  // the init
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

// runc does nothing without its log in the bundle, not even send a signal. So a
// read-only disk is repaired before the subject is stopped, and a full one after.
func TestDisk(t *testing.T) {
	var faults []fault
	for _, k := range disks {
		faults = append(faults,
			fault{name: k.name + "-full", stages: wholeLife, ownDaemon: true, strike: func(s *scene) { k.fill(s, 0) }, repair: k.empty},
			fault{
				name: k.name + "-read-only", stages: wholeLife, ownDaemon: true, strike: k.remount(unix.MS_RDONLY),
				settle: func(s *scene) {
					if s.state(s.subject) == client.Running {
						loadgen.Do(s.t, s.subject, "ping", 0)
						stillReaps(s)
					}
					k.remount(0)(s)
				},
				stockLeaves: at([]stage{k.removal}, file), // containerd tries only once to remove a bundle
			},
		)
		// Ours writes more than the stock shim, so there is a margin in which
		// only one of them might fit.
		for pages := 1; pages <= k.margin; pages++ {
			f := fault{
				name: fmt.Sprintf("%s-with-%d-pages", k.name, pages), stages: []stage{launching}, ownDaemon: true,
				strike: func(s *scene) { k.fill(s, pages) }, repair: k.empty,
			}
			if k.name == "state" && pages == 1 {
				// containerd connects to the shim, cannot record that, and stays connected.
				f.stockLeaves = at(f.stages, descriptor)
			}
			faults = append(faults, f)
		}
	}
	run(t, faults...)
}
