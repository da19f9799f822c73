//go:build bench

package bench

import (
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// peers are the other static inits. In the results ours comes after them.
var peers = []string{"tini-static", "catatonit"}

// underInit runs the workload under peer i and the stock shim, or under ours.
func underInit(t *testing.T, d *node.Daemon, i int) *node.Container {
	var files []node.File
	for _, name := range peers {
		files = append(files, node.File{Path: "/" + name, From: node.Program(t, name)})
	}
	// The limit makes a storm wait for a reaper that falls behind.
	spec := node.Spec{Shim: node.Ours, Args: []string{loadgen.Path}, Image: loadgen.Image(t, files...), Stdin: true, Pids: 3000}
	if i < len(peers) {
		spec.Shim, spec.Args = node.Stock, []string{"/" + peers[i], "--", loadgen.Path}
	}
	c := d.Run(t, spec)
	if spec.Shim == node.Ours {
		mustInject(t, c.Decision(t))
	}
	return c
}

func measureInit(t *testing.T) {
	d := startDaemon(t)
	sizes := interleave(scaled(7), len(peers)+1, func(i int) float64 {
		c := underInit(t, d, i)
		defer c.Delete(t)
		loadgen.Do(t, c, "orphans", 100)
		return loadgen.Memory(t, c.PID(), "Rss")
	})
	smaller := lowest(sizes[:len(peers)])
	comparison{
		what: "PID 1 resident memory, against the smaller peer", unit: "kB",
		ours: sizes[len(peers)], peer: sizes[smaller], peerName: peers[smaller],
	}.print()

	// All run from the same file system, as a copy each.
	dir := t.TempDir()
	install := func(name, image string) string {
		node.WriteFile(t, filepath.Join(dir, name), image)
		return filepath.Join(dir, name)
	}
	program := func(name string) string { return install(name, node.ReadFile(t, node.Program(t, name))) }
	var prefixes [][]string
	for _, name := range peers {
		prefixes = append(prefixes, []string{program(name), "--"})
	}
	prefixes = append(prefixes, []string{install("reapshim-init", string(pid1.Executable(wire.Plan{})))}, nil)
	command := []string{program("busybox"), "true"}
	times := interleave(scaled(2000), len(prefixes), func(i int) float64 { return runAsPID1(t, slices.Concat(prefixes[i], command)) })
	for i := range len(peers) + 1 {
		times[i] = times[i].minus(times[len(times)-1])
	}
	faster := lowest(times[:len(peers)])
	comparison{
		what: "PID 1 added start time, against the faster peer", unit: "ms",
		ours: times[len(peers)], peer: times[faster], peerName: peers[faster],
	}.print()
}

func lowest(all []series) (index int) {
	for i, s := range all {
		if s.median() < all[index].median() {
			index = i
		}
	}
	return index
}

// runAsPID1 times a command in a new PID namespace. runc's noise would drown
// the difference between two inits.
func runAsPID1(t *testing.T, args []string) float64 {
	attributes := &syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}}
	began := time.Now()
	pid, err := syscall.ForkExec(args[0], args, attributes)
	node.Must(t, err)
	var status syscall.WaitStatus
	_, err = syscall.Wait4(pid, &status, 0, nil)
	took := millisecondsSince(began)
	if err != nil || status != 0 {
		t.Fatalf("%v: wait status %#x, %v", args, status, err)
	}
	return took
}

func measureOrphans(t *testing.T) {
	d := startDaemon(t)
	targets := []*node.Container{underInit(t, d, slices.Index(peers, "tini-static")), underInit(t, d, len(peers))}
	ours, made := targets[1], uint64(0)
	rate := func(what, verb string, n int) {
		rates := interleave(scaled(30), len(targets), func(i int) float64 {
			took := loadgen.Do(t, targets[i], verb, n)
			if targets[i] == ours {
				// This proves that reports were on, and keeps their reading
				// out of the peer's turn.
				made += uint64(n)
				node.Eventually(t, "the shim to count every orphan", func() bool { return loadgen.Status(t, ours).GetReapedByInit() == made })
			}
			return float64(n) / took.Seconds()
		})
		comparison{what: what, unit: "a second", ours: rates[1], peer: rates[0], peerName: "tini-static"}.print()
	}
	rate("orphans reaped, reports on, as fast as a workload makes them", "orphans", 5000)
	rate("orphans reaped, reports on, out of a ready pile of 2,000", "burst", 2000)
}
