//go:build vm

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
)

// Each container is checkpointed under one shim and restored under the next.
func TestCheckpointAndRestore(t *testing.T) {
	for name, shims := range map[string][]node.Shim{
		"stock under stock, twice": {node.Stock, node.Stock, node.Stock},
		"ours under ours, twice":   {node.Ours, node.Ours, node.Ours},
		"stock under ours":         {node.Stock, node.Ours},
	} {
		t.Run(name, func(t *testing.T) {
			// A container keeps the PID 1 that it was born with.
			injected := shims[0] == node.Ours
			c := startCounter(t, shims[0])
			count(t, c, 1)
			for i, shim := range shims[1:] {
				dir := t.TempDir()
				checkpoint(t, c, client.WithCheckpointImagePath(dir), andExit)
				c.Wait(t)
				c.Delete(t)

				c = restore(t, shim, c.ID, client.WithRestoreImagePath(dir))
				checkRestored(t, c, shim, injected)
				count(t, c, 2+i)
			}
			stop(t, c)
		})
	}
}

// This is the way of `ctr task checkpoint`: containerd packs the folder into an image.
func TestCheckpointIntoImageLeavesContainerRunning(t *testing.T) {
	underBothShims(t, func(t *testing.T, shim node.Shim) {
		c := startCounter(t, shim)
		count(t, c, 1)
		image := checkpoint(t, c)
		count(t, c, 2)
		count(t, c, 3)
		stop(t, c)
		c.Delete(t)

		c = restore(t, shim, c.ID, client.WithTaskCheckpoint(image))
		checkRestored(t, c, shim, shim == node.Ours)
		count(t, c, 2)
		stop(t, c)
	})
}

// A known difference: the stock shim does not mount the init that PID 1 runs.
func TestStockShimRefusesCheckpointWithInit(t *testing.T) {
	c := startCounter(t, node.Ours)
	dir := t.TempDir()
	checkpoint(t, c, client.WithCheckpointImagePath(dir), andExit)
	c.Wait(t)
	c.Delete(t)

	c, err := node.Shared(t).Create(t, counterSpec(node.Stock, client.WithRestoreImagePath(dir)))
	node.Must(t, err)
	if err := c.Start(t); err == nil || !strings.Contains(err.Error(), "criu failed") {
		t.Errorf("restoring gave %v, want a failure of criu", err)
	}
}

func counterSpec(shim node.Shim, opts ...client.NewTaskOpts) node.Spec {
	return node.Spec{Shim: shim, Args: counter, TaskOpts: opts,
		Opts: []oci.SpecOpts{oci.WithHostNamespace(specs.NetworkNamespace)}}
}

func startCounter(t *testing.T, shim node.Shim) *node.Container {
	t.Helper()
	node.Program(t, "criu")
	c := node.Shared(t).Run(t, counterSpec(shim))
	c.Stdout.Await(t, "ready")
	wantInit(t, c.PID(), shim == node.Ours)
	return c
}

func count(t *testing.T, c *node.Container, want int) {
	t.Helper()
	c.Signal(t, syscall.SIGUSR1)
	c.Stdout.Await(t, fmt.Sprintf("count %d\n", want))
}

func stop(t *testing.T, c *node.Container) {
	t.Helper()
	c.Signal(t, syscall.SIGTERM)
	if code := c.Wait(t); code != 42 {
		t.Errorf("stopping gave exit code %d, want the handler's 42", code)
	}
}

func checkRestored(t *testing.T, c *node.Container, shim node.Shim, injected bool) {
	t.Helper()
	wantInit(t, c.PID(), injected)
	if shim == node.Ours {
		if decision := c.Decision(t); decision.Injected != injected || decision.Reason != "restored" {
			t.Errorf("the decision is %+v", decision)
		}
	}
	c.Exec(t, node.Sh("echo through PID 1 >/proc/1/fd/1")...)
	c.Stdout.Await(t, "through PID 1")

	before := population(t, c.PID())
	if result := c.Exec(t, orphan...); result.Code != 0 {
		t.Fatalf("making an orphan: %+v", result)
	}
	node.Eventually(t, "PID 1 to reap the orphan", func() bool { return population(t, c.PID()) == before })
}

func andExit(info *client.CheckpointTaskInfo) error {
	info.Options.(*options.CheckpointOptions).Exit = true
	return nil
}

func checkpoint(t *testing.T, c *node.Container, opts ...client.CheckpointTaskOpts) client.Image {
	t.Helper()
	image, err := c.Task.Checkpoint(c.Context(t), opts...)
	if err != nil {
		t.Fatalf("%v\n%s", err, criuErrors(c))
	}
	return image
}

// restore starts a container from a checkpoint. It keeps the id, because criu
// puts the processes back into the cgroup that was named after it.
func restore(t *testing.T, shim node.Shim, id string, from client.NewTaskOpts) *node.Container {
	t.Helper()
	spec := counterSpec(shim, from)
	spec.ID = id
	c, err := node.Shared(t).Create(t, spec)
	node.Must(t, err)
	if err := c.Start(t); err != nil {
		t.Fatalf("%v\n%s", err, criuErrors(c))
	}
	return c
}

var criuError = regexp.MustCompile(`(.*\n){0,3}.*Error.*\n`)

// criuErrors returns the errors in criu's logs, each with what led up to it.
func criuErrors(c *node.Container) string {
	var found []string
	for _, name := range []string{"criu-dump.log", "criu-restore.log", "work/restore.log"} {
		log, _ := os.ReadFile(filepath.Join(c.Bundle(), name))
		found = append(found, criuError.FindAllString(string(log), 10)...)
	}
	return strings.Join(found, "")
}
