package nodeconfig

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	first  = "grace = \"1m\"\n"
	second = "grace = \"2m\"\n"
	byHand = "\ufeff# mine\r\nreport-only = true\r\n"
)

func withLine(text string) string {
	with, _ := plan.ReportOnly(&text, true)
	return *with
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inFolders gives s an empty node and an empty pod.
func inFolders(t *testing.T, s step) step {
	t.Helper()
	s.files = newStep().files
	s.dir = filepath.Join(t.TempDir(), "reapshim")
	s.progress = io.Discard
	var err error
	s.etc, err = os.OpenRoot(t.TempDir())
	must(t, err)
	return s
}

func TestStep(t *testing.T) {
	const linked = "the node's"
	edited := "disabled = true\n" + stamp(first)
	onlyLine, _ := plan.ReportOnly(nil, true)
	for name, c := range map[string]struct {
		step
		before, wanted   string
		after, agent     string
		refusal          string
		saved, shimsLeft bool
	}{
		"no values, no file":          {step: step{mode: modeInstall}, agent: linked},
		"no values, a file by hand":   {step: step{mode: modeInstall}, before: byHand, after: byHand, agent: linked},
		"first values":                {step: step{mode: modeInstall}, wanted: first, after: stamp(first), agent: linked},
		"new values":                  {step: step{mode: modeInstall}, before: stamp(first), wanted: second, after: stamp(second), agent: linked},
		"values taken away":           {step: step{mode: modeInstall}, before: stamp(first), agent: linked},
		"bad values":                  {step: step{mode: modeInstall}, before: stamp(first), wanted: "grace = 5\n", after: stamp(first), refusal: `nodeConfig: line 1: key "grace"`},
		"values that only just fit":   {step: step{mode: modeInstall}, wanted: strings.Repeat("\n", settings.MaxSize-70), refusal: "larger than the limit"},
		"a file by hand":              {step: step{mode: modeInstall}, before: byHand, wanted: first, after: byHand, refusal: "replaceNodeFiles"},
		"a file by hand, replaced":    {step: step{mode: modeInstall, mayReplace: true}, before: byHand, wanted: first, after: stamp(first), agent: linked, saved: true},
		"edits outlast a restart":     {step: step{mode: modeInstall, mayReplace: true}, before: edited, wanted: first, after: edited, agent: linked},
		"edits meet new values":       {step: step{mode: modeInstall}, before: edited, wanted: second, after: edited, refusal: "by hand"},
		"the installer's line stays":  {step: step{mode: modeInstall}, before: withLine(stamp(first)), wanted: second, after: withLine(stamp(second)), agent: linked},
		"the installer's file":        {step: step{mode: modeInstall}, before: *onlyLine, wanted: first, after: withLine(stamp(first)), agent: linked},
		"only that line is left":      {step: step{mode: modeInstall}, before: withLine(stamp(first)), after: *onlyLine, agent: linked},
		"uninstall":                   {step: step{mode: modeUninstall}, before: stamp(first), wanted: first, agent: linked},
		"uninstall, with pods left":   {step: step{mode: modeUninstall}, before: stamp(first), after: stamp(first), agent: linked, shimsLeft: true},
		"uninstall, with edits":       {step: step{mode: modeUninstall}, before: edited, after: edited, agent: linked},
		"agent, no values":            {step: step{mode: modeAgent}, before: stamp(first), after: stamp(first), agent: linked},
		"agent, values":               {step: step{mode: modeAgent}, wanted: first, agent: first},
		"agent, a file by hand":       {step: step{mode: modeAgent}, before: byHand, wanted: first, after: byHand, refusal: "by hand"},
		"agent, that file replaced":   {step: step{mode: modeAgent, mayReplace: true}, before: byHand, wanted: first, after: byHand, agent: first},
		"agent, the installer's line": {step: step{mode: modeAgent}, before: *onlyLine, wanted: first, after: *onlyLine, agent: withLine(first)},
		"agent, report-only":          {step: step{mode: modeAgent, reportOnly: true}, before: second, after: second, agent: withLine(second)},
	} {
		t.Run(name, func(t *testing.T) {
			s := inFolders(t, c.step)
			s.files[0].wanted = c.wanted
			s.anyShimRuns = func() bool { return c.shimsLeft }
			path := filepath.Join(s.dir, configName)
			if c.before != "" {
				must(t, os.Mkdir(s.dir, 0o755))
				must(t, os.WriteFile(path, []byte(c.before), 0o644))
			}

			// An init container runs again when its node has rebooted.
			for range 2 {
				if err := s.run(); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
					t.Fatalf("got %v, want the refusal %q", err, c.refusal)
				}
			}
			if _, err := os.Stat(s.dir); read(path) != c.after || (err == nil) != (c.after != "") {
				t.Errorf("the node has %q (%v), want %q", read(path), err, c.after)
			}
			agent := linked
			if target, _ := s.etc.Readlink("reapshim"); target != nodeRoot+s.dir {
				agent = read(filepath.Join(s.etc.Name(), "reapshim", configName))
			}
			if agent != c.agent {
				t.Errorf("the agent has %q, want %q", agent, c.agent)
			}
			if saved, _ := filepath.Glob(path + ".saved-*"); (len(saved) == 1 && read(saved[0]) == c.before) != c.saved {
				t.Errorf("saved: %q", saved)
			}
		})
	}
}

func TestAFileThatCannotBeCopiedIsNotLeftOut(t *testing.T) {
	s := inFolders(t, step{mode: modeAgent})
	must(t, os.Mkdir(s.dir, 0o755))
	must(t, os.Symlink("not-mounted-yet", filepath.Join(s.dir, configName)))
	must(t, s.run()) // the agent reads the node's own file, and finds it broken

	s.files[1].wanted = "[[unit]]\nname = \"api\"\n"
	if err := s.run(); err == nil || !strings.Contains(err.Error(), "not-mounted-yet") {
		t.Errorf("got %v, so the agent would collect by the defaults", err)
	}
}
