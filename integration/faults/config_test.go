//go:build faults

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// Every shim of the node reads the config, so nothing here is parallel.
func TestNodeConfig(t *testing.T) {
	content := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o644) }
	}
	once := []stage{launching}
	for _, broken := range []struct {
		name   string
		stages []stage
		make   func(path string) error
	}{
		{"cut-short", wholeLife, content(`init = "nev`)},
		{"unknown-key", once, content(`inti = "never"`)},
		{"bad-value", once, content(`grace = "-1s"`)},
		{"zeros", once, content(strings.Repeat("\x00", 4096))},
		{"deeply-nested", once, content("init = " + strings.Repeat("[", 60_000))},
		{"endless", once, func(path string) error { return os.Symlink("/dev/zero", path) }},
		{"link-to-itself", once, func(path string) error { return os.Symlink(path, path) }},
		{"folder", once, func(path string) error { return os.Mkdir(path, 0o755) }},
		{"fifo", once, func(path string) error { return unix.Mkfifo(path, 0o644) }},
	} {
		for _, st := range broken.stages {
			f := fault{oursOnly: true, meanwhile: stillReaps, strike: func(s *scene) {
				node.Must(s.t, os.MkdirAll(filepath.Dir(node.ConfigPath), 0o755))
				node.Must(s.t, broken.make(node.ConfigPath))
				s.t.Cleanup(func() { node.Must(s.t, os.Remove(node.ConfigPath)) })
			}}
			if st == launching { // later, the config has been read already
				f.meanwhile = actsAsStock
			}
			t.Run(broken.name+"/"+st.String(), func(t *testing.T) { f.check(t, st) })
		}
	}
}

func actsAsStock(s *scene) {
	status := loadgen.Status(s.t, s.subject)
	if status.GetInit().GetInjected() || status.GetConfigError() == "" {
		s.t.Errorf("the shim does not own up to a broken config: %v", status)
	}
	node.Eventually(s.t, "the log to name the config", func() bool { return strings.Contains(s.d.LogOf(s.spec.ID), node.ConfigPath) })
}
