//go:build vm

package vm

import (
	"os"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestMain(m *testing.M) { node.Main(m) }

// counter counts SIGUSR1 in memory, and exits 42 on SIGTERM.
var counter = node.Sh(`
	n=0
	trap 'n=$((n+1)); echo "count $n"' USR1
	trap 'exit 42' TERM
	sleep 100000 &
	echo ready
	while :; do wait; done`)

// orphan leaves a process for PID 1 to reap.
var orphan = node.Sh(`(setsid true &)`)

func underBothShims(t *testing.T, test func(*testing.T, node.Shim)) {
	for _, shim := range []node.Shim{node.Stock, node.Ours} {
		t.Run(shim.Handler(), func(t *testing.T) { test(t, shim) })
	}
}

// wantInit looks at the process itself, not at what the shim says of it.
func wantInit(t *testing.T, pid int, want bool) {
	t.Helper()
	first, err := procfs.ReadStat(pid)
	node.Must(t, err)
	if got := first.Name != "sh"; got != want {
		t.Fatalf("PID 1 is %q; want our init: %v", first.Name, want)
	}
}

// population counts the processes, dead or alive, in the PID namespace of pid.
func population(t *testing.T, pid int) (n int) {
	t.Helper()
	namespace, err := os.Readlink(procfs.Path(pid, "ns/pid"))
	node.Must(t, err)
	for _, p := range node.Processes(t) {
		if link, _ := os.Readlink(procfs.Path(p.PID, "ns/pid")); link == namespace {
			n++
		}
	}
	return n
}
