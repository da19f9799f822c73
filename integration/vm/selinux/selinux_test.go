//go:build vm

// Package selinux tests reapshim on a node that enforces SELinux. The tests are
// behind the build tag "vm", and `make test-vm-selinux` runs them in a guest; see
// docs/dev/conformance.md.
package selinux

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestMain(m *testing.M) { node.Main(m) }

const containerdConfig = "/etc/containerd/config.toml"

// Only the record of forks shows that the server did not start these orphans,
// so collecting them takes both perf and ptrace.
var leaker = node.Sh(`(while :; do (sleep 0.5 &); sleep 2; done) & exec /fixture idle`)

// One story, because each step needs the node as the last one left it.
func TestFromInstallToUninstall(t *testing.T) {
	if mode, err := os.ReadFile("/sys/fs/selinux/enforce"); string(mode) != "1" {
		t.Fatalf("SELinux is not enforcing (%q, %v): run `make test-vm-selinux`", mode, err)
	}
	d, reapctl := node.Attach(t), node.Build(t, "./cmd/reapctl")
	var audit auditLog
	run(t, "systemctl", "start", "auditd")
	audit.next(t) // the boot's
	step := func(name string, f func(*testing.T), expected ...denial) {
		t.Run(name, func(t *testing.T) {
			// This runs after the step's pods have been removed.
			t.Cleanup(func() { audit.want(t, expected...) })
			f(t)
		})
	}

	// The stock node is denied nothing, so any later denial is ours.
	step("the stock shim leaks", func(t *testing.T) {
		run(t, "systemctl", "start", "containerd")
		c := start(t, d, "runc", leaker)
		node.Eventually(t, "a leak", func() bool { return len(c.Zombies(t)) >= 3 })
		c.Exec(t, "true")
		run(t, "systemctl", "restart", "containerd")
	})

	step("a forbidden read shows", func(t *testing.T) {
		const secret = "/run/containerd/secret"
		node.WriteFile(t, secret, "of the node")
		c := start(t, d, "runc", []string{"/fixture", "pause"}, &cri.Mount{HostPath: secret, ContainerPath: "/secret"})
		if result := c.Exec(t, "cat", "/secret"); !strings.Contains(result.Stderr, "Permission denied") {
			t.Errorf("reading the node's file gave %+v", result)
		}
	}, "container_t container_runtime_t:file read")

	step("the agent alone collects", func(t *testing.T) {
		run(t, "install", reapctl, "/usr/bin")
		run(t, "install", "--mode=644", node.Root()+"/contrib/packaging/reapshim-agent.service", "/etc/systemd/system")
		run(t, "systemctl", "start", "reapshim-agent")
		defer run(t, "systemctl", "stop", "reapshim-agent")
		awaitCollection(t, start(t, d, "runc", leaker), "reapshim-agent")
	})

	step("install", func(t *testing.T) {
		t.Log(run(t, reapctl, "install", "--default"))
		wantDoctor(t, reapctl, "warning  selinux", "may not read a container's pipes", "may not trace a container", "semodule")
		if wrong := run(t, "restorecon", "-nvR", "/opt/reapshim", "/var/lib/reapshim", "/etc/containerd"); wrong != "" {
			t.Errorf("files have other labels than the policy gives them:\n%s", wrong)
		}
	})

	step("without our module the init reaps, but is not heard", func(t *testing.T) {
		c := start(t, d, "reap", leaker)
		orphan := strings.TrimSpace(c.Exec(t, node.Sh("sleep 1 >/dev/null 2>&1 & echo $!")...).Stdout)
		node.Eventually(t, "the orphan to be reaped", func() bool {
			_, err := os.Stat(procfs.Path(c.PID(t), "root/proc/"+orphan))
			return procfs.Gone(err)
		})
		if code := c.Stop(t, 300); code != 128+int(unix.SIGTERM) {
			t.Errorf("stopping gave exit code %d", code)
		}
	}, "dockerd_t container_t:fifo_file read")

	step("without our module the collector is refused, and does no harm", func(t *testing.T) {
		c := start(t, d, "runc", leaker)
		node.Eventually(t, "a leak", func() bool { return len(c.Zombies(t)) >= 3 })
		c.Exec(t, node.Sh("true &")...)
		awaitJournal(t, "containerd", c, "ptrace-forbidden")
		if result := c.Exec(t, "true"); result.Code != 0 || totals(t, reapctl, c).Collected != 0 {
			t.Errorf("an exec gave %+v, and the totals are %+v", result, totals(t, reapctl, c))
		}
	}, "dockerd_t container_t:process ptrace", "dockerd_t dockerd_t:perf_event open")

	// This is how `semodule -i reapshim.cil` ends. hack/vm-image.sh has done the rest.
	run(t, "sh", "-c", "cp /opt/policy/reapshim /etc/selinux/default/policy/policy.* && load_policy")

	step("doctor sees our module", func(t *testing.T) { wantDoctor(t, reapctl, "ok       selinux", "may trace containers") })

	step("the init reaps", func(t *testing.T) {
		c := start(t, d, "reap", leaker)
		if decision := c.Decision(t); !decision.Injected {
			t.Fatalf("the decision is %+v", decision)
		}
		node.Eventually(t, "orphans to be reaped", func() bool { return totals(t, reapctl, c).ReapedByInit >= 3 && len(c.Zombies(t)) == 0 })
		root := procfs.Path(c.PID(t), "root")
		if file, own := fileLabel(t, root+"/dev/reapshim-init"), fileLabel(t, root+"/bin/busybox"); file != own {
			t.Errorf("the init has the label %q, and the container's own files have %q", file, own)
		}
		if code := c.Stop(t, 300); code != 128+int(unix.SIGTERM) {
			t.Errorf("stopping gave exit code %d", code)
		}
	})

	step("the collector collects from PID 1", func(t *testing.T) {
		c := start(t, d, "runc", leaker)
		if decision := c.Decision(t); decision.Reason != "not-asked" {
			t.Fatalf("the decision is %+v", decision)
		}
		awaitCollection(t, c, "containerd")
	})

	step("uninstall", func(t *testing.T) {
		t.Log(run(t, reapctl, "uninstall"))
		if _, err := os.Stat("/opt/reapshim"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("/opt/reapshim is left: %v", err)
		}
		if wrong := run(t, "restorecon", "-nv", containerdConfig); wrong != "" {
			t.Error(wrong)
		}
		start(t, d, "runc", leaker)
	})
}

