package engines

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/node"
)

// runNested starts a containerd in a privileged container, and under it one that holds n zombies.
func runNested(t *testing.T, d *node.Daemon, id, cgroup string, n int, opts ...oci.SpecOpts) {
	t.Helper()
	install(t)
	script := fmt.Sprintf(`export PATH=/tools:$PATH
		echo 'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"]
		version = 3' >/run/config.toml
		containerd --config /run/config.toml --root /run/root 2>/dev/null &
		until ctr version >/dev/null 2>&1; do sleep 0.1; done
		ctr run --detach --null-io --env PATH=/bin --cgroup %s --rootfs /rootfs inner %s && echo ready && wait`, cgroup, strings.Join(forget(n), " "))
	outer := d.Run(t, node.Spec{ID: id, Shim: node.Stock, HostRoot: true, Args: node.Sh(script), Opts: append(opts, oci.WithPrivileged,
		oci.WithAllDevicesAllowed, node.Bind(d.Bin, "/tools"), node.Bind(rootfs, "/rootfs"), node.Bind("/sys/fs/cgroup", "/sys/fs/cgroup"))})
	t.Cleanup(func() {
		outer.Exec(t, "env", "PATH=/tools:/usr/sbin:/usr/bin", "ctr", "tasks", "rm", "--force", "inner")
	})
	outer.Stdout.Await(t, "ready")
}

func TestNestedContainersAreCountedOnce(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	runNested(t, d, "kind", "/default/kind/inner", 3)
	runNested(t, d, "with-host-pid", "/default/with-host-pid/inner", 4, hostPID)
	// In a privileged pod with the host's cgroups, Docker makes its own beside the pod's.
	runNested(t, d, "dind", "/docker/"+idOf("inner"), 5)

	status := statusOfAll(t, 12)
	got := map[string]int{}
	for _, r := range append(status.Containers, status.Host...) {
		got[r.ID+r.Cgroup] += r.Zombies
	}
	if want := fmt.Sprint(map[string]int{"kind": 3, "with-host-pid": 4, "dind": 0, "/docker/" + idOf("inner"): 5}); fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestContainersWithoutCgroupsAreCountedOnce(t *testing.T) {
	rootless := podman(t, true)
	rootless.run(t, "first", 2)
	rootless.run(t, "second", 3, "--pid=container:first")
	rootless.run(t, "unconfined", 4, "--pid=host")
	if d := statusOfAll(t, 9); len(d.Containers) != 1 || len(d.Host) != 1 || d.Host[0].Zombies != 4 {
		t.Errorf("status: %+v", d)
	}
}

// nerdctl puts only its own labels into the spec.
func TestNerdctlsNamesAndLabels(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	own := map[string]string{"nerdctl/namespace": "default", "nerdctl/name": "billing"}
	c := d.Run(t, node.Spec{Shim: node.Stock, Args: forget(3), Annotations: own})
	for _, labels := range []map[string]string{own, eagerly} {
		node.Must(t, c.Record.Update(c.Context(t), client.UpdateContainerOpts(client.WithAdditionalContainerLabels(labels))))
	}
	if got := one(t, "status", "billing"); got.ID != c.ID || got.Engine != "nerdctl" {
		t.Errorf("status: %+v", got)
	}
	agentAt(t, start(t, command(t, agentArgs...))).await(t, collected("default/"+c.ID, "", "", 3))
}
