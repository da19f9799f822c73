package install

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
)

// Nodes hold records like this one, so its text must never change.
const recordFormat1 = `{
  "version": 1,
  "goal": {"handler": "active", "default": true, "shim": "/opt/reapshim/bin/containerd-shim-reap-v2"},
  "address": "/run/containerd/containerd.sock",
  "config": "/etc/containerd/config.toml",
  "unit": "containerd.service",
  "dirs": ["/opt/reapshim"],
  "pending": {
    "changes": [{"path": "/a", "before": null, "after": "new"}, {"path": "/b", "before": "old", "after": null}],
    "mixed": true,
    "naming": ["/c"],
    "release": [2, 4, 2],
    "handlers": ["runc"],
    "cni": "settings"
  }
}`

func TestRecordOfFormat1OpensWhole(t *testing.T) {
	want := &record{
		Version: recordFormat,
		Goal:    plan.Goal{Handler: plan.Active, Default: true, Shim: "/opt/reapshim/bin/containerd-shim-reap-v2"},
		Address: "/run/containerd/containerd.sock",
		Config:  "/etc/containerd/config.toml",
		Unit:    "containerd.service",
		Dirs:    []string{"/opt/reapshim"},
		Pending: &unfinishedRun{
			Changes:  []plan.Change{{Path: "/a", After: new("new")}, {Path: "/b", Before: new("old")}},
			Mixed:    true,
			Naming:   []string{"/c"},
			Release:  plan.Release{2, 4, 2},
			Handlers: []string{"runc"},
			CNI:      "settings",
		},
	}
	if got, err := parseRecord(new(recordFormat1)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// Nodes hold records like this one too. It has the fields that format 1 began without.
const recordFormat2 = `{
  "version": 2,
  "goal": {
    "handler": "active", "default": true, "init": "on-request",
    "shim": "/r/data/reapshim/bin/containerd-shim-reap-v2",
    "otherShim": "/opt/reapshim/bin/containerd-shim-reap-v2"
  },
  "binDirGiven": true,
  "pending": {"initChosen": true}
}`

func TestRecordOfFormat2OpensWhole(t *testing.T) {
	want := &record{
		Version: recordFormat,
		Goal: plan.Goal{
			Handler: plan.Active, Default: true, Init: plan.InitOnRequest,
			Shim:      "/r/data/reapshim/bin/containerd-shim-reap-v2",
			OtherShim: "/opt/reapshim/bin/containerd-shim-reap-v2",
		},
		BinDirGiven: true,
		Pending:     &unfinishedRun{InitChosen: true},
	}
	if got, err := parseRecord(new(recordFormat2)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnUnusualDirectoryCountsAsChosen(t *testing.T) {
	for dir, want := range map[string]bool{"/opt/reapshim/bin": false, "/r/data/reapshim/bin": false, "/r/data/v1/bin": true, "/usr/local/bin": true} {
		for _, format := range []int{1, 2} {
			text := fmt.Sprintf(`{"version": %d, "goal": {"shim": "%s/containerd-shim-reap-v2"}}`, format, dir)
			if got, err := parseRecord(&text); err != nil || got.BinDirGiven != want {
				t.Errorf("%s: got %+v, %v", text, got, err)
			}
		}
	}
}
