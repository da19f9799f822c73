//go:build bench

// Package bench measures what reapshim costs, each figure beside a peer's from
// the same run. `make bench` runs it; docs/reference/performance.md gives the method.
//
// It is a test binary for the sake of the node's harness. It fails only if a
// measurement goes wrong, and never because of a figure.
package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

type row struct {
	name    string
	measure func(*testing.T)
}

var rows = []row{
	{"start", measureStart},
	{"exec", measureExec},
	{"output", measureOutput},
	{"pods", measurePods},
	{"init", measureInit},
	{"orphans", measureOrphans},
	{"leaks", measureLeaks},
	{"scale", measureScale},
	{"drain", measureDrain},
	{"stop", measureStop},
	{"rescue", measureRescue},
	{"flood", measureFlood},
	{"agent", measureAgent},
	{"status", measureStatus},
	{"probe", profileProbe},
}

var (
	chosen = flag.String("rows", "", "the rows to measure, separated by commas; all if empty")
	effort = flag.Float64("effort", 1, "a factor for the number of rounds, of pods and of idle seconds")
)

func TestMain(m *testing.M) { node.Main(m) }

func TestCost(t *testing.T) {
	var all []string
	for _, r := range rows {
		all = append(all, r.name)
	}
	names := all
	if *chosen != "" {
		names = strings.Split(*chosen, ",")
	}
	for _, name := range names {
		if !slices.Contains(all, name) {
			t.Fatalf("no row %q; the rows are %s", name, strings.Join(all, ", "))
		}
	}
	describeMachine(t)
	for _, name := range names {
		t.Run(name, rows[slices.Index(all, name)].measure)
	}
	fmt.Println("\nload average at the end:", loadAverage(t))
}

// scaled applies -effort to a number of rounds.
func scaled(n int) int { return max(3, int(float64(n)**effort)) }

// shims is the order of every comparison: the peer, then ours.
var shims = []node.Shim{node.Stock, node.Ours}

// stockShim builds upstream's shim from the release that ours imports, with the
// Go release and the flags of ours.
func stockShim(t *testing.T) string {
	return node.Build(t, "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2", "no_grpc")
}

func startDaemon(t *testing.T) *node.Daemon {
	d := node.StartDaemon(t, node.Config{Path: []string{filepath.Dir(stockShim(t))}})
	c := d.Run(t, node.Spec{Shim: node.Stock, Args: idle})
	defer c.Delete(t)
	if running, _ := os.Readlink(procfs.Path(c.ShimPID(t), "exe")); running != stockShim(t) {
		t.Fatalf("containerd runs %s, not the stock shim that was built for this run", running)
	}
	return d
}

var idle = []string{"sleep", "infinity"}

// mustInject keeps a container that our shim left alone out of the figures.
func mustInject(t *testing.T, decision node.Decision) {
	if !decision.Injected {
		t.Fatalf("the container has no init of ours: %s", decision.Detail)
	}
}
