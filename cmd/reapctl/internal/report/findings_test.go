package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// server is a container under our shim whose "server" holds 30 children of its own.
func server() record.Target {
	return record.Target{
		Identity: record.Identity{ID: "c1", Name: "app", Pod: record.Pod{Namespace: "shop", Name: "web"}},
		Shim:     record.OurShim, Init: model.InitDecision{Reason: "not-asked"}, Settings: new(settings.Default()),
		Census: &model.Census{Zombies: 30, Parents: []model.Pile{{
			PID: 1, Name: "server", Zombies: 30, Shape: model.Neglected, Reason: "unproven", Detail: "it may yet wait",
			Children: []model.Children{{Name: "wc", Count: 30}}, Origin: model.Origin{Cause: model.OwnChildren},
		}}},
	}
}

func proven(p *model.Pile) { p.Evidence = map[model.Evidence]uint64{model.NoPidfd: 30} }

// collected moves the pile to Cleared.
func collected(c *record.Target) {
	c.Totals = &model.Totals{Collected: 30}
	c.Cleared = c.Parents
	c.Parents = nil
	c.Zombies = 0
}

func rehearse(c *record.Target, f model.Forecast) {
	c.Settings = &settings.Settings{Collect: settings.CollectOff, LeftAlone: "report-only", Rehearsal: settings.CollectAuto}
	c.Parents[0].Reason = "left-alone"
	c.Parents[0].Forecast = &f
}

func byTimeout(p *model.Pile) {
	p.Shape = model.Orphans
	p.Children[0].Name = "timeout"
	p.Origin = model.Origin{Cause: model.Exec, Chains: []model.Chain{{Names: []string{"timeout"}, Exec: []string{"timeout", "redis-cli"}}}}
}

var redisProbes = []record.Probe{
	{Kind: "liveness", Command: []string{"redis-cli", "-a", "hunter2", "ping"}},
	{Kind: "readiness", Command: []string{"timeout", "1", "redis-cli", "-a", "hunter2", "ping"}},
}

