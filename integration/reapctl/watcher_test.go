package reapctl

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// withOwnConfig gives a command a node config that no other process sees, as the
// chart's agent has.
func withOwnConfig(t *testing.T, cmd *exec.Cmd, config string) *exec.Cmd {
	t.Helper()
	dir := t.TempDir()
	node.WriteFile(t, dir+"/config.toml", config)
	script := `mkdir -p "$2" && mount --bind "$1" "$2" && shift 2 && exec "$@"`
	return exec.Command("unshare", append([]string{"--mount", "--propagation=slave", "sh", "-c", script, "sh", dir, filepath.Dir(node.ConfigPath)}, cmd.Args...)...)
}

func TestReapctlAsksTheAgent(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	agentCommand := command(t, d, "agent", "--collect", "--listen=127.0.0.1:0", "--interval=1h", patient)
	serve(t, start(t, withOwnConfig(t, agentCommand, "grace = '2m'\n[[rule]]\nnamespace = 'bank'\nreport-only = true")))
	events := follow(t, d, "-o", "json")

	protected := stockPod(t, d, "bank/ledger/app", 5, nil)
	contains(t, expect(t, 3, d, "collect", "bank/ledger", patient), "report-only")
	contains(t, expect(t, 3, d, "collect", "--pid", fmt.Sprint(protected.PID(t)), patient), "report-only")
	hasZombies(t, protected, 5)

	d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: "web"}).Run(t, node.PodContainerSpec{Name: "app", Args: []string{"env", "DROP=1", "/fixture", "forget", "4", "wc"}})
	await(t, d, "shop/web/app", func(c container) bool { return c.Totals.Collected == 4 })
	contains(t, expect(t, 0, d, "explain", "shop/web", patient), "has collected 4 zombies", "grace=2m0s (the node config)")
	node.Eventually(t, "the events", func() bool {
		parsed, total := parseEvents(t, events.stdout.String())
		return total == 4 && parsed[0].Container.Pod.Name == "web" && parsed[0].Exit.By == "collector"
	})

	held := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: "cart", Annotations: map[string]string{"reapshim/collect": "off"}}).
		Run(t, node.PodContainerSpec{Name: "app", Args: forget("3")})
	awaitZombies(t, held, 3)
	contains(t, expect(t, 0, d, "collect", "shop/cart", patient), "collected 3 of 3")
	if total := one(t, d, "status", "shop/cart/app").Totals.Collected; total != 3 {
		t.Errorf("the agent counts %d of the 3 that it was asked to collect", total)
	}
}

func TestOnlyRootReachesTheAgent(t *testing.T) {
	t.Parallel()
	startAgent(t, node.StartDaemon(t, node.Config{}), "--collect")
	sockets, _ := filepath.Glob("/run/reapshim/agent-*.sock")
	info, err := os.Stat("/run/reapshim")
	node.Must(t, err)
	if len(sockets) == 0 || info.Mode().Perm() != 0o700 || info.Sys().(*syscall.Stat_t).Uid != 0 {
		t.Errorf("the sockets %q are in a directory of mode %v", sockets, info.Mode())
	}
}

func TestAFailedListingStopsNoWatcherAndHoldsUpNoBrake(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{Shim: node.Stock, Args: []string{"sleep", "infinity"}})
	a := serve(t, start(t, withOwnConfig(t, command(t, d, "agent", "--collect", "--listen=127.0.0.1:0", "--interval=300ms", patient), "")))
	a.await(t, fmt.Sprintf(`reapshim_reaped_total{by="collector",container="default/%s",namespace="",pod=""} 0`, c.ID))

	// The agent has a mount namespace of its own, in which a part of /proc can be hidden.
	out, err := exec.Command("nsenter", "--mount", "--target", fmt.Sprint(a.Process.Pid), "mount", "-t", "tmpfs", "none", "/proc/1").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	a.stderr.Await(t, "cannot list the node's containers")
	c.Exec(t, "timeout", "1", "true")
	a.stderr.Await(t, "collected zombies")

	config := procfs.Path(a.Process.Pid, "root") + node.ConfigPath
	node.WriteFile(t, config, "collect = 'sometimes'")
	a.stderr.Await(t, "collecting nothing")
}

func TestCollectFromANamespaceWithOnlySandboxes(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	for _, name := range []string{"one", "two"} {
		d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: name})
	}
	contains(t, expect(t, 0, d, "collect", "shop/", patient), "No container holds zombies")
}
