//go:build vm

package vm

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const defaultProfile = "cri-containerd.apparmor.d"

// strictProfile allows no writes, and no programs but busybox.
const strictProfile = `profile strict flags=(attach_disconnected) {
  /** r,
  /dev/null rw,
  /bin/** mix,
  signal,
}`

const laxProfile = `profile lax flags=(attach_disconnected) {
  file,
  signal,
}`

func TestDefaultAppArmorProfile(t *testing.T) {
	underBothShims(t, func(t *testing.T, shim node.Shim) {
		pod := node.Shared(t).RunPod(t, node.PodSpec{Shim: shim})
		profile := &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}

		t.Run("signals", func(t *testing.T) {
			c := pod.Run(t, confined(counter, profile))
			checkConfined(t, c, defaultProfile, shim == node.Ours)
		})
		t.Run("orphans", func(t *testing.T) {
			c := pod.Run(t, confined([]string{"sleep", "100000"}, profile))
			const orphans = 3
			for range orphans {
				if result := c.Exec(t, orphan...); result.Code != 0 {
					t.Fatalf("making an orphan: %+v", result)
				}
			}
			// The workload stays, and so do the orphans or our init.
			want := map[node.Shim]struct{ zombies, all int }{node.Stock: {orphans, 1 + orphans}, node.Ours: {0, 2}}[shim]
			node.Eventually(t, "the orphans to end", func() bool {
				return len(c.Zombies(t)) == want.zombies && population(t, c.PID(t)) == want.all
			})
		})
	})
}

func TestCustomAppArmorProfileIsLeftAlone(t *testing.T) {
	profile := loadProfile(t, "strict", strictProfile)
	underBothShims(t, func(t *testing.T, shim node.Shim) {
		c := node.Shared(t).RunPod(t, node.PodSpec{Shim: shim}).Run(t, confined(counter, profile))
		if shim == node.Ours {
			if decision := c.Decision(t); decision.Injected || decision.Reason != "apparmor" {
				t.Errorf("the decision is %+v", decision)
			}
		}
		if result := c.Exec(t, node.Sh("echo >/tmp/file")...); !strings.Contains(result.Stderr, "Permission denied") {
			t.Errorf("the profile did not forbid a write: %+v", result)
		}
		checkConfined(t, c, "strict", false)
	})
}

func TestInitAlwaysOverridesCustomAppArmorProfile(t *testing.T) {
	profile := loadProfile(t, "lax", laxProfile)
	pod := node.Shared(t).RunPod(t, node.PodSpec{Annotations: map[string]string{"reapshim/init": "always"}})
	checkConfined(t, pod.Run(t, confined(counter, profile)), "lax", true)
}

// checkConfined takes a counter through signals from inside and from outside.
func checkConfined(t *testing.T, c *node.PodContainer, profile string, injected bool) {
	t.Helper()
	c.AwaitLog(t, "ready")
	first := c.PID(t)
	wantInit(t, first, injected)
	children, err := procfs.Children(first)
	node.Must(t, err)
	for _, pid := range append(children, first) {
		label, err := os.ReadFile(procfs.Path(pid, "attr/current"))
		node.Must(t, err)
		if got, want := strings.TrimSpace(string(label)), profile+" (enforce)"; got != want {
			t.Errorf("process %d runs under %q, want %q", pid, got, want)
		}
	}
	if result := c.Exec(t, "kill", "-USR1", "1"); result.Code != 0 {
		t.Fatalf("signalling PID 1: %+v", result)
	}
	c.AwaitLog(t, "count 1")
	if code := c.Stop(t, 300); code != 42 {
		t.Errorf("stopping gave exit code %d, want the handler's 42", code)
	}
}

func confined(args []string, profile *cri.SecurityProfile) node.PodContainerSpec {
	return node.PodContainerSpec{Args: args, Edit: func(config *cri.ContainerConfig) {
		config.Linux.SecurityContext.Apparmor = profile
	}}
}

func loadProfile(t *testing.T, name, text string) *cri.SecurityProfile {
	t.Helper()
	cmd := exec.Command(node.Program(t, "apparmor_parser"), "--replace", "--skip-cache")
	cmd.Stdin = strings.NewReader(text)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("loading the profile %s: %v\n%s", name, err, out)
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: name}
}
