package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

func TestList(t *testing.T) {
	const inPod = `{"linux": {"cgroupsPath": "/kubepods/x"}, "annotations": {"io.kubernetes.cri.sandbox-id": "pause",
		"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": "cart", "io.kubernetes.cri.container-%s": "%s"}}`
	tasks := t.TempDir()
	for path, content := range map[string]string{
		"k8s.io/pause/config.json":      fmt.Sprintf(inPod, "type", "sandbox"),
		"k8s.io/pause/shim-binary-path": "/opt/bin/containerd-shim-reap-v2",
		"k8s.io/app/config.json":        fmt.Sprintf(inPod, "name", "app"), // its record was lost to a full disk
		"k8s.io/app/bootstrap.json":     `{"version": 3, "address": "unix:///run/new"}`,
		"k8s.io/app/init.pid":           "41",
		"default/old/config.json":       `{}`,
		"default/old/shim-binary-path":  "/opt/bin/containerd-shim-reap-v2",
		"default/old/address":           "unix:///run/old",
		"default/renamed/config.json":   `{}`,
		"default/renamed/reapshim.json": `{"version": 1, "init": {"reason": "never"}}`,
		"default/later/config.json":     `{}`,
		"default/later/reapshim.json":   `{"version": 2, "init": {"reason": "never"}}`,
		"default/torn/config.json":      `{"annot`,
		"default/.deleted/config.json":  `{}`,
		"default/new/work":              "",

		// Under containerd 1.x, this one was restarted after the node's default had changed.
		"early/pause/config.json":      fmt.Sprintf(inPod, "type", "sandbox"),
		"early/pause/shim-binary-path": "/usr/bin/containerd-shim-runc-v2",
		"early/app/config.json":        fmt.Sprintf(inPod, "name", "joined"),
		"early/app/shim-binary-path":   "/opt/bin/containerd-shim-reap-default-v2",
	} {
		path = filepath.Join(tasks, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	bundles, err := ListBundles(tasks, "")
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for _, b := range bundles {
		fmt.Fprintf(&got, "%s pid=%d ours=%v init=%s at=%s broken=%v\n", b.Label(), b.PID, b.Ours, b.Init.Reason, b.ShimAddress, b.Err != nil)
	}
	const want = `later pid=0 ours=true init= at= broken=false
old pid=0 ours=true init= at=unix:///run/old broken=false
renamed pid=0 ours=true init=never at= broken=false
torn pid=0 ours=false init= at= broken=true
shop/cart/joined pid=0 ours=false init= at= broken=false
shop/cart pid=0 ours=false init= at= broken=false
shop/cart/app pid=41 ours=true init= at=unix:///run/new broken=false
shop/cart pid=0 ours=true init= at= broken=false
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
	if bundles, _ := ListBundles(tasks, "k8s.io"); len(bundles) != 2 {
		t.Errorf("%d bundles in one namespace, want 2", len(bundles))
	}
}

func TestSelect(t *testing.T) {
	shop, lab := record.Pod{Namespace: "shop", Name: "web"}, record.Pod{Namespace: "lab", Name: "web"}
	bundles := []Bundle{
		{Identity: record.Identity{Namespace: "k8s.io", ID: "aa01", Pod: shop, Sandbox: true, SandboxID: "aa01"}},
		{Identity: record.Identity{Namespace: "k8s.io", ID: "aa02", Pod: shop, Name: "app", SandboxID: "aa01"}},
		{Identity: record.Identity{Namespace: "k8s.io", ID: "bb01", Pod: shop, Name: "proxy", SandboxID: "aa01"}},
		{Identity: record.Identity{Namespace: "k8s.io", ID: "cc01", Pod: lab, Name: "app", SandboxID: "cc00"}},
		{Identity: record.Identity{Namespace: "k8s.io", ID: "dd01", Pod: record.Pod{Namespace: "lab", Name: "cc"}, Name: "app"}},
		{Identity: record.Identity{Namespace: "default", ID: "db"}},
		{Identity: record.Identity{Namespace: "default", ID: "db2"}},
		{Identity: record.Identity{Namespace: "default", ID: "twin"}},
		{Identity: record.Identity{Namespace: "moby", ID: "twin"}},
		{Identity: record.Identity{Namespace: "moby", ID: "ee01", Name: "billing"}},
		{Identity: record.Identity{Namespace: "moby", ID: "ee02", Name: "dd"}},
		{Identity: record.Identity{Namespace: "moby", ID: "ee03", Name: "both"}},
		{Identity: record.Identity{Namespace: "podman", ID: "ee04", Name: "both"}},
		{Identity: record.Identity{Namespace: "podman", ID: "ff01", Name: "billing", UID: 1000}},
		{Identity: record.Identity{Namespace: "podman", ID: "ff02", Name: "mine", UID: 1000}},
		{Identity: record.Identity{Namespace: "podman", ID: "ff03", Name: "bb0", UID: 1000}},
		{Identity: record.Identity{Namespace: "podman", ID: "cc0", UID: 1000}},
	}
	for arg, want := range map[string]string{
		"billing":       "ee01",
		"docker://ee01": "ee01",
		"dd":            "ee02", // a name beats the start of an id
		"both":          `"both" is ambiguous: moby:ee03, podman:ee04`,
		"billing@1000":  "ff01",
		"mine":          "ff02",
		"bb0":           `"bb0" is ambiguous: bb0@1000, k8s.io:bb01`, // nothing of a user's wins
		"cc0":           `"cc0" is ambiguous: cc0@1000, k8s.io:cc01`,
		"aa02":          "aa02",
		"b":             "bb01",
		"db":            "db", // a whole id beats a prefix
		"cc":            "dd01",
		"aa01":          "aa01 aa02 bb01",
		"shop/web":      "aa01 aa02 bb01",
		"shop/web/app":  "aa02",
		"web":           `"web" is ambiguous: lab/web, shop/web`,
		"aa":            `"aa" is ambiguous: k8s.io:aa01, k8s.io:aa02`,
		"twin":          `"twin" is ambiguous: default:twin, moby:twin`,
		"shop/we":       `no such container or pod: "shop/we"`,
		"":              `no such container or pod: ""`,
	} {
		found, err := selectBundles(bundles, arg)
		var got []string
		for _, b := range found {
			got = append(got, b.ID)
			if !b.Matches(arg) {
				t.Errorf("%q selects %s, but does not match it", arg, b.ID)
			}
		}
		if err != nil {
			got = []string{err.Error()}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", arg, got, want)
		}
	}
}
