package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

// roundTrip takes a stock node through install, --default and uninstall, and
// reads each result back through CRI and, if asked, by running pods.
func roundTrip(m *machine, pods bool) {
	t := m.t
	stock := m.files()
	before := m.loaded()
	check := func(reap, byDefault bool) {
		t.Helper()
		m.wantHandlers(reap, byDefault)
		h := m.loaded()
		for name := range before.Runtimes {
			if _, ok := h.Runtimes[name]; !ok {
				t.Errorf("the handler %s is gone", name)
			}
		}
		if got, want := h.Runtimes["reap"], before.Runtimes["runc"]; reap && (got.Options != want.Options || got.BaseRuntimeSpec != want.BaseRuntimeSpec) {
			t.Errorf("reap is %+v, want a clone of %+v", got, want)
		}
		if !pods {
			return
		}
		spec := node.PodSpec{Handler: noClass}
		if reap && !byDefault {
			spec.Handler = "reap"
		}
		c := m.pod(spec)
		wantInit(t, c, reap && !byDefault)
		c.Pod.Remove(t)
		if byDefault {
			spec.Annotations = map[string]string{"reapshim/init": "auto"}
			c := m.pod(spec)
			wantInit(t, c, true)
			c.Pod.Remove(t)
		}
	}

	m.run("install")
	check(true, false)
	m.run("install", "--default")
	check(true, true)
	m.unchanged(func() { wantText(t, m.run("install", "--default"), "Nothing to change") })
	wantText(t, m.run("uninstall"), "is uninstalled")
	check(false, false)
	m.wantFiles(stock)
}

func TestPlainContainerd(t *testing.T) {
	for _, c := range [][2]string{{"1.7", "2"}, {"2.2", "3"}, {"2.4", "4"}} {
		t.Run(c[0], func(t *testing.T) { roundTrip(bootPlain(t, c[0], plainFile(c[1])), true) })
	}
}

func TestDryRunShowsADiffAndChangesNothing(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.unchanged(func() {
		wantText(t, m.run("install", "--default", "--report-only", "--dry-run"),
			"+++ "+plainConfig, `+  runtime_path = "`+installedShim, "+report-only = true", "Would restart containerd.service")
		wantText(t, m.run("install", "--dry-run", "-o", "json"), `"changed": true`, `"restart": true`)
		wantText(t, m.run("uninstall"), "Nothing to change")
	})
	m.run("install")
	m.unchanged(func() {
		wantText(t, m.run("install", "--dry-run", "-o", "json"), `"changed": false`, `"restart": false`)
		wantText(t, m.run("uninstall", "--dry-run"), `-  runtime_path = "`+installedShim, "Would remove "+installedShim)
	})
}

func TestReportOnlyChangesNoContainerAndNamesTheLeak(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install", "--default", "--report-only")
	c := m.pod(node.PodSpec{Handler: noClass, Name: "leaky", Annotations: map[string]string{"reapshim/init": "always", "reapshim/grace": "soon"}})
	wantInit(t, c, false)
	c.Exec(t, "sh", "-c", "sleep 0.1 >/dev/null 2>&1 &")
	node.Eventually(t, "the orphan to die", func() bool { return len(c.Zombies(t)) == 1 })
	out, _ := m.try("explain", "default/leaky")
	wantText(t, out, "sleep", "report-only")

	restarts := m.restartCount()
	m.run("install", "--default")
	wantInit(t, m.pod(node.PodSpec{Handler: "reap"}), true)
	if m.restartCount() != restarts {
		t.Error("leaving report-only restarted containerd")
	}
}

// underRunningPods installs, upgrades and uninstalls around pods that must not
// notice.
func underRunningPods(m *machine) {
	t := m.t
	stock := m.files()
	old := m.pod(node.PodSpec{Handler: noClass, Namespace: "kube-system", Name: "kube-proxy",
		Annotations: map[string]string{"kubernetes.io/config.source": "file"}})
	wantText(t, m.run("install", "--default"), "kube-system/kube-proxy (static", "crictl")
	named := m.pod(node.PodSpec{Handler: "reap", Name: "named"})
	unnamed := m.pod(node.PodSpec{Handler: noClass})
	pids := []int{old.PID(t), named.PID(t), unnamed.PID(t)}
	undisturbed := func() {
		t.Helper()
		for i, c := range []*node.PodContainer{old, named, unnamed} {
			wantInit(t, c, c == named)
			_, err := m.daemon.CRI.ContainerStats(node.Context(t, node.CRINamespace), &cri.ContainerStatsRequest{ContainerId: c.ID})
			if err != nil || c.PID(t) != pids[i] {
				t.Errorf("container %d: pid %d, want %d; stats: %v", i, c.PID(t), pids[i], err)
			}
		}
		// What the kubelet does when a container has exited.
		again := named.Pod.Run(t, node.PodContainerSpec{Args: node.Sh("exit 7")})
		if code := again.Wait(t).GetExitCode(); code != 7 {
			t.Errorf("a new container in an old pod exited with %d, want 7", code)
		}
	}

	newer := filepath.Join(t.TempDir(), "shim")
	node.WriteFile(t, newer, read(t, node.ShimPath(t))+"a newer release")
	restarts := m.restartCount()
	m.run("install", "--default", "--shim", newer)
	if read(t, m.shim()) != read(t, newer) || m.restartCount() != restarts {
		t.Error("the upgrade must replace the binary, and restart nothing")
	}
	undisturbed()

	wantText(t, m.run("uninstall"), "the handler reap, now with the stock shim, for default/named", m.shim())
	m.wantHandlers(false, false)
	undisturbed()
	_, err := m.daemon.CRI.StopPodSandbox(node.Context(t, node.CRINamespace), &cri.StopPodSandboxRequest{PodSandboxId: named.Pod.ID})
	node.Must(t, err)
	node.Eventually(t, "the sandbox to show as stopped", func() bool {
		return strings.Contains(m.run("uninstall", "--dry-run"), "default/named (stopped")
	})
	m.unchanged(func() { m.run("uninstall") })

	named.Pod.Remove(t)
	m.run("uninstall")
	if _, ok := m.loaded().Runtimes["reap"]; ok {
		t.Error("the handler stays although no pod names it")
	}
	m.reboot()
	wantInit(t, unnamed, false)
	unnamed.Pod.Remove(t)
	wantText(t, m.run("uninstall"), "is uninstalled")
	wantInit(t, old, false)
	m.wantFiles(stock)
}

