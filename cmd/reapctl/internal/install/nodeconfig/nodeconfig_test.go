package nodeconfig

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	first  = "grace = \"1m\"\n"
	second = "grace = \"2m\"\n"
	byHand = "\ufeff# mine\r\nreport-only = true\r\n"
	stop   = "disabled = true\n"
	broken = "grace =\n"
)

// withLine adds the installer's line.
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

// pod is a step with folders of its own.
type pod struct {
	*step
	t *testing.T
}

// newPod takes a folder that stands for the node.
func newPod(t *testing.T, node, mode string) pod {
	t.Helper()
	s := newStep()
	s.mode = mode
	s.dir = filepath.Join(node, "reapshim")
	s.claimPath = filepath.Join(node, "claim")
	s.progress = io.Discard
	var err error
	s.etc, err = os.OpenRoot(t.TempDir())
	must(t, err)
	s.values, err = os.OpenRoot(t.TempDir())
	must(t, err)
	return pod{s, t}
}

func (p pod) give(v values) {
	if v.Mode == "" {
		v.Mode = p.mode
	}
	data, _ := json.Marshal(v)
	must(p.t, p.values.WriteFile("new", data, 0o644))
	must(p.t, p.values.Rename("new", valuesName))
}

func (p pod) path() string   { return filepath.Join(p.dir, configName) }
func (p pod) onNode() string { return read(p.path()) }
func (p pod) inPod() string  { return read(filepath.Join(p.etc.Name(), "reapshim", configName)) }
func (p pod) pass() error    { return p.run(p.read()) }

func (p pod) edit(text string) {
	must(p.t, os.MkdirAll(p.dir, 0o755))
	must(p.t, os.WriteFile(p.path(), []byte(text), 0o644))
}