func TestFindingFitsTheCase(t *testing.T) {
	type c = record.Target
	type p = model.Pile
	const leaking, holding, contained = record.Leaking, record.Holding, record.Contained
	for name, test := range map[string]struct {
		edit          func(*c, *p)
		verdict       record.Verdict
		want, wantNot string
	}{
		"a batch":       {func(*c, *p) {}, holding, "It may yet wait for them", "does not wait"},
		"due":           {func(_ *c, p *p) { p.Due, p.Reason = 20, "leaker" }, contained, "Collecting 20 (leaker)", "Leaving"},
		"skipped":       {func(_ *c, p *p) { proven(p); p.Skip = &model.Skip{Reason: "traced", Detail: "gdb"} }, leaking, "skipped (traced): gdb.", "None"},
		"another shim":  {func(c *c, p *p) { proven(p); c.Shim = "runc" }, leaking, "does not run under reapshim", "Leaving"},
		"broken config": {func(c *c, _ *p) { c.ConfigError = "bad" }, holding, "until the node's config is mended", "created"},
		"disabled":      {func(c *c, _ *p) { c.Settings.Disabled = true }, holding, "disables reapshim", "created"},
		"hung shim":     {func(_ *c, p *p) { p.Reason = "" }, holding, "gave no report", "Leaving"},
		"refused":       {func(c *c, _ *p) { c.Refusal = &model.Skip{Detail: "a typo"} }, holding, "collects nothing here: a typo.", "reapctl collect "},
		"by an agent":   {func(c *c, _ *p) { c.Shim, c.Agent = "runc", true }, holding, "Leaving them for now", "does not run under"},
		"killed":        {func(_ *c, p *p) { p.Children[0].Killed = 30 }, holding, "killing a child", "entrypoint"},
		"for days":      {func(_ *c, p *p) { p.SpanSeconds = 3 * 86400 }, leaking, "adding to them for 3 days", "as a batch does"},

		"its own children": {func(_ *c, p *p) { proven(p); p.Language = language.Ruby }, leaking, language.Advice(language.Ruby) + " No init helps.", "orphans"},
		"a batch beside a probe's orphans": {func(_ *c, p *p) {
			p.Reason, p.Evidence = "evidence", map[model.Evidence]uint64{model.Adopted: 2}
		}, holding, "It may yet wait", "does not wait"},
		"a batch beside one forgotten child": {func(_ *c, p *p) {
			p.Reason, p.Evidence = "evidence", map[model.Evidence]uint64{model.NoPidfd: 1}
		}, holding, "It may yet wait", "does not wait"},
		"a child that is about to be reaped": {func(c *c, gone *p) {
			proven(gone)
			collected(c)
			c.Parents = []p{{Name: "server", Zombies: 1, Children: []model.Children{{Name: "find", Count: 1}}}}
		}, contained, `has left 30 zombies (30 "wc")`, "find"},
		"an entrypoint's": {func(_ *c, p *p) { p.Cause, p.Zombies = model.Entrypoint, 1; proven(p) }, holding, "were left by an entrypoint", "Wait for every"},
		"perhaps an entrypoint's": {func(_ *c, p *p) {
			p.Cause, p.Shape, p.Zombies, p.FromStartup = "", model.Either, 1, true
		}, holding, "may have been left by an entrypoint", "does not wait"},
		"helpers": {func(c *c, p *p) {
			p.Origin = model.Origin{Cause: model.Helpers, Chains: []model.Chain{{Names: []string{"server", "git", "ssh"}}}}
			collected(c)
		}, contained, "(server → git → ssh)", "Wait for every"},
		"orphans without an init": {func(c *c, p *p) { p.Cause, p.Reason, c.Init.Reason = model.AnyOrphans, "off", "seccomp" }, leaking, "left out (seccomp)", "Wait for every"},
		"a subreaper's":           {func(_ *c, p *p) { p.Cause, p.PID = model.AnyOrphans, 7 }, holding, "No init helps", "An init cures"},
		"one dead daemon":         {func(_ *c, p *p) { p.Cause, p.Zombies = model.AnyOrphans, 1 }, holding, "kill -0, and only an init", "harmless"},
		"a known probe":           {func(c *c, p *p) { byTimeout(p); c.Probes = redisProbes; collected(c) }, contained, "the readiness probe `timeout 1 redis-cli ...` leaves", "liveness"},
		"an unknown probe":        {func(c *c, p *p) { byTimeout(p); collected(c) }, contained, "orphans of `timeout ... redis-cli`, which is run in the container from outside", "Wait for every"},
		"no probe fits":           {func(c *c, p *p) { byTimeout(p); c.Probes = redisProbes[:1]; collected(c) }, contained, "but not as an exec probe", "liveness"},
		"a health check": {func(c *c, p *p) {
			byTimeout(p)
			p.Origin = model.Origin{Cause: model.LikelyExec}
			c.Pod, c.Shim, p.Reason = record.Pod{}, "runc", ""
			c.Probes = []record.Probe{{Kind: "healthcheck", Command: []string{"/bin/sh", "-c", "timeout 5 wget http://me:hunter2@x"}}}
		}, leaking, "the health check `/bin/sh -c timeout 5 wget ...`", "timeoutSeconds"},

		"a rehearsed leak": {func(c *c, p *p) {
			proven(p)
			rehearse(c, model.Forecast{WouldCollect: 30, Reason: "evidence", Detail: "it will never wait"})
		}, leaking, "Without it, reapshim would have collected 30 of 30 (evidence): it will never wait.", "reapctl collect"},
		"a rehearsed batch": {func(c *c, _ *p) {
			rehearse(c, model.Forecast{Reason: "unproven", Detail: "it may yet wait"})
		}, holding, "Without it, reapshim would leave them (unproven)", "would have collected"},

		"between two collections": {func(c *c, p *p) {
			c.Pids, c.Cleared = model.Pids{Used: 260, Limit: 300}, []model.Pile{*p}
			c.Cleared[0].PerMinute = 20
		}, contained, "about 20 a minute. If none were collected or waited for, they would fill the pids limit of 300 in about 2 minutes.", "Leaving"},
		"a shim of an earlier release": {func(c *c, _ *p) {
			c.Parents, c.LastCollected = nil, &model.Exit{ParentName: "server", Name: "wc"}
			c.Totals = &model.Totals{Collected: 8, CollectedOn: map[model.Evidence]uint64{model.NoEvidence: 8}}
		}, contained, "has collected 8 zombies", "does not wait"},
		"a full pod": {func(c *c, _ *p) { c.PodPids = model.Pids{Used: 100, Limit: 100} }, leaking, "every fork fails. That limit is the kubelet's podPidsLimit; pods must be recreated", "would fill"},
		"memory comes first": {func(c *c, p *p) {
			p.PerMinute, c.Pids, c.Ceiling = 10, model.Pids{Used: 40, Limit: 4000}, model.Ceiling{Name: "a memory limit of 64 MiB", Room: 600, Memory: true}
		}, holding, "fill a memory limit of 64 MiB in about 60 minutes, and the container would be killed", "pids limit"},
		"no limit": {func(_ *c, p *p) { p.PerMinute = 10 }, holding, "podPidsLimit sets one; pods must be recreated", "would fill"},
	} {
		container := server()
		test.edit(&container, &container.Parents[0])
		findings := Findings(container, OnNode)
		if len(findings) != 1 || findings[0].Program != "server" || findings[0].Verdict != test.verdict {
			t.Errorf("%s: %+v, want one finding about the server that is %s", name, findings, test.verdict)
			continue
		}
		f := findings[0]
		text := sentences(f.What, f.Outlook, f.Action, f.Fix, f.Next)
		if !strings.Contains(text, test.want) || strings.Contains(text, test.wantNot) {
			t.Errorf("%s: want %q and not %q in: %s", name, test.want, test.wantNot, text)
		}
		event := EventMessage(container, Topics(container)[0], "")
		if !strings.Contains(event, f.What) || !strings.Contains(event, "Fix: "+f.Fix[:40]) || !strings.Contains(event, "Next, on the node: reapctl ") {
			t.Errorf("%s: the event does not say what explain says: %s", name, event)
		}
		var document strings.Builder
		if err := JSON(&document, record.Explanation{Target: container, Findings: findings}); err != nil || strings.Contains(event+document.String(), "hunter2") {
			t.Errorf("%s: a password is shown (%v): %s %s", name, err, event, &document)
		}
	}
}

