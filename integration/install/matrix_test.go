//go:build long

package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/node"
)

const (
	oldRunc = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
`
	baseSpecPath = "/etc/containerd/cri-base.json"
	callBase     = `{{ template "base" . }}` + "\n"
)

var versions = []string{"1.7", "2.2", "2.4"}

func tool(t *testing.T, version, name string, args ...string) string {
	out, err := exec.Command(filepath.Join(node.Tools(), "containerd", version, name), args...).Output()
	node.Must(t, err)
	return string(out)
}

func baseSpec(t *testing.T) string { return tool(t, "2.4", "ctr", "oci", "spec") }

func TestEveryKindOfPlainConfig(t *testing.T) {
	for _, version := range versions {
		// What most guides tell an operator to do.
		dumped := strings.NewReplacer("SystemdCgroup = false", "SystemdCgroup = true").Replace(tool(t, version, "containerd", "config", "default"))
		tuned := oldRunc + `base_runtime_spec = '` + baseSpecPath + `'
pod_annotations = ['a/*']
options = { Root = '/run/other-runc' }
`
		for name, c := range map[string]struct {
			files map[string]string
			pods  bool
		}{
			"no file":   {nil, false},
			"empty":     {map[string]string{plainConfig: "# Nothing yet."}, false},
			"dumped":    {map[string]string{plainConfig: dumped}, false},
			"version 2": {map[string]string{plainConfig: plainFile("2")}, true},
			"CRLF":      {map[string]string{plainConfig: strings.ReplaceAll(plainFile("2")+tuned, "\n", "\r\n"), baseSpecPath: baseSpec(t)}, true},
			"imported": {map[string]string{
				plainConfig:                     "version = 2\nimports = ['/etc/containerd/conf.d/*.toml']\n",
				"/etc/containerd/conf.d/a.toml": plainFile("2") + tuned,
				baseSpecPath:                    baseSpec(t),
			}, true},
			"only options": {map[string]string{plainConfig: plainFile("3") +
				"[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nSystemdCgroup = true"}, false},
		} {
			if name == "only options" && strings.HasPrefix(version, "1.") {
				continue // 1.x has no config version 3
			}
			t.Run(version+"/"+name, func(t *testing.T) {
				roundTrip(boot(t, release{Unit: "containerd", Containerd: version}, c.files), c.pods)
			})
		}
	}
}

// The 1.6 here is Debian 12's 1.6.20, which lists runtime_path and ignores it.
func TestAReleaseThatIgnoresRuntimePathIsRefused(t *testing.T) {
	m := bootPlain(t, "1.6", plainFile("2"))
	m.unchanged(func() {
		m.fails([]string{"install"}, "upgrade to 1.6.21")
		m.fails([]string{"doctor"}, "failed   containerd")
	})
}

func TestTheUsersOwnTemplate(t *testing.T) {
	const own = "[debug]\n  level = 'warn'\n"
	for _, r := range []release{oldRKE2, midK3s, newK3s} {
		cases := map[string]map[string]string{
			"none":     nil,
			"old":      {"config.toml.tmpl": callBase + own},
			"trimming": {"config.toml.tmpl": `{{- template "base" . -}}`},
			"frozen":   {"config.toml.tmpl": plainFile("2") + oldRunc},
		}
		if r != oldRKE2 {
			cases["new"] = map[string]string{"config-v3.toml.tmpl": callBase + own, "config.toml.tmpl": "hidden"}
			cases["frozen with imports"] = map[string]string{"config-v3.toml.tmpl": "imports = ['/etc/mine/*.toml']\n" + plainFile("3")}
		}
		for name, files := range cases {
			t.Run(r.Containerd+"/"+name, func(t *testing.T) { roundTrip(boot(t, r, files), true) })
		}
	}
}

func TestUpgradesWithTheUsersOwnTemplate(t *testing.T) {
	upgrades(boot(t, oldRKE2, map[string]string{"config.toml.tmpl": callBase + "[debug]\n"}), midK3s, newK3s)
}

func TestTemplateFollowsTheCgroupDriver(t *testing.T) {
	m := boot(t, release{Unit: "rke2-agent", Containerd: "1.7", DataDir: oldRKE2.DataDir}, nil)
	m.run("install", "--default")
	m.change(func() { m.SystemdCgroup = true })
	m.reboot()
	for _, name := range []string{"reap", "default"} {
		if !m.loaded().Runtimes[name].Options.SystemdCgroup {
			t.Errorf("the handler %s kept the old driver", name)
		}
	}
	m.unchanged(func() { m.run("install", "--default") })
}

func TestUnderRunningPodsEverywhere(t *testing.T) {
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { underRunningPods(bootPlain(t, version, plainFile("2"))) })
	}
	for _, r := range []release{oldRKE2, midK3s, newK3s} {
		t.Run(r.Unit, func(t *testing.T) { underRunningPods(boot(t, r, nil)) })
	}
}

// k3s does not fail when its containerd does: it waits, and so does systemctl.
func TestARestartThatHangsIsRolledBack(t *testing.T) {
	m := boot(t, oldRKE2, nil)
	stock := m.files()
	timeout := node.Scale(20 * time.Second)
	m.change(func() {
		m.onRestart = func(int) ([]string, error) {
			m.onRestart = nil
			time.Sleep(timeout + time.Second)
			return nil, nil
		}
	})
	m.fails([]string{"install", "--default", "--timeout", timeout.String()}, "did not finish in time", "was rolled back")
	m.wantHandlers(false, false)
	m.wantFiles(stock)
}

func TestRollbackKeepsAnEarlierInstall(t *testing.T) {
	m := boot(t, midK3s, nil)
	m.run("install", "--report-only")
	c := m.pod(node.PodSpec{Handler: "reap"})
	before := m.files()
	rejectOnce(m)
	m.fails([]string{"install", "--default"}, "was rolled back")
	m.wantHandlers(true, false)
	m.wantFiles(before)
	wantInit(t, c, false)

	node.Must(t, os.Remove(recordPath))
	m.fails([]string{"install", "--report-only", "--shim", "/etc/passwd"}, "does not run")
	m.wantHandlers(true, false)
}

func TestFlagsThatNameThings(t *testing.T) {
	const binDir = "/var/lib/shims/bin"
	m := bootPlain(t, "2.4", plainFile("3"))
	stock := m.files()
	m.run("install", "--bin-dir", binDir, "--unit", "containerd", "--config", plainConfig, "--address", "unix:///var/run/containerd/containerd.sock")
	c := m.pod(node.PodSpec{Handler: "reap"})
	wantInit(t, c, true)
	c.Pod.Remove(t)
	m.unchanged(func() {
		wantText(t, m.run("doctor"), binDir)
		wantText(t, m.run("install"), "Nothing to change")
		m.fails([]string{"install", "--bin-dir", "/opt/other"}, "uninstall it before")
		m.fails([]string{"install", "--address", "/run/node/other.sock"}, "uninstall it there first")
		m.fails([]string{"install", "-o", "yaml"}, "use text or json")
	})
	m.run("uninstall")
	m.wantFiles(stock)
	if _, err := os.Stat(filepath.Dir(binDir)); err == nil {
		t.Errorf("uninstall left %s", filepath.Dir(binDir))
	}
}

// Docker's containerd package comes like this.
func TestADisabledCRIIsNamed(t *testing.T) {
	m := bootPlain(t, "1.7", plainFile("2"))
	node.WriteFile(t, plainConfig, `disabled_plugins = ["cri"]`)
	m.change(func() { node.Must(t, m.restart(0)) })
	m.unchanged(func() { m.fails([]string{"install"}, "disabled_plugins") })
}
