package reapctl

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

var idle = []string{"/fixture", "idle"}

func TestStatusCoversBothShimsUnderEveryContainerd(t *testing.T) {
	for _, version := range node.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			d := node.StartDaemon(t, node.Config{Version: version})
			contains(t, expect(t, 0, d, "status", "-o", "json"), `"containers": []`)

			stock := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: "old"})
			stock.Run(t, node.PodContainerSpec{Name: "app", Args: forget("7")})
			ours := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "new", Annotations: map[string]string{"reapshim/grace": "1h"}})
			app := ours.Run(t, node.PodContainerSpec{Name: "app", Args: forget("5")})
			app.Exec(t, "timeout", "1", "true")

			c := await(t, d, "shop/old", holds(7))
			if c.Shim != "runc" || c.Init.Injected || c.Parents[0].Name != "fixture" || c.Parents[0].PID != 1 {
				t.Errorf("under the stock shim: %+v", c)
			}
			c = await(t, d, "shop/new", func(c container) bool { return c.Zombies == 5 && c.Totals.Init == 1 })
			if c.ID != app.ID || c.Shim != "reap" || c.ShimVersion == "" || !c.Init.Injected || c.Settings.Grace != 3600 || c.Parents[0].Reason == "" {
				t.Errorf("under our shim: %+v", c)
			}
			contains(t, expect(t, 0, d, "status", patient),
				"POD CONTAINER ID SHIM INIT ZOMBIES PARENT REAPED COLLECTED PIDS VERDICT shop/old app", // the largest pile is first
				"runc - 7 fixture[1] - -", "shop/new app "+app.ID[:13]+" reap yes 5 fixture[")
			contains(t, expect(t, 0, d, "status", "--all", patient), "shop/new (sandbox) "+ours.ID[:13]+" reap no:sandbox 0")
		})
	}
}

func TestArgumentsAndExitCodes(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	d.Run(t, node.Spec{ID: "web-1", Args: forget("12"), Pids: 100})
	d.Run(t, node.Spec{ID: "web-2", Args: idle, Namespace: "other", Annotations: map[string]string{"reapshim/init": "never"}})
	d.Run(t, node.Spec{ID: "done", Shim: node.Stock, Args: []string{"true"}}).Wait(t)
	d.Run(t, node.Spec{ID: "ended", Args: []string{"true"}}).Wait(t)
	pod := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "cart"})
	pod.Run(t, node.PodContainerSpec{Name: "app", Args: idle})
	if c := await(t, d, "web-1", holds(12)); c.Pids.Limit != 100 || c.Pids.Used < 14 {
		t.Errorf("pids: %+v", c.Pids)
	}

	for _, test := range []struct {
		args string
		code int
		want string
	}{
		{"status web-2", 0, "web-2 reap no:never 0"},
		{"status done", 0, "done runc - stopped"},
		{"status ended", 0, "ended reap yes stopped"},
		{"status cart", 0, "shop/cart app"},
		{"status shop/cart/app", 0, "shop/cart app"},
		{"status " + pod.ID[:6], 0, "shop/cart app"},
		{"-n other status web", 0, "web-2"},
		{"status --fail-at 13", 0, "reapctl explain web-1"},
		{"status --fail-at 12", 3, "web-1 holds 12 zombies"},
		{"status web", 5, "ambiguous: default:web-1, other:web-2"},
		{"explain nothing", 5, `no such container or pod: "nothing"`},
		{"explain -n shop cart", 5, "a pod is named as NAMESPACE/POD"},
		{"explain done", 0, "State: stopped"},
		{"collect done", 0, "no zombies"},
		{"collect ended", 0, "no zombies"},
		{"explain", 2, "name one container or pod"},
		{"status -o yaml", 2, "want text or json"},
		{"status --timeout 0s", 2, "above zero"},
		{"stats", 2, "Did you mean this? status"},
		{"status -a /run/nothing.sock", 1, "no containerd at /run/nothing.sock"},
		{"events -a /run/nothing.sock", 1, "no containerd at /run/nothing.sock"},
	} {
		contains(t, expect(t, test.code, d, append(strings.Fields(test.args), patient)...), test.want)
	}

	contains(t, expect(t, 0, nil, "--version"), "reapctl version ")
	contains(t, expect(t, 0, nil, "completion", "bash"), "__start_reapctl")
	contains(t, expect(t, 0, nil, "__complete", "explain", "-a", d.Address, "sh"), "shop/cart shop/cart/app :4")

	byEnvironment := command(t, nil, "status", "-o", "json", patient)
	byEnvironment.Env = append(os.Environ(), "CONTAINERD_ADDRESS=unix://"+d.Address, "CONTAINERD_NAMESPACE=other")
	if got := decode(t, finish(t, byEnvironment)); len(got) != 1 || got[0].ID != "web-2" {
		t.Errorf("with ctr's variables: %+v", got)
	}

	// The user gets a copy of the program where it may run it.
	asUser := command(t, d, "status")
	asUser.Path, asUser.Dir = "/run/reapctl", "/"
	node.WriteFile(t, asUser.Path, node.ReadFile(t, node.Build(t, "./cmd/reapctl")))
	asUser.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
	if result := finish(t, asUser); result.Code != 1 || !strings.Contains(result.Stderr, "as root") {
		t.Errorf("without root: %+v", result)
	}
}

