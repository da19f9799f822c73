package install

import (
	"cmp"
	"context"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

const (
	installedShim = "/opt/reapshim/bin/containerd-shim-reap-v2"
	recordPath    = "/var/lib/reapshim/install.json"
	// noClass is the handler of a pod that has no RuntimeClass.
	noClass = "no-class"
)

// A machine is a stock node for one test.
type machine struct {
	*service
	t      *testing.T
	daemon *node.Daemon // for its clients only: the service runs containerd
	env    []string     // added to reapctl's
	tags   []string     // reapctl's build tags
}

// boot writes files, whose paths are relative to the templates on k3s and rke2,
// and starts the release.
func boot(t *testing.T, r release, files map[string]string) *machine {
	r.KillMode = cmp.Or(r.KillMode, "process")
	m := &machine{service: &service{release: r}, t: t}
	wipe := func() {
		for _, dir := range []string{"/etc/containerd", "/etc/reapshim", "/opt/reapshim", "/var/lib/reapshim", "/var/lib/containerd", r.DataDir, r.state(), daemonLog} {
			_ = os.RemoveAll(dir)
		}
	}
	wipe()
	t.Cleanup(wipe)
	// The harness makes clients only for a daemon that it has started itself.
	m.daemon = node.StartDaemon(t, node.Config{Dir: r.state(), Version: "1.7"})
	m.daemon.Kill(t)
	m.daemon.CRI = classless{m.daemon.CRI}
	node.Must(t, os.MkdirAll("/etc/containerd", 0o755))
	for path, text := range files {
		if !filepath.IsAbs(path) {
			path = filepath.Join(r.Dir(), path)
		}
		node.WriteFile(t, path, text)
	}
	serveSystemctl(t, m.answer)
	t.Cleanup(func() {
		m.change(func() { m.stop(syscall.SIGKILL) })
		if log, _ := os.ReadFile(daemonLog); t.Failed() {
			t.Logf("containerd logged:\n%s", log[max(0, len(log)-3000):])
		}
	})
	m.reboot()
	return m
}

// classless can ask for the empty handler, which PodSpec cannot say.
type classless struct{ cri.RuntimeServiceClient }

func (c classless) RunPodSandbox(ctx context.Context, r *cri.RunPodSandboxRequest, opts ...grpc.CallOption) (*cri.RunPodSandboxResponse, error) {
	if r.GetRuntimeHandler() == noClass {
		r.RuntimeHandler = ""
	}
	return c.RuntimeServiceClient.RunPodSandbox(ctx, r, opts...)
}

// change alters the service while no systemctl is being answered.
func (m *machine) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *machine) restartCount() (n int) {
	m.change(func() { n = m.restarts })
	return n
}

// reboot starts containerd from the files as they are, and waits for CRI.
func (m *machine) reboot() {
	m.t.Helper()
	m.change(func() {
		m.stop(syscall.SIGTERM)
		node.Must(m.t, m.start())
	})
	m.loaded()
}

// handlers is what CRI says that containerd has loaded.
type handlers struct {
	DefaultRuntimeName string
	Runtimes           map[string]struct {
		RuntimePath     string
		PodAnnotations  []string
		BaseRuntimeSpec string
		Options         struct {
			SystemdCgroup bool
			Root          string
		}
	}
}

func (m *machine) loaded() handlers {
	m.t.Helper()
	var config struct{ Containerd handlers }
	node.Eventually(m.t, "CRI to answer", func() bool {
		ctx := node.Context(m.t, node.CRINamespace)
		if _, err := m.daemon.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{}); err != nil {
			return false
		}
		status, err := m.daemon.CRI.Status(ctx, &cri.StatusRequest{Verbose: true})
		return err == nil && json.Unmarshal([]byte(status.GetInfo()["config"]), &config) == nil
	})
	return config.Containerd
}

// shim returns the path at which a new install puts the shim.
func (r release) shim() string {
	if r.embedded() {
		return r.DataDir + "/data/reapshim/bin/containerd-shim-reap-v2"
	}
	return installedShim
}