func wantDoctor(t *testing.T, reapctl string, texts ...string) {
	t.Helper()
	out := run(t, reapctl, "doctor")
	t.Log(out)
	for _, text := range texts {
		if !strings.Contains(out, text) {
			t.Errorf("doctor does not say %q", text)
		}
	}
}

// start runs a container in a new pod, and requires that it is confined.
func start(t *testing.T, d *node.Daemon, handler string, args []string, mounts ...*cri.Mount) *node.PodContainer {
	t.Helper()
	pod := d.RunPod(t, node.PodSpec{Handler: handler, Edit: func(config *cri.PodSandboxConfig) {
		config.Linux.CgroupParent = fmt.Sprintf("/kubepods-pod%x.slice", config.Metadata.Uid)
	}})
	c := pod.Run(t, node.PodContainerSpec{Args: args, Edit: func(config *cri.ContainerConfig) { config.Mounts = mounts }})
	label, err := os.ReadFile(procfs.Path(c.PID(t), "attr/current"))
	if !strings.HasPrefix(string(label), "system_u:system_r:container_t:s0:c") {
		t.Fatalf("the container runs as %q (%v)", label, err)
	}
	return c
}

// awaitCollection waits until a unit logs that it has collected the leaker's
// orphans, and until a zombie that /proc has shown is gone.
func awaitCollection(t *testing.T, c *node.PodContainer, unit string) {
	t.Helper()
	awaitJournal(t, unit, c, " x "+string(model.Adopted))
	seen := map[int]bool{}
	node.Eventually(t, "a zombie to go", func() bool {
		zombies := c.Zombies(t)
		for _, z := range zombies {
			seen[z.PID] = true
		}
		return len(zombies) < len(seen)
	})
}

func awaitJournal(t *testing.T, unit string, c *node.PodContainer, want string) {
	t.Helper()
	var log string
	defer func() {
		if t.Failed() {
			t.Logf("%s logged:\n%s", unit, log)
		}
	}()
	node.Eventually(t, fmt.Sprintf("%q in the log of %s", want, unit), func() bool {
		time.Sleep(3 * time.Second) // journalctl is not free
		log = run(t, "journalctl", "--output=cat", "--lines=30", "--unit="+unit)
		return slices.ContainsFunc(strings.Split(log, "\n"), func(line string) bool {
			return strings.Contains(line, c.ID) && strings.Contains(line, want)
		})
	})
}

func totals(t *testing.T, reapctl string, c *node.PodContainer) model.Totals {
	t.Helper()
	var explained struct {
		Containers [1]struct{ Totals model.Totals }
	}
	node.Must(t, json.Unmarshal([]byte(run(t, reapctl, "explain", "-o", "json", "--timeout=1m", c.ID)), &explained))
	return explained.Containers[0].Totals
}

func fileLabel(t *testing.T, path string) string {
	t.Helper()
	label := make([]byte, 256)
	n, err := unix.Getxattr(path, "security.selinux", label)
	node.Must(t, err)
	return strings.TrimSuffix(string(label[:n]), "\x00")
}

// run runs a command that must succeed, and returns its output.
func run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}
