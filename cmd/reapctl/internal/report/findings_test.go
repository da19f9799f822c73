package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

func TestFindingFitsTheCase(t *testing.T) {
	type c = record.Target
	type p = model.Pile
	for name, test := range map[string]struct {
		edit          func(*c, *p)
		want, wantNot string
	}{
		"waiting":            {func(*c, *p) {}, "Leaving them for now (few): too few.", "entrypoint"},
		"due":                {func(_ *c, p *p) { p.Due, p.Reason = 2, "leaker" }, "Collecting 2 (leaker)", "Leaving"},
		"skipped":            {func(_ *c, p *p) { p.Skip = &model.Skip{Reason: "traced", Detail: "gdb"} }, "skipped (traced): gdb.", "None"},
		"another shim":       {func(c *c, _ *p) { c.Shim = "runc" }, "does not run under reapshim", "Leaving"},
		"broken config":      {func(c *c, _ *p) { c.ConfigError = "bad" }, "config was broken", "Leaving"},
		"disabled":           {func(c *c, _ *p) { c.Settings = &settings.Settings{Disabled: true} }, "disabled reapshim", "Leaving"},
		"hung shim":          {func(_ *c, p *p) { p.Reason = "" }, "gave no report", "Leaving"},
		"a helper":           {func(_ *c, p *p) { p.FromStartup = true }, "helper & exec program", "signal"},
		"a burst at startup": {func(_ *c, p *p) { p.FromStartup, p.Zombies = true, 50 }, `3 "wc", 47 others`, "entrypoint"},
		"killed":             {func(_ *c, p *p) { p.Children[0].Killed = 3 }, "killing a child", "entrypoint"},
		"orphans":            {func(c *c, p *p) { p.Shape, c.Init.Reason = model.Orphans, "seccomp" }, "left out (seccomp)", "waitpid"},
		"a steady leaker between two collections": {func(c *c, p *p) {
			p.PerMinute, c.Pids = 20, model.Pids{Used: 260, Limit: 300}
			c.Totals, c.LastCollected = &model.Totals{Collected: 2215}, &model.Exit{ParentName: "server"}
		}, "grows by about 20 a minute. The pids limit of 300 is reached in about 2 minutes if nothing is collected. Keeping the leak in check", "too few"},
		"a full pod":  {func(c *c, _ *p) { c.PodPids = model.Pids{Used: 300, Limit: 300} }, "pod's pids limit of 300 is used up", "reached"},
		"a probe":     {func(_ *c, p *p) { p.PID, p.Shape, p.Children[0].Name = 1, model.Orphans, "timeout" }, "exec probe", "waitpid"},
		"refused":     {func(c *c, _ *p) { c.Refusal = &model.Skip{Detail: "a typo"} }, "collects nothing here: a typo.", "reapctl collect "},
		"by an agent": {func(c *c, _ *p) { c.Shim, c.Agent = "runc", true }, "Leaving them for now", "None"},
		"collected before": {func(c *c, _ *p) {
			c.Totals, c.LastCollected = &model.Totals{Collected: 8}, &model.Exit{ParentName: "server"}
		}, "So far 8 have been collected", "None"},
	} {
		container := c{Shim: record.OurShim, Census: &model.Census{Parents: []p{{
			Name: "server", Zombies: 3, Shape: model.Neglected, Reason: "few", Detail: "too few",
			Children: []model.Children{{Name: "wc", Count: 3}},
		}}}}
		test.edit(&container, &container.Parents[0])
		findings := Findings(container, OnNode)
		if len(findings) != 1 || findings[0].Program != "server" {
			t.Errorf("%s: %+v, want one finding about the server", name, findings)
			continue
		}
		text := strings.Join([]string{findings[0].What, findings[0].Outlook, findings[0].Action, findings[0].Fix, findings[0].Next}, " ")
		if !strings.Contains(text, test.want) || strings.Contains(text, test.wantNot) {
			t.Errorf("%s: want %q and not %q in: %s", name, test.want, test.wantNot, text)
		}
	}
}

func TestHowACollectionEnds(t *testing.T) {
	for name, test := range map[string]struct {
		outcomes []record.Outcome
		code     exitcode.Code
		want     string
	}{
		"only sandboxes matched": {nil, exitcode.OK, "No container holds zombies"},
		"refused":                {[]record.Outcome{{Error: "no"}}, exitcode.Failed, "nothing was collected"},
		"timed out":              {[]record.Outcome{{Error: "not done", CutShort: true}}, exitcode.Failed, "some statuses may be gone"},
		"one of two timed out":   {[]record.Outcome{{}, {Error: "not done", CutShort: true}}, exitcode.Incomplete, "some statuses may be gone"},
	} {
		var d record.Collections
		for _, o := range test.outcomes {
			d.Containers = append(d.Containers, record.Collection{Outcome: o})
		}
		err := CollectionError(d, false)
		if got := fmt.Sprint(Collections(d), err); exitcode.Of(err) != test.code || !strings.Contains(got, test.want) {
			t.Errorf("%s: exit code %d, and %q", name, exitcode.Of(err), got)
		}
	}
}
