package parity_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/containerd/v2/pkg/oci"
	"google.golang.org/protobuf/proto"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// upstreamStats reads the cgroup that pid is in now, as the stock shim does. It
// also returns the folder that counts its pids.
func upstreamStats(t *testing.T, pid int) (read func() (proto.Message, error), dir string) {
	if node.CgroupV2() {
		path, err := cgroup2.PidGroupPath(pid)
		node.Must(t, err)
		group, err := cgroup2.Load(path)
		node.Must(t, err)
		return func() (proto.Message, error) { return group.Stat() }, node.PidsDir(path)
	}
	where := cgroup1.PidPath(pid)
	group, err := cgroup1.Load(where)
	node.Must(t, err)
	path, err := where(cgroup1.Pids)
	node.Must(t, err)
	return func() (proto.Message, error) { return group.Stat(cgroup1.IgnoreNotExist) }, node.PidsDir(path)
}

// wantUpstreamsStats takes a reply between two equal readings of upstream's. It
// is repeated only if the cgroup moved meanwhile, so a stale reply fails.
func wantUpstreamsStats(t *testing.T, c *node.Container, read func() (proto.Message, error), when string) {
	t.Helper()
	node.Eventually(t, "the cgroup to stand still", func() bool {
		before, err := read()
		node.Must(t, err)
		metric, err := c.Task.Metrics(c.Context(t))
		node.Must(t, err)
		after, err := read()
		node.Must(t, err)
		if !proto.Equal(before, after) {
			return false
		}
		got := before.ProtoReflect().New().Interface()
		node.Must(t, proto.Unmarshal(metric.GetData().GetValue(), got))
		if url := metric.GetData().GetTypeUrl(); url != string(proto.MessageName(before)) || !proto.Equal(got, before) {
			t.Fatalf("%s, the reply is a %s:\n got %v\nwant %v", when, url, got, before)
		}
		return true
	})
}

func TestStatsAreUpstreams(t *testing.T) {
	t.Parallel()
	both(t, func(t *testing.T, s side) {
		spec := node.Spec{
			Args: node.Sh("echo ready; exec sleep 1000"), Pids: 50, Opts: []oci.SpecOpts{oci.WithMemoryLimit(128 << 20), oci.WithCPUCFS(50_000, 100_000)},
			Annotations: map[string]string{loadgen.Group: t.Name()},
		}
		bystander, c := s.ready(t, spec), s.ready(t, spec)
		shim := bystander.ShimPID(t)
		read, dir := upstreamStats(t, c.PID())
		holdsFiles := func() bool { return slices.Contains(loadgen.Descriptors(shim), dir+"/pids.current") }

		wantUpstreamsStats(t, c, read, "at first")
		wantUpstreamsStats(t, c, read, "the second time")
		if got := holdsFiles(); got != s.injected {
			t.Fatalf("the shim keeps the cgroup's files open: %v", got)
		}
		c.Exec(t, node.Sh("head -c 3000000 /dev/zero >/dev/shm/ballast; cat /bin/busybox >/dev/null")...)
		wantUpstreamsStats(t, c, read, "after some work")
		c.LimitPids(t, 77)
		wantUpstreamsStats(t, c, read, "after an update")
		node.Must(t, c.Task.Pause(c.Context(t)))
		wantUpstreamsStats(t, c, read, "while it is paused")
		node.Must(t, c.Task.Resume(c.Context(t)))
		c.Signal(t, syscall.SIGKILL)
		c.Wait(t)
		wantUpstreamsStats(t, c, read, "after its exit")
		if got := holdsFiles(); got != s.injected {
			t.Errorf("in the end, the shim keeps the cgroup's files open: %v", got)
		}
		c.Delete(t)
		node.Eventually(t, "the shim to close the cgroup's files", func() bool {
			return !slices.ContainsFunc(loadgen.Descriptors(shim), func(target string) bool { return strings.HasPrefix(target, dir) })
		})

		// systemd moves itself like this. The figures must stay the whole container's.
		read, dir = upstreamStats(t, bystander.PID())
		node.Must(t, os.Mkdir(filepath.Join(dir, "init.scope"), 0o755))
		node.Must(t, os.WriteFile(filepath.Join(dir, "init.scope/cgroup.procs"), []byte(strconv.Itoa(bystander.PID())), 0))
		for range 3 {
			wantUpstreamsStats(t, bystander, read, "after its first process has moved")
		}
	})
}
