package host

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWriteKeepsLinkAndMode(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "file")
	link := filepath.Join(dir, "link")
	must(t, os.WriteFile(file, []byte("old"), 0o600))
	must(t, os.Symlink("file", link))

	must(t, Write(link, "new", 0o644, nil))
	if Write(link, "bad", 0o644, func(string) error { return errors.New("no") }) == nil {
		t.Error("a refused file was written")
	}
	text, _ := Read(file, MaxText)
	info, _ := os.Stat(file)
	entries, _ := os.ReadDir(dir)
	if *text != "new" || info.Mode() != 0o600 || len(entries) != 2 || entries[1].Type() != os.ModeSymlink {
		t.Errorf("got %q with mode %v, among %v", *text, info.Mode(), entries)
	}
}

func TestReadRefuses(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	must(t, os.Symlink("gone", dir+"/link"))
	must(t, os.WriteFile(dir+"/large", nil, 0o600))
	must(t, os.Truncate(dir+"/large", MaxText+1))
	for name, want := range map[string]string{"fifo": "not a regular file", ".": "not a regular file", "link": "does not exist", "large": "4 MiB"} {
		if _, err := Read(filepath.Join(dir, name), MaxText); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestReadNodeFollowsImportsOnce(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.toml": "imports = ['config.toml', 'd/*.toml', 'none/*']",
		"d/a.toml":    "imports = ['../last.toml', 'b.toml']",
		"d/b.toml":    "",
		"last.toml":   "",
	} {
		must(t, Write(filepath.Join(dir, name), text, 0o600, nil))
	}
	node, err := ReadNode(plan.Release{2, 2, 0}, dir+"/config.toml")
	if want := []string{dir + "/config.toml", dir + "/d/a.toml", dir + "/d/b.toml", dir + "/last.toml"}; err != nil || !slices.Equal(node.Loaded, want) {
		t.Errorf("got %q, %v", node.Loaded, err)
	}
}

func TestConfigFlag(t *testing.T) {
	for args, want := range map[string]string{
		"containerd": "", "containerd -c /a -a /s": "/a", "containerd --config=/b": "/b", "containerd --config": "",
	} {
		if got := configFlag(strings.Fields(args)); got != want {
			t.Errorf("%s: got %q", args, got)
		}
	}
}

func TestUnitIn(t *testing.T) {
	for cgroups, want := range map[string]Unit{
		"0::/system.slice/k3s-edge.service\n":                          "k3s-edge.service",
		"3:pids:/\n1:name=systemd:/system.slice/rke2-server.service\n": "rke2-server.service",
		"0::/../../../system.slice/k3s.service\n":                      "k3s.service", // as a pod sees it
		"0::/system.slice/ssh.service\n":                               "",
		"0::/k3s.service/init\n":                                       "",
	} {
		if got := unitIn(cgroups, []string{"k3s", "rke2-server"}); got != want {
			t.Errorf("%q: got %q", cgroups, got)
		}
	}
}