// wantHandlers checks which of reap and the default handler run our shim.
func (m *machine) wantHandlers(reap, byDefault bool) {
	m.t.Helper()
	h := m.loaded()
	for name, want := range map[string]bool{"reap": reap, h.DefaultRuntimeName: byDefault} {
		// The default handler may start it through a link.
		if path, _ := filepath.EvalSymlinks(h.Runtimes[name].RuntimePath); (path == m.shim()) != want {
			m.t.Fatalf("handler %s runs our shim: %v, want %v; containerd has %+v", name, !want, want, h)
		}
	}
}

// try runs reapctl, and returns all that it printed and its exit code.
func (m *machine) try(args ...string) (string, int) {
	m.t.Helper()
	if args[0] == "install" && !slices.Contains(args, "--shim") {
		args = append(args, "--shim", node.ShimPath(m.t))
	}
	cmd := exec.Command(node.Build(m.t, "./cmd/reapctl", m.tags...), args...)
	// With this PATH the machine's own systemctl cannot be reached.
	cmd.Env = append([]string{"PATH=" + standInDir}, m.env...)
	out, _ := cmd.CombinedOutput()
	m.t.Logf("$ reapctl %s\n%s", strings.Join(args, " "), out)
	return string(out), cmd.ProcessState.ExitCode()
}

// run is try for a command that must succeed, and must leave CRI answering.
func (m *machine) run(args ...string) string {
	m.t.Helper()
	out, code := m.try(args...)
	if code != 0 {
		m.t.Fatalf("reapctl %s exited with %d", args[0], code)
	}
	m.loaded()
	return out
}

// fails is try for a command that must fail, saying each of want.
func (m *machine) fails(args []string, want ...string) {
	m.t.Helper()
	out, code := m.try(args...)
	if code <= 0 {
		m.t.Fatalf("reapctl %s exited with %d, want a failure", args[0], code)
	}
	wantText(m.t, out, want...)
}

func wantText(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

// files returns all that the installer may touch, directories included.
func (m *machine) files() map[string]string {
	found := map[string]string{}
	for _, top := range []string{"/etc/containerd", "/etc/reapshim", "/opt/reapshim", "/var/lib/reapshim", m.Dir(), m.DataDir + "/data/reapshim"} {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil
			}
			info, _ := entry.Info()
			content, _ := os.ReadFile(path)
			found[path] = info.Mode().String() + "\n" + string(content)
			return nil
		})
	}
	return found
}

func (m *machine) wantFiles(want map[string]string) {
	m.t.Helper()
	got := m.files()
	all := maps.Clone(got)
	maps.Copy(all, want)
	for path := range all {
		if got[path] != want[path] {
			m.t.Errorf("%s is\n%.2000q\nwant\n%.2000q", path, got[path], want[path])
		}
	}
}

// unchanged checks that a command changes no file and restarts nothing.
func (m *machine) unchanged(command func()) {
	m.t.Helper()
	files := m.files()
	restarts := m.restartCount()
	command()
	m.wantFiles(files)
	if m.restartCount() != restarts {
		m.t.Error("the unit was restarted")
	}
}

// pod starts a pod with one container that never reaps.
func (m *machine) pod(spec node.PodSpec) *node.PodContainer {
	m.t.Helper()
	return m.daemon.RunPod(m.t, spec).Run(m.t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
}

// wantInit checks, with an exec, whether our init is the container's PID 1.
func wantInit(t *testing.T, c *node.PodContainer, want bool) {
	t.Helper()
	r := c.Exec(t, "readlink", "/proc/1/exe")
	if r.Code != 0 || strings.Contains(r.Stdout, "reapshim") != want {
		t.Errorf("pod %s: PID 1 is %+v; want our init: %v", c.Pod.Config.GetMetadata().GetName(), r, want)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	node.Must(t, err)
	return string(data)
}

// plainFile is a config on which pods can run, in a config version.
func plainFile(version string) string {
	if version == "2" {
		return `# The operator's own comment.
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + node.PauseImage + `"
  restrict_oom_score_adj = true
`
	}
	return `# The operator's own comment.
version = ` + version + `

[plugins.'io.containerd.cri.v1.images'.pinned_images]
  sandbox = '` + node.PauseImage + `'
[plugins.'io.containerd.cri.v1.runtime']
  restrict_oom_score_adj = true
`
}

func bootPlain(t *testing.T, containerd, config string) *machine {
	return boot(t, release{Unit: "containerd", Containerd: containerd}, map[string]string{plainConfig: config})
}