func TestHungOrDeadShimCostsOneRow(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	containers := map[string]*node.Container{}
	for id, shim := range map[string]node.Shim{"well": node.Ours, "hung": node.Ours, "dead": node.Ours, "stock": node.Stock} {
		containers[id] = d.Run(t, node.Spec{ID: id, Shim: shim, Args: forget("3")})
		await(t, d, id, holds(3))
		containers[id].Stdout.Await(t, "ready") // a later write would end it, once its shim is dead
	}

	// A running containerd would clear a dead shim's container away at once.
	d.Stop(t)
	node.Must(t, syscall.Kill(containers["dead"].ShimPID(t), syscall.SIGKILL))
	thawOurs, thawStock := freeze(t, containers["hung"].ShimPID(t)), freeze(t, containers["stock"].ShimPID(t))
	defer func() {
		thawOurs()
		thawStock()
		d.Start(t)
	}()

	want := []string{"dead: the shim is not running", "hung: the shim did not answer within 1s", "stock: ", "well: "}
	node.Eventually(t, "a row for each container", func() bool {
		result := run(t, d, "status", "-o", "json", "--timeout=1s")
		var got []string
		for _, c := range decode(t, result) {
			// The census and the init's decision do not depend on the shim.
			if c.Zombies == 3 && c.Init.Injected == (c.ID != "stock") {
				got = append(got, c.ID+": "+c.Error)
			}
		}
		return result.Code == 4 && slices.Equal(got, want)
	})
	contains(t, expect(t, 4, d, "status", "hung", "--timeout=500ms"), "hung reap(!) yes", "(!) hung: the shim did not answer")
	contains(t, expect(t, 4, d, "explain", "dead", patient), "Error: the shim is not running", "3 x wc <defunct>")
	contains(t, expect(t, 1, d, "collect", "--dry-run", "hung", "--timeout=100ms"), "did not answer")

	events := start(t, command(t, d, "events", "hung", "--timeout=100ms"))
	events.stderr.Await(t, "Cannot follow hung: the shim did not answer")
}

func TestBrokenNodeConfigIsShown(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	node.SetConfig(t, `collect = "sometimes"`)
	c := d.Run(t, node.Spec{Args: forget("3")})

	if got := await(t, d, c.ID, holds(3)); got.Init.Reason != "bad-node-config" || !strings.Contains(got.ConfigError, "sometimes") {
		t.Errorf("status: %+v", got)
	}
	contains(t, expect(t, 0, d, "status", patient), "no:bad-node-config", filepath.Base(node.ConfigPath))
	contains(t, expect(t, 1, d, "collect", c.ID, patient), "config is broken", "sometimes")
	startAgent(t, d).await(t, `reapshim_container_config_error{container="default/`+c.ID+`",namespace="",pod=""} 1`)
}