func TestStep(t *testing.T) {
	edited := "collect = 'off'\n" + stamp(first)
	onlyLine, _ := plan.ReportOnly(nil, true)
	const unbraked = "report-only = false\n"
	for name, c := range map[string]struct {
		mode, before string
		values       values
		// after is the node's file. The agent has the same, unless agent is set or there is a refusal.
		after, agent, refusal string
		saved, shimsLeft      bool
	}{
		"no values, no file":         {mode: modeInstall},
		"no values, a file by hand":  {mode: modeInstall, before: byHand, after: byHand},
		"first values":               {mode: modeInstall, values: values{NodeConfig: first}, after: stamp(first)},
		"new values":                 {mode: modeInstall, before: stamp(first), values: values{NodeConfig: second}, after: stamp(second)},
		"values taken away":          {mode: modeInstall, before: stamp(first)},
		"bad values":                 {mode: modeInstall, before: stamp(first), values: values{NodeConfig: "grace = 5\n"}, after: stamp(first), refusal: `nodeConfig: line 1: key "grace"`},
		"values that only just fit":  {mode: modeInstall, values: values{NodeConfig: strings.Repeat("\n", settings.MaxSize-100)}, refusal: "larger than the limit"},
		"a file by hand":             {mode: modeInstall, before: byHand, values: values{NodeConfig: first}, after: byHand, refusal: "replaceNodeFiles"},
		"a file by hand, replaced":   {mode: modeInstall, before: byHand, values: values{NodeConfig: first, ReplaceNodeFiles: true}, after: stamp(first), saved: true},
		"edits outlast a restart":    {mode: modeInstall, before: edited, values: values{NodeConfig: first, ReplaceNodeFiles: true}, after: edited},
		"edits meet new values":      {mode: modeInstall, before: edited, values: values{NodeConfig: second}, after: edited, refusal: "by hand"},
		"the installer's line stays": {mode: modeInstall, before: withLine(stamp(first)), values: values{NodeConfig: second}, after: withLine(stamp(second))},
		"the installer's file":       {mode: modeInstall, before: *onlyLine, values: values{NodeConfig: first}, after: withLine(stamp(first))},
		"only that line is left":     {mode: modeInstall, before: withLine(stamp(first)), after: *onlyLine},

		"an emergency stop":        {mode: modeInstall, before: stop, values: values{NodeConfig: first, ReplaceNodeFiles: true}, after: stop},
		"agent, an emergency stop": {mode: modeAgent, before: stop, values: values{NodeConfig: first, ReplaceNodeFiles: true}, after: stop},
		"that line taken out":      {mode: modeInstall, before: "\n", values: values{NodeConfig: first}, after: stamp(first)},
		"the chart's own disabled": {mode: modeInstall, before: stamp(stop), values: values{NodeConfig: first}, after: stamp(first)},
		"uninstall, and disabled":  {mode: modeUninstall, before: stamp(first), values: values{NodeConfig: stop}, after: chartLine + stamp(first), shimsLeft: true},

		"brake":                          {mode: modeInstall, values: values{ReportOnly: true}, after: chartLine},
		"brake lifted":                   {mode: modeInstall, before: chartLine},
		"brake, on a file by hand":       {mode: modeInstall, before: first, values: values{ReportOnly: true}, after: chartLine + first},
		"brake lifted from that file":    {mode: modeInstall, before: chartLine + first, after: first},
		"brake, on edits":                {mode: modeInstall, before: edited, values: values{NodeConfig: first, ReportOnly: true}, after: chartLine + edited},
		"brake, on a broken file":        {mode: modeInstall, before: broken, values: values{ReportOnly: true}, after: chartLine + broken},
		"brake, that the file has":       {mode: modeInstall, before: byHand, values: values{ReportOnly: true}, after: byHand},
		"brake, that the file denies":    {mode: modeInstall, before: unbraked, values: values{ReportOnly: true}, after: chartLine + unbraked, refusal: "report-only = false"},
		"brake of an earlier chart":      {mode: modeInstall, before: withLine(stamp(first)), values: values{NodeConfig: first, ReportOnly: true}, after: chartLine + stamp(first)},
		"brake, with refused values":     {mode: modeInstall, before: second, values: values{NodeConfig: first, ReportOnly: true}, after: chartLine + second, refusal: "by hand"},
		"brake stays for refused values": {mode: modeInstall, before: chartLine + second, values: values{NodeConfig: first}, after: chartLine + second, refusal: "by hand"},

		"uninstall":                 {mode: modeUninstall, before: chartLine + stamp(first), values: values{NodeConfig: first, ReportOnly: true}},
		"uninstall, with pods left": {mode: modeUninstall, before: chartLine + stamp(first), after: chartLine + stamp(first), shimsLeft: true},
		"uninstall, and a brake":    {mode: modeUninstall, before: stamp(first), values: values{ReportOnly: true}, after: chartLine + stamp(first), shimsLeft: true},
		"uninstall, with edits":     {mode: modeUninstall, before: edited, after: edited},
		"an uninstall is coming":    {mode: modeInstall, before: chartLine + stamp(first), values: values{Mode: modeUninstall}, after: chartLine + stamp(first)},
		"the mode agent is coming":  {mode: modeInstall, before: stamp(first), values: values{Mode: modeAgent, ReportOnly: true}, after: stamp(first), agent: chartLine + stamp(first)},

		"agent, no values":            {mode: modeAgent, before: chartLine + stamp(first), after: chartLine + stamp(first)},
		"agent, values":               {mode: modeAgent, values: values{NodeConfig: first}, agent: stamp(first)},
		"agent, a file by hand":       {mode: modeAgent, before: byHand, values: values{NodeConfig: first}, after: byHand, refusal: "by hand"},
		"agent, that file replaced":   {mode: modeAgent, before: byHand, values: values{NodeConfig: first, ReplaceNodeFiles: true}, after: byHand, agent: stamp(first)},
		"agent, the installer's line": {mode: modeAgent, before: *onlyLine, values: values{NodeConfig: first}, after: *onlyLine, agent: withLine(stamp(first))},
		"agent, brake":                {mode: modeAgent, before: second, values: values{ReportOnly: true}, after: second, agent: chartLine + second},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, t.TempDir(), c.mode)
			p.shimIsNeeded = func() bool { return c.shimsLeft }
			p.give(c.values)
			if c.before != "" {
				p.edit(c.before)
			}
			for range 2 {
				for _, err := range []error{p.pass(), p.lastRefusal()} {
					if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
						t.Fatalf("got %v, want the refusal %q", err, c.refusal)
					}
				}
			}
			if _, err := os.Stat(p.dir); p.onNode() != c.after || (err == nil) != (c.after != "") {
				t.Errorf("the node has %q (%v), want %q", p.onNode(), err, c.after)
			}
			want := c.after
			if c.refusal != "" {
				want = stopText
			} else if c.agent != "" {
				want = c.agent
			}
			if p.inPod() != want {
				t.Errorf("the agent has %q, want %q", p.inPod(), want)
			}
			if saved, _ := filepath.Glob(p.path() + ".saved-*"); (len(saved) == 1 && read(saved[0]) == c.before) != c.saved {
				t.Errorf("saved: %q", saved)
			}
		})
	}
}

