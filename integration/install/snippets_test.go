//go:build long

package install

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	shimByHand = "/usr/local/bin/containerd-shim-reap-v2"
	linkByHand = "/usr/local/bin/containerd-shim-reap-default-v2"
)

func snippetPath(name string) string { return filepath.Join(node.Root(), "contrib/snippets", name) }

// Each snippet is used as its comment says. k0s, MicroK8s and kind are not run:
// their tables go into a config of the version that those distributions write.
func TestSnippets(t *testing.T) {
	node.WriteFile(t, shimByHand, read(t, node.ShimPath(t)))
	node.Must(t, os.Symlink(shimByHand, linkByHand))
	snippet := func(name string) string {
		// The node has no systemd.
		return strings.ReplaceAll(read(t, snippetPath(name)), "SystemdCgroup = true", "SystemdCgroup = false")
	}
	asDefault := func(name string) string { return strings.ReplaceAll(snippet(name), "\n## ", "\n") }
	plain := func(text string) map[string]string { return map[string]string{plainConfig: text} }
	containerd := func(version string) release { return release{Unit: "containerd", Containerd: version} }
	v2 := plainFile("2") + oldRunc
	_, kind, _ := strings.Cut(snippet("kind.yaml"), "- |\n")
	const dropIn = "config-v3.toml.d/reapshim.toml"
	withImports := map[string]string{dropIn: asDefault("k3s-rke2-drop-in.toml"), "config-v3.toml.tmpl": snippet("k3s-rke2-config-v3.toml.tmpl")}
	withTables := map[string]string{"config.toml.tmpl": asDefault("k3s-rke2-config.toml.tmpl")}

	for _, c := range []struct {
		name    string
		release release
		files   map[string]string
		handler string
	}{
		{"version 2 on 1.7", containerd("1.7"), plain(v2 + snippet("containerd-v2.toml")), "reap"},
		{"version 3 on 2.2", containerd("2.2"), plain(plainFile("3") + snippet("containerd-v3.toml")), "reap"},
		{"version 4 on 2.4", containerd("2.4"), plain(plainFile("4") + snippet("containerd-v3.toml")), "reap"},
		{"drop-in", newK3s, map[string]string{dropIn: snippet("k3s-rke2-drop-in.toml")}, "reap"},
		{"imports on 2.2", midK3s, withImports, noClass},
		{"imports on 2.4", newK3s, withImports, noClass},
		{"tables", oldRKE2, map[string]string{"config.toml.tmpl": snippet("k3s-rke2-config.toml.tmpl")}, "reap"},
		{"tables on 1.7", oldRKE2, withTables, noClass},
		{"tables on 2.4", newK3s, withTables, noClass},
		{"k0s before 1.36", containerd("1.7"), plain(v2 + strings.Replace(snippet("k0s-before-1.36.toml"), "\nversion = 2\n", "\n", 1)), "reap"},
		{"k0s", containerd("2.4"), map[string]string{
			plainConfig:                     "imports = ['/etc/containerd/conf.d/*.toml']\n" + plainFile("3"),
			"/etc/containerd/conf.d/a.toml": snippet("k0s.toml"),
		}, "reap"},
		{"MicroK8s", containerd("1.7"), plain(v2 + snippet("microk8s.toml")), "reap"},
		{"kind", containerd("2.2"), map[string]string{
			plainConfig:                     v2 + `base_runtime_spec = "` + baseSpecPath + "\"\n" + kind,
			"/etc/containerd/cri-base.json": baseSpec(t),
		}, "reap"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := boot(t, c.release, c.files)
			want := map[string]string{"reap": "injected", noClass: "not-asked"}[c.handler]
			if got := m.pod(node.PodSpec{Handler: c.handler}).Decision(t); got.Reason != want {
				t.Errorf("the decision is %+v, want %s", got, want)
			}
			wantText(t, m.run("doctor"), "not managed by reapctl")
			m.unchanged(func() {
				m.fails([]string{"install"}, "keep managing it by hand")
				m.run("uninstall")
			})
		})
	}
	node.Must(t, errors.Join(os.Remove(shimByHand), os.Remove(linkByHand)))

	_, err := settings.Parse([]byte(snippet("config.toml")))
	node.Must(t, err)
}

// From 1.36 on, k0s does not start with a drop-in that breaks either rule.
func TestK0sAcceptsItsSnippet(t *testing.T) {
	var config struct {
		Version int
		Plugins map[string]any
	}
	node.Must(t, toml.Unmarshal([]byte(read(t, snippetPath("k0s.toml"))), &config))
	if _, old := config.Plugins["io.containerd.grpc.v1.cri"]; old || config.Version != 3 {
		t.Errorf("it has version %d, and the tables of version 2: %v", config.Version, old)
	}
}
