//go:build long

package install

import (
	"strconv"
	"testing"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
)

func TestKilledAtEveryStep(t *testing.T) {
	t.Run("containerd", func(t *testing.T) { killedAtEveryStep(bootPlain(t, "1.7", plainFile("2")), true) })
	t.Run("containerd with no reboot", func(t *testing.T) { killedAtEveryStep(bootPlain(t, "2.4", plainFile("3")), false) })
	t.Run("template", func(t *testing.T) { killedAtEveryStep(boot(t, oldRKE2, nil), true) })
	t.Run("template and drop-in", func(t *testing.T) { killedAtEveryStep(boot(t, midK3s, nil), true) })
	t.Run("template and drop-in with no reboot", func(t *testing.T) { killedAtEveryStep(boot(t, midK3s, nil), false) })
}

// killedAtEveryStep kills install, and then uninstall, at their first step,
// their second, and so on. With boots, the node restarts after each kill.
func killedAtEveryStep(m *machine, boots bool) {
	t := m.t
	stock := m.files()
	m.tags = []string{"faults"}
	install := []string{"install", "--default", "--report-only"}
	killed := func(step int, args ...string) bool {
		m.env = []string{"REAPSHIM_KILL_AT_STEP=" + strconv.Itoa(step)}
		_, code := m.try(args...)
		m.env = nil
		if code > 0 {
			t.Fatalf("reapctl %s failed before step %d", args[0], step)
		}
		if boots {
			m.reboot()
		}
		if h := m.loaded(); h.Runtimes["reap"].RuntimePath != "" {
			// Whatever can reach the shim finds it, and finds it harmless.
			wantText(t, read(t, node.ConfigPath), "report-only = true")
			if read(t, m.shim()) != read(t, node.ShimPath(t)) {
				t.Fatal("the handler names a shim that is not whole")
			}
		}
		m.run(args...)
		return code != 0
	}

	step := 1
	for more := true; more && !t.Failed(); step++ {
		more = killed(step, install...)
		m.wantHandlers(true, true)
		m.unchanged(func() { m.run(install...) })
		more = killed(step, "uninstall") || more
		m.wantHandlers(false, false)
		m.wantFiles(stock)
	}
	if step < 10 {
		t.Errorf("the installer was killed at only %d steps", step-2)
	}
}

// A rollback must never return to a config that names a link which has gone.
func TestKilledWhileGivingUpTheLink(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.tags = []string{"faults"}
	code := -1
	for step := 1; code != 0; step++ {
		m.run("install", "--default")
		m.env = []string{"REAPSHIM_KILL_AT_STEP=" + strconv.Itoa(step)}
		_, code = m.try("install", "--default", "--init")
		if code > 0 {
			t.Fatalf("install failed before step %d", step)
		}
		m.env = nil
		m.fails([]string{"install", "--default", "--init", "--shim", "/etc/passwd"}, "does not run")
		m.wantHandlers(true, true)
	}
}

func TestKilledWhileMovingTheShim(t *testing.T) {
	m := boot(t, newRKE2, nil)
	m.tags = []string{"faults"}
	stock := m.files()
	code := -1
	for step := 1; code != 0 && !t.Failed(); step++ {
		m.restore(released.First, "rke2-default")
		old := m.pod(node.PodSpec{Handler: noClass, Name: "old"})
		m.env = []string{"REAPSHIM_KILL_AT_STEP=" + strconv.Itoa(step)}
		_, code = m.try("install", "--default")
		if code > 0 {
			t.Fatalf("install failed before step %d", step)
		}
		m.env = nil
		m.reboot()
		between := m.pod(node.PodSpec{Handler: noClass, Name: "between"})

		// Neither the rollback nor the uninstall may take a path that a pod has.
		m.fails([]string{"install", "--default", "--shim", "/etc/passwd"}, "does not run")
		m.run("uninstall")
		m.reboot()
		for _, c := range []*node.PodContainer{old, between} {
			wantInit(t, c, true)
			c.Pod.Remove(t)
		}
		m.run("uninstall")
		m.wantFiles(stock)
	}
}
