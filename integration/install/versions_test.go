//go:build long

package install

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

func TestTheLinesToAddToVersion1Work(t *testing.T) {
	const config = `[plugins.cri]
  sandbox_image = "` + node.PauseImage + `"
  restrict_oom_score_adj = true
[plugins.cri.containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins.cri.containerd.runtimes.runc.options]
  Root = "/run/other-runc"
`
	m := bootPlain(t, "1.7", config)
	out, _ := m.try("install")
	_, lines, _ := strings.Cut(out, "restart it:\n")
	node.WriteFile(t, plainConfig, config+lines)
	node.WriteFile(t, installedShim, read(t, node.ShimPath(t)))
	m.reboot()
	if got := m.loaded().Runtimes["reap"].Options.Root; got != "/run/other-runc" {
		t.Fatalf("reap has the root %q, want runc's", got)
	}
	wantInit(t, m.pod(node.PodSpec{Handler: "reap"}), true)
	m.run("install")
	m.run("doctor")
}

func TestAskingForTheRuntimeTypeHelps(t *testing.T) {
	const options = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
Root = "/run/other-runc"
`
	m := bootPlain(t, "1.7", plainFile("2")+options)
	m.unchanged(func() { m.fails([]string{"install"}, `runtime_type = "io.containerd.runc.v2"`) })
	node.WriteFile(t, plainConfig, plainFile("2")+oldRunc+options)
	m.reboot()
	m.run("install")
}

func TestAnImportOfAnOlderVersion(t *testing.T) {
	const imports = "imports = ['/etc/containerd/conf.d/*.toml']\n"
	const newRunc = `[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
`
	const dropIn = "version = 2\n" + oldRunc + "options = { Root = '/run/other-runc' }\n"
	for _, version := range []string{"2.2", "2.4"} {
		for name, runc := range map[string]string{"runc in both": newRunc, "runc in the import": ""} {
			t.Run(version+"/"+name, func(t *testing.T) {
				files := map[string]string{plainConfig: imports + plainFile("3") + runc, "/etc/containerd/conf.d/a.toml": dropIn}
				roundTrip(boot(t, release{Unit: "containerd", Containerd: version}, files), false)
			})
		}
	}
}
