package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
)

const installedLink = "/opt/reapshim/bin/containerd-shim-reap-default-v2"

// wantDefaultInit checks whether a new pod with no RuntimeClass gets the init.
func (m *machine) wantDefaultInit(want bool) {
	m.t.Helper()
	m.wantHandlers(true, true)
	m.wantNewPodInit(noClass, want)
}

// wantNewPodInit checks whether a new pod of a handler gets the init.
func (m *machine) wantNewPodInit(handler string, want bool) {
	m.t.Helper()
	c := m.pod(node.PodSpec{Handler: handler})
	wantInit(m.t, c, want)
	c.Pod.Remove(m.t)
}

func TestDefaultLeavesPID1AloneUnlessToldOtherwise(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.unchanged(func() { m.fails([]string{"install", "--init"}, "--init needs --default") })
	m.run("install", "--default")
	c := m.pod(node.PodSpec{Handler: noClass, Name: "plain"})
	wantInit(t, c, false)
	out, _ := m.try("explain", "default/plain")
	wantText(t, out, "did not ask for the init")

	node.Must(t, os.Remove(installedLink))
	m.fails([]string{"doctor"}, "failed   binary", "link")
	m.run("install", "--default")

	m.run("install", "--default", "--init")
	m.wantDefaultInit(true)
	// containerd drops a container at its start if the path of its shim is gone.
	m.reboot()
	wantInit(t, c, false)
	c.Pod.Remove(t)
	if out := m.run("install", "--default", "--init"); strings.Contains(out, "Warning") {
		t.Error("a choice that was made gets a warning")
	}
	if _, err := os.Lstat(installedLink); err == nil {
		t.Error("the link has outlived the last pod that it started")
	}

	m.run("install", "--default")
	m.wantDefaultInit(false)
	node.Must(t, os.Remove(recordPath))
	m.run("install", "--default")
	m.wantDefaultInit(false)
}

func TestANodeOfTheFirstReleaseKeepsItsInit(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.restore(released.First, "plain-default")
	m.run("install", "--default")
	before := m.files()
	rejectOnce(m)
	m.fails([]string{"install", "--default", "--init=false"}, "was rolled back")
	m.wantFiles(before)

	for _, record := range []string{"kept", "lost"} {
		if record == "lost" {
			node.Must(t, os.Remove(recordPath))
		}
		restarts := m.restartCount()
		wantText(t, m.run("install", "--default"), "Warning", "--init=false")
		wantText(t, m.run("doctor"), "warning  init", "--init=false")
		m.wantDefaultInit(true)
		if m.restartCount() != restarts {
			t.Errorf("with the record %s, containerd was restarted", record)
		}
	}

	m.run("install", "--default", "--init=false")
	m.unchanged(func() { m.run("install", "--default") })
	m.wantDefaultInit(false)
}

// Here only the running containerd shows that its default handler is ours.
func TestAnUnfinishedRunOfTheFirstReleaseKeepsItsInit(t *testing.T) {
	m := boot(t, oldRKE2, nil)
	m.restore(released.First, "old-rke2-unfinished")
	wantText(t, m.run("install", "--default"), "Warning", "--init=false")
	m.wantDefaultInit(true)
}

func TestTheInitOfAnUnfinishedRunIsNotInherited(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install", "--default", "--init", "--no-restart")
	m.run("install", "--default")
	m.wantDefaultInit(false)
}

func TestDoctorPassesAHandlerOfAnotherName(t *testing.T) {
	shim := filepath.Join(t.TempDir(), filepath.Base(installedShim))
	node.Must(t, os.Symlink(node.ShimPath(t), shim))
	m := bootPlain(t, "2.4", plainFile("3")+`[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.no-zombies]
runtime_type = 'io.containerd.runc.v2'
runtime_path = '`+shim+`'
pod_annotations = ['reapshim/*']
`)
	wantInit(t, m.pod(node.PodSpec{Handler: "no-zombies"}), true)
	wantText(t, m.run("doctor"), "ok       handler     no-zombies", shim)
}

func TestDryRunWithoutSystemdShowsTheDiff(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	dir := t.TempDir()
	m.env = []string{"PATH=" + dir}
	dryRun := []string{"install", "--dry-run"}
	m.unchanged(func() {
		m.fails(dryRun, "+  runtime_path", "no systemctl", "--no-restart")
		node.WriteFile(t, dir+"/systemctl", "#!/bin/sh\necho 'System has not been booted with systemd' >&2; exit 1\n")
		m.fails(dryRun, "+  runtime_path", "not been booted", "--no-restart")
		m.run("install", "--dry-run", "--no-restart")
	})
}
