package node

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/settings"
)

// rulesOf returns the rules of a node that has one pod, with the sandbox "pause".
func rulesOf(t *testing.T, config string, ofPod map[string]string) *Rules {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "config.toml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	r := &Rules{answers: map[question]*answer{{}: {byID: map[string]map[string]string{"pause": ofPod}}}}
	r.Load(path, time.Second)
	return r
}

func TestPodsWithoutANameKeepTheirProtection(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for _, cgroup := range []string{"/kubepods/burstable/pod12/" + id, "kubepods-burstable-pod12.slice:docker:" + id} {
		b := Bundle{Identity: record.Identity{ID: id, Namespace: "moby"}, CgroupsPath: cgroup}
		if _, refusal := rulesOf(t, "", nil).Container(t.Context(), b); refusal == nil {
			t.Errorf("%s may be etcd, or have opted out, and is not refused", cgroup)
		}
		for _, c := range []struct {
			config, name string
			spared       bool
		}{
			{"", "server", false},
			{"", "etcd", true},
			{"[[rule]]\nnamespace = 'bank'\nreport-only = true", "server", true},
		} {
			p := Process{ProcessIdentity: record.ProcessIdentity{Name: c.name}, Bundle: &b, Cgroups: "0::" + cgroup + "\n"}
			if s, refusal := rulesOf(t, c.config, nil).Process(p, record.Program{}); (refusal != nil || s.LeftAlone != "") != c.spared {
				t.Errorf("%+v in %s: %+v, %v", c, cgroup, s, refusal)
			}
		}
	}
	plain := Bundle{Identity: record.Identity{ID: id, Namespace: "moby"}, CgroupsPath: "system.slice:docker:" + id}
	if _, refusal := rulesOf(t, "", nil).Container(t.Context(), plain); refusal != nil {
		t.Errorf("a container outside any pod is refused: %v", refusal)
	}
}

func TestTheContainersAnnotationsAreNewerThanThePods(t *testing.T) {
	r := rulesOf(t, "", map[string]string{"reapshim/collect": "eager", "reapshim/grace": "7s"})
	s, refusal := r.Container(t.Context(), Bundle{Identity: record.Identity{Engine: record.Containerd, SandboxID: "pause"}, Annotations: map[string]string{"reapshim/collect": "off"}})
	if refusal != nil || s.Collect != settings.CollectOff || s.Grace != 7*time.Second {
		t.Errorf("got %+v, %v", s, refusal)
	}
}

func TestOriginsNameAnAnnotationThatTheBundleLacks(t *testing.T) {
	origins := rulesOf(t, "", map[string]string{"reapshim/collect": "off"}).Origins(t.Context(), Bundle{Identity: record.Identity{Engine: record.Containerd, SandboxID: "pause"}})
	if !slices.Contains(origins, settings.Origin{Key: "collect", Value: "off", From: "the annotation reapshim/collect"}) {
		t.Errorf("got %+v", origins)
	}
}
