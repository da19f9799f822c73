//go:build k8s

package dist_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// manager holds the commands of a package manager. A machine starts with an
// empty /var/lib, and so with no package database.
type manager struct{ extension, prepare, install, remove string }

var managers = []manager{
	{".deb", "mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates && touch /var/lib/dpkg/status", "dpkg --refuse-downgrade --install", "dpkg --remove reapshim"},
	{".rpm", "rpm --initdb", "rpm --upgrade", "rpm --erase reapshim"},
}

func shell(m *kube.Machine, script string) *exec.Cmd { return m.Command("sh", "-ec", script) }

func (p manager) add(t *testing.T, m *kube.Machine, r release) {
	t.Helper()
	kube.Output(t, shell(m, p.prepare+"; "+p.install+" "+r.native(p.extension)))
	if out := m.Run(t, "/usr/bin/reapctl", "--version"); !strings.HasSuffix(out, " "+r.version+"\n") {
		t.Fatalf("installed %s, and reapctl says %q", r.version, out)
	}
}

// mainJob sets the machine up with the reapctl on its PATH, and runs the twins.
func mainJob(t *testing.T, m *kube.Machine, namespace string) (ours kube.Pod) {
	t.Helper()
	c := kube.Shared(t)
	m.Run(t, "reapctl", "install")
	m.Run(t, "reapctl", "doctor")
	m.AddRuntimeClass(t)
	c.AddNamespace(t, namespace)
	_, ours = c.ProbeTwins(t, namespace)
	return ours
}

func TestPackageRunsTheMainJobAndComesOffSafely(t *testing.T) {
	for _, p := range managers {
		t.Run(p.extension, func(t *testing.T) {
			first := current(t)
			second := next(t)
			c := kube.Shared(t)
			m := c.AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
			namespace := p.extension[1:]
			p.add(t, m, first)
			ours := mainJob(t, m, namespace)
			c.Kubectl(t, "delete", "pod", "--namespace", namespace, "probe-stock", "--wait=false")
			run := m.Run(t, "systemctl", "show", "--property=InvocationID", "containerd")

			p.add(t, m, second)
			m.Run(t, "reapctl", "install")
			if out := m.Run(t, "/opt/reapshim/bin/"+shim, "-v"); !strings.Contains(out, second.version) {
				t.Errorf("after the upgrade the node's shim says:\n%s", out)
			}
			kube.Output(t, shell(m, p.remove+"; test ! -e /usr/bin/"+shim))

			kube.StaysClean(t, ours.Container("app"))
			c.AddNamespace(t, namespace+"-later")
			c.ProbeTwins(t, namespace+"-later")
			if m.Run(t, "systemctl", "show", "--property=InvocationID", "containerd") != run {
				t.Error("containerd was restarted")
			}
		})
	}
}

func TestAPackagedShimThatIsInUseStays(t *testing.T) {
	for _, p := range managers {
		t.Run(p.extension, func(t *testing.T) {
			m := kube.Boot(t, kube.MachineSpec{})
			refused := func(want string) {
				t.Helper()
				out, err := shell(m, p.remove).CombinedOutput()
				if _, statErr := os.Stat(m.Path("/usr/bin/" + shim)); err == nil || statErr != nil || !strings.Contains(string(out), want) {
					t.Fatalf("removal: %v, the shim: %v, want %q in:\n%s", err, statErr, want, out)
				}
			}
			const ctr = "ctr --namespace k8s.io "
			p.add(t, m, current(t))
			kube.Output(t, shell(m, ctr+"run --detach --null-io --runtime io.containerd.reap.v2 "+kube.Busybox+" c sleep 3600"))
			refused("runs it")
			p.add(t, m, next(t))
			refused("runs it")
			kube.Output(t, shell(m, ctr+"task exec --exec-id e c true; "+ctr+"task delete --force c"))

			handler := m.Path("/etc/containerd/conf.d/by hand.toml")
			node.WriteFile(t, handler, "runtime_path = '/usr/bin/"+shim+"'\r\n")
			refused("by hand.toml names it")
			node.WriteFile(t, handler, "# runtime_path = '/usr/bin/"+shim+"'\r\n")
			kube.Await(t, "the removal, once the shim has exited", func() error { return shell(m, p.remove).Run() })
		})
	}
}

// This builds what is committed, so it also finds a file that was never added.
func TestBuildFromAGitURLRunsTheMainJob(t *testing.T) {
	clone := filepath.Join(t.TempDir(), "reapshim")
	kube.Output(t, exec.Command("git", "clone", "--quiet", "file://"+node.Root(), clone))
	kube.Output(t, makeIn(clone))
	m := kube.Shared(t).AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	m.Run(t, "make", "-C", clone, "install")
	node.Must(t, os.RemoveAll(clone))
	mainJob(t, m, "clone")
}

// These are the commands of docs/reference/packaging.md, with a registry on the machine's loopback.
func TestChartAndImageInstallFromARegistry(t *testing.T) {
	const registry = "127.0.0.1:5000"
	r := current(t)
	c := kube.Shared(t)
	m := c.AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	program, err := exec.LookPath(filepath.Join(node.Tools(), "registry/usr/bin/docker-registry"))
	node.Must(t, err)
	node.WriteFile(t, m.Path("/etc/registry.yaml"),
		"version: 0.1\nstorage: {filesystem: {rootdirectory: /var/lib/registry}}\nhttp: {addr: '"+registry+"'}\n")
	m.Run(t, "systemd-run", program, "serve", "/etc/registry.yaml")
	kube.Await(t, "the registry", func() error { return m.Command("busybox", "wget", "-qO-", "http://"+registry+"/v2/").Run() })

	kube.Output(t, shell(m, fmt.Sprintf(`
		skopeo --insecure-policy --tmpdir /run copy --all --dest-tls-verify=false oci-archive:%[1]s docker://%[2]s/reapshim:%[3]s
		ctr images import --all-platforms --no-unpack %[1]s
		ctr images push --plain-http %[2]s/by-ctr:%[3]s localhost/reapshim:%[3]s`, r.file("image.tar"), registry, version)))
	for _, name := range []string{"reapshim", "by-ctr"} {
		index := m.Run(t, "skopeo", "inspect", "--raw", "--tls-verify=false", "docker://"+registry+"/"+name+":"+version)
		if !strings.Contains(index, `"amd64"`) || !strings.Contains(index, `"arm64"`) {
			t.Errorf("%s lacks an architecture: %s", name, index)
		}
	}

	helm := kube.Program(t, "helm")
	m.Run(t, helm, "push", "--plain-http", r.file("chart.tgz"), "oci://"+registry+"/charts")
	m.Run(t, helm, "--kubeconfig", c.Kubeconfig, "install", "--plain-http", "reapshim", "oci://"+registry+"/charts/reapshim",
		"--namespace", "kube-system", "--set", "mode=install,image.repository="+registry+"/reapshim")
	t.Cleanup(func() { kube.Output(t, c.Command(t, "helm", "uninstall", "reapshim", "--namespace", "kube-system")) })
	c.AddNamespace(t, "registry")
	c.ProbeTwins(t, "registry")
}