func TestALeakThatWasCollectedIsNotHeldAgainstABatch(t *testing.T) {
	c := server()
	forgotten := c.Parents[0]
	forgotten.Children = []model.Children{{Name: "notify", Count: 30}}
	proven(&forgotten)
	c.Cleared = []model.Pile{forgotten}
	f := Findings(c, OnNode)
	if len(f) != 2 || f[0].Verdict != record.Holding || f[1].Verdict != record.Contained || !strings.Contains(f[1].What, "does not wait") {
		t.Errorf("got %+v", f)
	}
}

func TestLikeWorkersAreOneFinding(t *testing.T) {
	c := server()
	c.Parents = slices.Repeat(c.Parents, 28)
	worker := record.Process{Name: "server", Zombies: []record.ZombieGroup{{Name: "wc", Count: 30}}}
	e := []record.Explanation{{Target: c, Processes: []record.Process{{PID: 1, Name: "master", Children: slices.Repeat([]record.Process{worker}, 28)}}}}
	if err := AddFindings(e, OnNode); err != nil {
		t.Fatal(err)
	}
	text := Explanations(e)
	for _, want := range []string{"└─ 28 x server", "└─ 840 x wc <defunct>", `28 processes named "server" hold 840 zombies (840 "wc")`} {
		if !strings.Contains(text, want) || strings.Count(text, "\n") > 25 {
			t.Fatalf("want %q on a short page:\n%s", want, text)
		}
	}
	if c.Parents[0].Children[0].Count != 30 {
		t.Error("the record has been changed")
	}
}

