//go:build k8s

package dist_test

import (
	"debug/elf"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// krewInstall installs the plugin as on a platform, and returns krew's root.
func krewInstall(t *testing.T, system, arch string, flags ...string) string {
	t.Helper()
	root := t.TempDir()
	cmd := exec.Command(filepath.Join(node.Tools(), "bin/krew"), append([]string{"install", "--manifest", current(t).file("krew.yaml")}, flags...)...)
	cmd.Env = append(cmd.Environ(), "KREW_ROOT="+root, "KREW_OS="+system, "KREW_ARCH="+arch, "KREW_NO_UPGRADE_CHECK=1")
	kube.Output(t, cmd)
	return root
}

func TestKrewFetchesEachPlatformsPluginWithTheProgramsForTheNodes(t *testing.T) {
	listener, err := net.Listen("tcp", downloads)
	node.Must(t, err)
	defer listener.Close()
	files := http.FileServer(http.Dir(current(t).dir))
	go func() { _ = http.Serve(listener, files) }()

	for _, system := range []string{"linux", "darwin"} {
		for _, arch := range []string{"amd64", "arm64"} {
			plugin, err := filepath.EvalSymlinks(filepath.Join(krewInstall(t, system, arch), "bin/kubectl-reap"))
			node.Must(t, err)
			built := filepath.Join(current(t).dir, "build", strings.TrimPrefix(system+"-"+arch, "linux-"), "reapctl")
			kube.Output(t, exec.Command("cmp", plugin, built))
			for name, machine := range map[string]elf.Machine{"reapctl-linux-amd64": elf.EM_X86_64, "reapctl-linux-arm64": elf.EM_AARCH64} {
				program, err := elf.Open(filepath.Join(filepath.Dir(plugin), name))
				node.Must(t, err)
				if program.Machine != machine {
					t.Errorf("on %s/%s, %s is for %v", system, arch, name, program.Machine)
				}
				node.Must(t, program.Close())
			}
		}
	}
}

// These are the commands of docs/cluster.md.
func TestThePluginFromKrewWorksOnAStockNode(t *testing.T) {
	root := krewInstall(t, "linux", runtime.GOARCH, "--archive", current(t).file("kubectl-linux-"+runtime.GOARCH+".tar.gz"))
	c := kube.Shared(t)
	m := c.AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	kubectl := func(path string, args ...string) string {
		cmd := c.Command(t, "kubectl", args...)
		cmd.Env = append(cmd.Env, "PATH="+path)
		return kube.Output(t, cmd)
	}
	bin := filepath.Join(root, "bin")
	if out := kubectl(bin, "reap", "status", "-A", "--debug-pod"); !strings.Contains(out, "1 of 1 node answered") {
		t.Errorf("status says:\n%s", out)
	}

	// The archive's script completes, and so does the link that krew's caveat names.
	completes := func(path string) {
		t.Helper()
		if out := kubectl(path, "__complete", "reap", "status", "--node", ""); !strings.HasPrefix(out, m.Name+"\n") {
			t.Errorf("from %s, --node is completed with %q", path, out)
		}
	}
	completes(filepath.Join(root, "store/reap", version))
	node.Must(t, os.Symlink("kubectl-reap", filepath.Join(bin, "kubectl_complete-reap")))
	completes(bin)
}
