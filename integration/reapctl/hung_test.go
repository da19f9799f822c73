package reapctl

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

// hangReads makes each read of a process's stat block, as it does while the
// process is stuck in exec. A FIFO in place of the file stands for that.
func hangReads(t *testing.T, pid int) (release func()) {
	fifo := filepath.Join(t.TempDir(), "stat")
	node.Must(t, unix.Mkfifo(fifo, 0o600))
	paths := []string{procfs.Path(pid, "stat"), procfs.TaskPath(pid, pid, "stat")}
	for _, path := range paths {
		node.Must(t, unix.Mount(fifo, path, "", unix.MS_BIND, ""))
	}
	release = sync.OnceFunc(func() {
		for _, path := range paths {
			node.Must(t, unix.Unmount(path, unix.MNT_DETACH))
		}
		writer, err := os.OpenFile(fifo, os.O_RDWR, 0)
		node.Must(t, err)
		node.Must(t, writer.Close())
	})
	t.Cleanup(release)
	return release
}

// Other tests read every process of the node, so this one runs alone.
func TestAHungReadStrandsNoThreadAtEachPoll(t *testing.T) {
	const polls, fewThreads = 100, 50
	threads := func(pid int) int {
		tids, err := procfs.Tasks(pid)
		node.Must(t, err)
		return len(tids)
	}
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{ID: "stuck", Args: forget("2"), Annotations: map[string]string{"reapshim/collect": "off"}})
	d.Run(t, node.Spec{ID: "well", Shim: node.Stock, Args: forget("3")})
	await(t, d, "stuck", holds(2))
	shimPID := c.ShimPID(t)
	shim := loadgen.API(t, c.Bundle())

	release := hangReads(t, c.PID())
	for range polls {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		_, _ = shim.Status(ctx, &api.StatusRequest{})
		cancel()
		ctx, cancel = context.WithTimeout(t.Context(), 5*time.Millisecond)
		_, _ = shim.Collect(ctx, &api.CollectRequest{ContainerId: "stuck", DryRun: true})
		cancel()
	}
	if n := threads(shimPID); n > fewThreads {
		t.Errorf("after %d polls the shim has %d threads", polls, n)
	}

	// Each survey leaves its time in the metrics.
	a := startAgent(t, d, "--interval=100ms", "--timeout=40ms")
	surveys, early := map[string]bool{}, 0
	node.Eventually(t, "40 surveys", func() bool {
		_, rest, _ := strings.Cut(a.get(t, "/metrics"), "\nreapshim_agent_last_survey_timestamp_seconds ")
		when, _, _ := strings.Cut(rest, "\n")
		if surveys[when] = true; len(surveys) <= 15 {
			early = threads(a.Process.Pid)
		}
		return len(surveys) > 40
	})
	if n := threads(a.Process.Pid); n > early+10 {
		t.Errorf("in 25 surveys the agent went from %d to %d threads", early, n)
	}
	a.await(t, `reapshim_zombies{container="default/well",namespace="",pod=""} 3`)
	release()
	a.await(t, `reapshim_zombies{container="default/stuck",namespace="",pod=""} 2`)
}