func TestTheLineComesLast(t *testing.T) {
	c := server()
	proven(&c.Parents[0])
	call := model.CallSite{Callee: "exec.Cmd.Start", Function: "main.count", File: "/src/main.go", Line: 42}
	const line = "/src/main.go:42, where main.count calls exec.Cmd.Start"
	for calls, want := range map[int]string{1: "Line: " + line, 8: "Line: 8 candidates, the likeliest first: " + line} {
		c.Parents[0].Source = model.Source{Language: language.Go, Starts: slices.Repeat([]model.CallSite{call}, calls)}
		gone := c
		gone.Census = new(*c.Census)
		collected(&gone)
		for _, target := range []record.Target{c, gone} {
			page := strings.Join(strings.Fields(Explanations([]record.Explanation{{Target: target, Findings: Findings(target, OnNode)}})), " ")
			event := EventMessage(target, Topics(target)[0], "")
			if !strings.Contains(page, want) || !strings.HasSuffix(page, line) || !strings.Contains(event, want) {
				t.Errorf("want %q in both:\n%s\n%s", want, page, event)
			}
		}
	}
}

func TestALongEventKeepsItsFixAndNextStep(t *testing.T) {
	c := server()
	c.Parents[0].Detail = strings.Repeat("long ", 200)
	event := EventMessage(c, Topics(c)[0], strings.Repeat("news ", 100))
	if len(event) > MaxEventMessage || !strings.Contains(event, "Fix: None, if") || !strings.HasSuffix(event, "reapctl explain shop/web/app") {
		t.Errorf("%d bytes: %s", len(event), event)
	}
}

func TestARehearsalShowsInStatusAndInADryRun(t *testing.T) {
	leak, batch := server(), server()
	proven(&leak.Parents[0])
	rehearse(&leak, model.Forecast{WouldCollect: 30, Reason: "evidence", Detail: "it will never wait"})
	rehearse(&batch, model.Forecast{Reason: "unproven", Detail: "it may yet wait"})
	batch.ID = "c2"
	batch.WaitedAfterAll = 5
	batch.ForkRecordError = "permission denied"
	var out strings.Builder
	if err := Status(&out, record.Status{Containers: []record.Target{batch, leak}}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []record.Target{leak, batch} {
		outcome := record.Outcome{DryRun: true, Collection: model.Collection{Zombies: 30, Parents: []model.CollectedPile{{Pile: c.Parents[0]}}}}
		d := record.Collections{Containers: []record.Collection{{Outcome: outcome}}}
		out.WriteString(Collections(d))
		if err := CollectionError(d, false); err != nil {
			t.Errorf("a dry run ends with: %v", err)
		}
		d.Containers[0].DryRun = false
		if err := CollectionError(d, false); exitcode.Of(err) != exitcode.Found {
			t.Errorf("a refused collection ends with: %v", err)
		}
	}
	for _, want := range []string{
		"leaking, would collect 30", "holding, would collect 0", "30 of 60 zombies, from 1 container: 30 on evidence", "5 zombies that the program then waited for",
		"refuses the record of forks (permission denied)", "reapctl explain c1", "would have collected 30 of 30 (evidence)", "would leave them (unproven)",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestExplainLeavesOutSettingsThatDoNothing(t *testing.T) {
	for want, edit := range map[string]func(*record.Target){
		"init collect grace":             func(*record.Target) {},
		"init signals collect grace":     func(c *record.Target) { c.Init.Injected = true },
		"collect grace":                  func(c *record.Target) { c.Shim, c.Agent = "runc", true },
		"init collect":                   func(c *record.Target) { c.Settings.Collect = settings.CollectOff },
		"init collect grace max-zombies": func(c *record.Target) { c.Settings.Collect = settings.CollectBounded },
	} {
		c := server()
		edit(&c)
		keys := slices.DeleteFunc([]string{"init", "signals", "collect", "grace", "max-zombies"}, func(key string) bool {
			return !matters(settings.Origin{Key: key, From: "the default"}, c)
		})
		if got := strings.Join(keys, " "); got != want {
			t.Errorf("got %s, want %s", got, want)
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