func TestWhatCannotBeReadStopsTheAgent(t *testing.T) {
	if _, err := settings.Parse([]byte(stopText)); err == nil || !strings.Contains(err.Error(), "see-the-log-of-the-container-settings") {
		t.Errorf("the agent would say: %v", err)
	}
	p := newPod(t, t.TempDir(), modeAgent)
	if err := p.pass(); err == nil || p.inPod() != stopText {
		t.Errorf("without values: %v, and the agent has %q", err, p.inPod())
	}
	p.give(values{})
	must(t, os.Mkdir(p.dir, 0o755))
	must(t, os.Symlink("not-mounted-yet", p.path()))
	if err := p.pass(); err != nil || p.inPod() != stopText {
		t.Errorf("with a broken link: %v, and the agent has %q", err, p.inPod())
	}
}

func TestAFileWrittenAfterTheValuesIsNotReplaced(t *testing.T) {
	for _, mode := range []string{modeAgent, modeInstall} {
		p := newPod(t, t.TempDir(), mode)
		p.edit(second)
		p.give(values{NodeConfig: first, ReplaceNodeFiles: true})
		must(t, p.pass())
		p.edit(byHand)
		if err := p.pass(); err == nil || p.onNode() != byHand || p.inPod() != stopText {
			t.Errorf("%s: %v, the node has %q, and the agent %q", mode, err, p.onNode(), p.inPod())
		}
	}
}

func TestAPodWithOldValuesDoesNotLiftANewBrake(t *testing.T) {
	node := t.TempDir()
	old, next := newPod(t, node, modeInstall), newPod(t, node, modeInstall)
	old.give(values{NodeConfig: first})
	must(t, old.pass())
	next.give(values{NodeConfig: second, ReportOnly: true})
	must(t, next.pass())
	must(t, old.pass())
	old.arrival = nil // as when its container restarts
	must(t, old.pass())
	if want := chartLine + stamp(second); old.onNode() != want || old.inPod() != want {
		t.Errorf("the node has %q, and the old agent %q", old.onNode(), old.inPod())
	}

	// The upgrade was taken back before the old pod saw it.
	long := time.Now().Add(-2 * claimTime)
	must(t, os.Chtimes(old.claimPath, long, long))
	must(t, old.pass())
	if old.onNode() != stamp(first) {
		t.Errorf("in the end the node has %q", old.onNode())
	}
}

func TestAnAgentStopsWhenTheValuesNoLongerAskItToCollect(t *testing.T) {
	for _, mode := range []string{modeAgent, modeInstall} {
		p := newPod(t, t.TempDir(), mode)
		p.agentCollects = true
		p.give(values{Collect: true, ReportOnly: true})
		must(t, p.pass())
		if got := p.inForce(values{Mode: mode}); got != "In force: report-only." {
			t.Errorf("%s: the log says %q", mode, got)
		}
		p.give(values{Mode: modeInstall})
		must(t, p.pass())
		if !saysDisabled(p.inPod()) || p.onNode() != "" {
			t.Errorf("%s: the agent has %q, and the node %q", mode, p.inPod(), p.onNode())
		}
	}
}

func TestFollow(t *testing.T) {
	p := newPod(t, t.TempDir(), modeAgent)
	p.give(values{ReportOnly: true})
	ctx, cancel := context.WithCancel(t.Context())
	var following sync.WaitGroup
	following.Go(func() { p.follow(ctx) })
	defer following.Wait()
	defer cancel()
	await := func(want string) {
		t.Helper()
		if !testwait.Until(time.Minute, func() bool { return p.inPod() == want }) {
			t.Fatalf("the agent has %q, want %q", p.inPod(), want)
		}
	}
	await(chartLine)
	p.edit(second)
	await(chartLine + second)
	p.give(values{NodeConfig: first})
	await(stopText)
	must(t, os.Remove(p.path()))
	await(stamp(first))
}
