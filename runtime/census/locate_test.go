package census

import (
	"path"
	"slices"
	"strings"
	"testing"
)

func TestPidsCgroup(t *testing.T) {
	for membership, want := range map[string]struct {
		path string
		v1   bool
	}{
		"0::/a/b\n":                             {"/a/b", false},
		"0::/a:b:c\n":                           {"/a:b:c", false},
		"9:name=systemd:/x\n8:pids:/a\n0::/y\n": {"/a", true},
		"0::/y\n3:cpu,pids,memory:/a\n":         {"/a", true},
		"4:name=pids:/x\n3:memory:/x\n0::/y\n":  {"/y", false},
		"3:memory:/x\n":                         {},
		"":                                      {},
	} {
		got, v1, err := cgroupPath(membership, "pids")
		if got != want.path || v1 != want.v1 || (err != nil) != (want.path == "") {
			t.Errorf("%q: got %q, %v, %v; want %+v", membership, got, v1, err, want)
		}
	}
}

func TestTopCandidates(t *testing.T) {
	const scope = "/kubepods.slice/kubepods-pod1_a.slice/cri-containerd-c1.scope"
	for _, test := range []struct{ name, spec, id, current, want string }{
		{"cgroupfs", "/kubepods/pod1/c1", "c1", "/kubepods/pod1/c1", "/kubepods/pod1/c1"},
		{"moved down", "/k/c1", "c1", "/k/c1/init.scope", "/k/c1"},
		{"moved out", "/k/c1", "c1", "/system.slice/other", "/k/c1"},
		{"node in a container", "/k/c1", "c1", "/docker/n/k/c1", "/k/c1 /docker/n/k/c1"},
		{"reader in a cgroup namespace", "/k/c1", "c1", "/../../k/c1", "/k/c1"},
		{"relative", "k/c1", "c1", "/user/k/c1/k/c1", "/user/k/c1"},
		{"relative, a longer name", "c1", "c1", "/c11", ""},
		{"systemd", "kubepods-pod1_a.slice:cri-containerd:c1", "c1", scope + "/init.scope", scope},
		{"systemd, moved out", "kubepods-pod1_a.slice:cri-containerd:c1", "c1", "/", scope},
		{"systemd, default slice", ":runc:c1", "c1", "/", "/system.slice/runc-c1.scope"},
		{"systemd, root slice", "-.slice:runc:c1", "c1", "/", "/runc-c1.scope"},
		{"systemd's notation under cgroupfs", "a.slice:cri:c1", "c1", "/s/a.slice:cri:c1/x", "/a.slice/cri-c1.scope /s/a.slice:cri:c1"},
		{"only the id", "", "c1", "/user/c1/init.scope", "/user/c1"},
		{"only the id, systemd", "", "c1", "/system.slice/runc-c1.scope/x", "/system.slice/runc-c1.scope"},
		{"only the pid", "", "", "/a/b", "/a/b"},
		{"never the root", "", "c1", "/", ""},
		{"not even by request", "/", "c1", "/", ""},
	} {
		got := slices.Compact(topCandidates(Container{CgroupsPath: test.spec, ID: test.id}, test.current))
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestIsPod(t *testing.T) {
	for name, want := range map[string]bool{
		"pod5f2a9c1e-0b7d-4e1a-9c55-3d1f0a6b7c8d":                           true,
		"pod0123456789abcdef0123456789abcdef":                               true, // a static pod
		"kubepods-besteffort-pod5f2a9c1e_0b7d_4e1a_9c55_3d1f0a6b7c8d.slice": true,
		"kubepods": false, "kubepods.slice": false, "kubepods-burstable.slice": false, "besteffort": false,
		"podman": false, "pods": false, "pod": false, "podruntime.slice": false, "default": false,
	} {
		if isPod(name) != want {
			t.Errorf("isPod(%q) is not %v", name, want)
		}
	}
}

// checkCandidates holds for any input: no candidate is the root cgroup, or
// leads out of the cgroup mount.
func checkCandidates(t *testing.T, spec, id, membership string) {
	current, _, err := cgroupPath(membership, "pids")
	if err != nil {
		return
	}
	for _, c := range topCandidates(Container{CgroupsPath: spec, ID: id}, current) {
		if c == "/" || !path.IsAbs(c) || path.Join(cgroupMount, c) != cgroupMount+c {
			t.Errorf("%q, %q and %q give %q", spec, id, membership, c)
		}
	}
}

func FuzzCandidates(f *testing.F) {
	f.Add("a-b.slice:cri:c1", "c1", "0::/a.slice/a-b.slice/cri-c1.scope\n")
	f.Add("/k/c1", "c1", "8:pids:/k/c1/x\n0::/\n")
	// Each input in turn names the root cgroup, is not clean, or leads out of the mount.
	for _, bad := range []string{"", "/", "//", ".", "..", "/..", "../a", "/a/../..", "a/", "a//b", "a\n0::/.."} {
		f.Add(bad, "a", "0::/a/b")
		f.Add("", bad, "0::/"+bad)
		f.Add("/a", "a", "0::/"+bad+"/a")
	}
	for _, systemd := range []string{"::", "-.slice::-.slice", "..:..:..", "..-.slice:a:b", "-:a:..slice"} {
		f.Add(systemd, "", "0::/../a-b.scope")
	}
	f.Fuzz(checkCandidates)
}