func TestUpgradeAndUninstallUnderRunningPods(t *testing.T) {
	underRunningPods(bootPlain(t, "2.4", plainFile("3")))
}

func TestLaterEditsOutliveUninstall(t *testing.T) {
	const runtimes = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.`
	m := bootPlain(t, "1.7", plainFile("2"))
	m.run("install", "--default")
	edited := strings.Replace(read(t, plainConfig), `["reapshim/*"] #`, `["reapshim/*", "team/*"] #`, 1) +
		"\n# For the GPUs.\n" + runtimes + "gpu]\n  runtime_type = \"io.containerd.runc.v2\"\n"
	node.WriteFile(t, plainConfig, edited)

	wantText(t, m.run("uninstall"), "was edited after containerd started")
	h := m.loaded()
	if _, ok := h.Runtimes["gpu"]; !ok || !slices.Equal(h.Runtimes["runc"].PodAnnotations, []string{"team/*"}) {
		t.Errorf("the edits are lost: containerd has %+v", h)
	}
	if got := read(t, plainConfig); strings.Contains(got, "reapshim") || !strings.Contains(got, "# For the GPUs.") {
		t.Errorf("the config is now:\n%s", got)
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	inline := plainFile("3") + "  containerd = { runtimes = { runc = { runtime_type = 'io.containerd.runc.v2' } } }\n"
	m := bootPlain(t, "2.4", inline)
	refused := func(config string, args []string, want ...string) {
		t.Helper()
		node.WriteFile(t, plainConfig, config)
		m.unchanged(func() { m.fails(append([]string{"install"}, args...), want...) })
	}
	good := plainFile("3")
	refused(inline, nil, "inline table", ".runtimes.reap]", `runtime_path = "`+installedShim)
	refused(good+"oops\n", nil, plainConfig, "line 8")
	refused("imports = ['gone.toml']\n"+good, nil, "/etc/containerd/gone.toml", "would not start again")
	refused(good+"[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nSystemdCgroup = true\n", nil,
		"systemdcgroup", "restart containerd")
	refused(good, []string{"--shim", "/nowhere"}, "/nowhere does not exist")
	refused(good, []string{"--unit", "nothing"}, "no usable unit")
	truncated := filepath.Join(t.TempDir(), "shim")
	node.WriteFile(t, truncated, read(t, node.ShimPath(t))[:4096])
	refused(good, []string{"--shim", truncated}, "does not run")

	node.Must(t, syscall.Mount(plainConfig, plainConfig, "", syscall.MS_BIND, "")) // cannot be replaced
	m.unchanged(func() { m.fails([]string{"install", "--report-only"}, "make this change there", "+  runtime_path") })
	node.Must(t, syscall.Unmount(plainConfig, 0))

	lock, err := os.Open("/run/reapshim-install.lock")
	node.Must(t, err)
	node.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	refused(good, nil, "another reapctl")
	lock.Close()

	m.change(func() { m.KillMode = "control-group" })
	refused(good, nil, "would kill every pod")
	node.WriteFile(t, recordPath, `{"version": 3, "goal": "new"}`)
	refused(good, nil, "has format 3")
}

func TestNoRestartLeavesTheCheckToTheNextRun(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	wantText(t, m.run("install", "--no-restart"), "run this again")
	m.wantHandlers(false, false)
	m.fails([]string{"doctor"}, "has not finished")
	m.reboot()
	m.run("install", "--no-restart")
	m.wantHandlers(true, false)
	m.run("doctor")
	if n := m.restartCount(); n != 0 {
		t.Errorf("%d restarts, want none", n)
	}
}

func TestAShimThatLostItsModeIsRepaired(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install")
	node.Must(t, os.Chmod(installedShim, 0o644))
	m.run("install", "--default", "--init")
	wantInit(t, m.pod(node.PodSpec{Handler: noClass}), true)
}

func TestDoctor(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	doctor := []string{"doctor"}
	m.fails(doctor, "failed   binary", "failed   handler", "Run `reapctl install`")
	m.run("install", "--default")
	m.unchanged(func() {
		wantText(t, m.run("doctor"), "ok       handler", "ok       config", "ok       kernel", "ok       cgroups", "ok       forks")
	})

	node.WriteFile(t, node.ConfigPath, "grace = 5\n")
	node.WriteFile(t, plainConfig, plainFile("3")) // as config management would
	node.Must(t, os.Remove(installedShim))
	m.fails(doctor, "failed   binary", "no longer matches", "Run `reapctl install --default`", `key "grace"`)

	node.Must(t, os.Remove(node.ConfigPath))
	m.run("install", "--default")
	m.run("doctor")
	m.change(func() { m.stop(syscall.SIGTERM) })
	m.fails([]string{"doctor", "-o", "json"}, `"check": "containerd"`, "does not answer")
}
