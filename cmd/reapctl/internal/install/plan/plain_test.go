package plan

import (
	"errors"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

const (
	shim = "/opt/bin/containerd-shim-reap-v2"
	root = "/etc/config.toml"
	drop = "/etc/conf.d/a.toml"

	oldRuntimes = `plugins."io.containerd.grpc.v1.cri".containerd.runtimes`
	newRuntimes = `plugins."io.containerd.cri.v1.runtime".containerd.runtimes`
)

var (
	v17 = Release{1, 7, 27}
	v20 = Release{2, 0, 2}
	v22 = Release{2, 2, 6}

	handlerOnly = Goal{Handler: Active, Shim: shim}
	asDefault   = Goal{Handler: Active, Default: true, Shim: shim}
	onRequest   = Goal{Handler: Active, Default: true, Init: InitOnRequest, Shim: shim}
	retired     = Goal{Handler: Retired, Shim: shim}
	absent      = Goal{Handler: Absent, Shim: shim}
)

// plainNode takes the root file's text, and then that of a file that it imports.
func plainNode(release Release, texts ...string) Node {
	n := Node{Release: release, Config: root, Loaded: []string{root}, Files: map[string]string{}}
	for i, text := range texts {
		n.Files[[]string{root, drop}[i]] = text
	}
	if len(texts) > 1 {
		n.Loaded = append(n.Loaded, drop)
	}
	return n
}

func apply(n Node, changes []Change) Node {
	n.Files = maps.Clone(n.Files)
	for _, c := range changes {
		delete(n.Files, c.Path)
		if c.After != nil {
			n.Files[c.Path] = *c.After
		}
	}
	return n
}

// reach applies a plan, and checks that planning again finds nothing to do.
func reach(t *testing.T, n Node, goal Goal) Node {
	t.Helper()
	changes, err := Make(n, goal)
	if err != nil {
		t.Fatalf("%+v: %v\n%q", goal, err, n.Files)
	}
	n = apply(n, changes)
	if n.Rendered() {
		n = render(t, n)
	}
	if again, err := Make(n, goal); err != nil || len(again) > 0 {
		t.Fatalf("%+v: a second run gives %q, %v\nfrom %q", goal, apply(n, again).Files, err, n.Files)
	}
	return n
}

// roundTrip goes through every goal, and must end with the bytes it began with.
func roundTrip(t *testing.T, start Node) {
	t.Helper()
	n := start
	for _, goal := range []Goal{handlerOnly, asDefault, handlerOnly, absent, asDefault, retired, absent, onRequest, asDefault, onRequest, handlerOnly, onRequest, absent, onRequest, retired, absent} {
		n = reach(t, n, goal)
		if goal.Handler == Absent && !maps.Equal(n.Files, start.Files) {
			t.Fatalf("uninstall leaves\n%q\nof\n%q", n.Files, start.Files)
		}
	}
}

const dumped = `version = 2
[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
      [` + oldRuntimes + `]
        [` + oldRuntimes + `.runc]
          base_runtime_spec = "/etc/base.json" # kind
          pod_annotations = []
          runtime_path = ""
          runtime_type = "io.containerd.runc.v2"
          [` + oldRuntimes + `.runc.options]
            IoUid = 0
            SystemdCgroup = true
[timeouts]
  "io.containerd.timeout.shim.load" = "5s"
`

var editable = map[string]Node{
	"no file on 1.7":       plainNode(v17),
	"no file on 2.2":       plainNode(v22),
	"empty":                plainNode(v17, ""),
	"no version":           plainNode(v17, "# nothing\ndisabled_plugins = []\nroot = '/data'"),
	"no version on 2.2":    plainNode(v22, "["+oldRuntimes+".runc.options]\nSystemdCgroup = true\n"),
	"dumped":               plainNode(v17, dumped),
	"dumped, on 2.2":       plainNode(v22, dumped),
	"CRLF and BOM":         plainNode(v17, "\ufeff"+strings.ReplaceAll(dumped, "\n", "\r\n")),
	"only options":         plainNode(v22, "version = 3\n["+newRuntimes+".runc.options]\n  systemdcgroup = true"),
	"version 4":            plainNode(Release{2, 4, 2}, "version = 4\n"),
	"dotted keys":          plainNode(v22, "version = 3\n["+newRuntimes+"]\nrunc.options.SystemdCgroup = true\n"),
	"inline options":       plainNode(v22, "version = 3\n["+newRuntimes+".runc]\noptions = { BinaryName = '/bin/crun' }\n"),
	"patterns":             plainNode(v22, "version = 3\n["+newRuntimes+".'runc']\npod_annotations = [ # ours\n 'a/*',\n 'reapshim/*',\n]\n"),
	"stock shim elsewhere": plainNode(v22, "version = 3\n["+newRuntimes+".runc]\nruntime_path = '/x/containerd-shim-runc-v2' # pinned\n"),
	"looks installed":      plainNode(v22, "version = 3\n# ["+newRuntimes+".reap]\nx = '''\n["+newRuntimes+".reap]\n'''\n["+newRuntimes+".reaper]\n"),
	"import on 1.7":        plainNode(v17, "version = 2\n["+oldRuntimes+".runc]\n", dumped),
	"import on 2.2":        plainNode(v22, "version = 2\n", dumped),
}

func TestPlainRoundTrip(t *testing.T) {
	for name, n := range editable {
		t.Run(name, func(t *testing.T) { roundTrip(t, n) })
	}
}

func TestPlainText(t *testing.T) {
	want := strings.NewReplacer(
		`          base_runtime_spec`, `          runtime_path = "`+shim+`" # added by reapctl install`+"\n          base_runtime_spec",
		`pod_annotations = []`, `pod_annotations = ["reapshim/*"]`,
		`          runtime_path = ""`, `#reapctl uninstall restores#           runtime_path = ""`,
	).Replace(dumped) + `
# reapctl install keeps this handler a copy of runc, so make changes there.
[` + oldRuntimes + `.reap]
  base_runtime_spec = "/etc/base.json"
  pod_annotations = ["reapshim/*"]
  runtime_path = "` + shim + `"
  runtime_type = "io.containerd.runc.v2"
[` + oldRuntimes + `.reap.options]
  IoUid = 0
  SystemdCgroup = true
`
	if got := reach(t, editable["dumped"], asDefault).Files[root]; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTheHandlerGoesWhereItTakesEffect(t *testing.T) {
	for name, want := range map[string]string{"import on 1.7": drop, "import on 2.2": root} {
		changes, err := Make(editable[name], handlerOnly)
		if err != nil || len(changes) != 1 || changes[0].Path != want {
			t.Errorf("%s: got %+v, %v; want a change to %s", name, changes, err, want)
		}
	}
}

func TestTheCloneFollowsRunc(t *testing.T) {
	n := reach(t, editable["dumped"], handlerOnly)
	n.Files[root] = strings.Replace(n.Files[root], "IoUid = 0", "IoUid = 7", 1)
	if got := reach(t, n, handlerOnly).Files[root]; strings.Count(got, "IoUid = 7") != 2 {
		t.Errorf("got\n%s", got)
	}
}

func TestLaterEditsStay(t *testing.T) {
	const gpu = "\n# Mine.\n[" + oldRuntimes + ".gpu]\nruntime_type = 'x'\n"
	for name, c := range map[string]struct {
		node Node
		edit func(string) string
		want string // "" for the edit of the text as it first was
	}{
		"appended":  {node: editable["dumped"], edit: func(s string) string { return s + gpu }},
		"prepended": {node: editable["dumped"], edit: func(s string) string { return "oom_score = 1\n" + s }},
		"to CRLF":   {node: editable["dumped"], edit: func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }},
		"a pattern beside ours": {
			editable["dumped"],
			func(s string) string { return strings.Replace(s, `["reapshim/*"]`, `["reapshim/*", "a/*"]`, 1) },
			strings.Replace(dumped, "= []", `= ["a/*"]`, 1),
		},
		"to the file that we created": {
			editable["no file on 1.7"],
			func(s string) string { return s + gpu },
			versionLine(2) + createdNote + "\n" + builtInLines(oldSection.With("runtimes", "runc")) + gpu,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.want == "" {
				c.want = c.edit(c.node.Files[root])
			}
			n := reach(t, c.node, asDefault)
			n.Files[root] = c.edit(n.Files[root])
			if got := reach(t, n, absent).Files[root]; got != c.want {
				t.Errorf("got\n%q\nwant\n%q", got, c.want)
			}
		})
	}
}

func TestUninstallAfterAToolDroppedOurComments(t *testing.T) {
	n := reach(t, editable["dumped"], asDefault)
	tree, _ := tomltext.Decode(n.Files[root])
	rewritten, _ := toml.Marshal(tree)
	n.Files[root] = string(rewritten)

	got, _ := reach(t, n, absent).Handlers()
	if want, _ := editable["dumped"].Handlers(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// Left there, they would name a shim that is gone once the import is removed.
func TestUninstallRemovesWhatAnImportHides(t *testing.T) {
	n := reach(t, editable["dumped"], asDefault)
	n = plainNode(v17, n.Files[root], dumped)
	if got := reach(t, n, absent).Files[root]; got != dumped {
		t.Errorf("uninstall leaves\n%s", got)
	}
}

// A GPU node may describe only its default handler. The built-in runc, which no
// pod uses there, has another cgroup driver than the kubelet.
func TestTheCloneHasTheDefaultHandlersCgroupDriver(t *testing.T) {
	gpu := "version = 3\n[" + newSection.String() + "]\ndefault_runtime_name = 'nvidia'\n" +
		"[" + newRuntimes + ".nvidia.options]\nSystemdCgroup = true\n"
	if _, err := Make(plainNode(v22, gpu), handlerOnly); err == nil || !strings.Contains(err.Error(), "SystemdCgroup") {
		t.Errorf("got %v, want a refusal", err)
	}
	const runc = "[" + newRuntimes + ".runc.options]\nSystemdCgroup = true\n"
	n := reach(t, plainNode(v22, gpu+runc), handlerOnly)
	n.Files[root] = strings.Replace(n.Files[root], runc, "", 1)
	reach(t, n, retired) // uninstall is not refused
}

func TestPlainRefusals(t *testing.T) {
	const v3 = "version = 3\n"
	const section = v3 + `[plugins."io.containerd.cri.v1.runtime".containerd]` + "\n"
	for want, c := range map[string]struct {
		node   Node
		goal   Goal
		byHand bool
	}{
		"version 1":                {plainNode(v17, "[plugins.cri]\n"), handlerOnly, true},
		"handlers are written":     {plainNode(v22, section+"runtimes = { runc = {} }\n"), handlerOnly, true},
		"runc handler is written":  {plainNode(v22, v3+"["+newRuntimes+"]\nrunc = {}\n"), asDefault, true},
		"already has a handler":    {plainNode(v22, v3+"["+newRuntimes+".reap]\nruntime_path = '/usr/bin/containerd-shim-reap-v2'\n"), handlerOnly, false},
		"runtime_type":             {plainNode(v22, v3+"["+newRuntimes+".runc]\nruntime_type = 'io.containerd.runc.v1'\n"), handlerOnly, false},
		"another shim":             {plainNode(v22, v3+"["+newRuntimes+".runc]\nruntime_path = '/bin/other'\n"), handlerOnly, false},
		"default handler is nvidi": {plainNode(v22, section+"default_runtime_name = 'nvidia'\n"), asDefault, false},
		"remove that line first":   {plainNode(v22, section+"default_runtime_name = 'reap'\n["+newRuntimes+".reap]\nruntime_path = '"+shim+"'\n"), absent, false},
		"every mention":            {plainNode(v22, v3+"["+newRuntimes+".other]\nruntime_path = '"+shim+"'\n"), absent, false},
	} {
		_, err := Make(c.node, c.goal)
		refusal, ok := errors.AsType[*Refusal](err)
		if !ok || !strings.Contains(refusal.Reason, want) || strings.Contains(refusal.ByHand, ".reap]") != c.byHand {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

// However the same settings are spelled, they are cloned, and the spelling stays.
func TestAnySpelling(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 200 {
		eol := pick("\n", "\r\n")
		end := func() string { return pick("", " ", " # [x] = ']'") + eol + pick("", eol, "# note"+eol) }
		key := func(names ...string) string {
			var parts []string
			for _, name := range names {
				parts = append(parts, pick(tomltext.Key{name}.String(), "'"+name+"'", `"`+name+`"`))
			}
			return strings.Join(parts, pick(".", " . "))
		}
		runc := newSection.With("runtimes", "runc")
		split := 1 + random.IntN(len(runc))
		lines := [][]string{
			{"options", "SystemdCgroup", "true"},
			{"pod_annotations", pick(`["a"]`, "[ 'a', ]", "["+eol+"'''a''' # ,"+eol+"]")},
			{"runtime_path", pick(`""`, `''`)},
		}
		random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
		text := pick("", "\ufeff") + "version=3" + end() + pick("[", "\t[ ") + key(runc[:split]...) + "]" + end()
		for _, line := range lines {
			text += pick("", "  ", "\t") + key(runc[split:].With(line[:len(line)-1]...)...) + pick("=", " = ") + line[len(line)-1] + end()
		}
		n := plainNode(v22, pick(text, strings.TrimSpace(text)))

		roundTrip(t, n)
		handlers, _ := reach(t, n, asDefault).Handlers()
		if reap := handlers.ByName[HandlerName]; !reap.SystemdCgroup() || !slices.Equal(reap.PodAnnotations, []string{"a", Annotations}) {
			t.Fatalf("from %q: %+v", text, reap)
		}
	}
}

// A plan that is not refused reaches its goal, and changes no setting outside
// the handlers.
func FuzzMake(f *testing.F) {
	for _, n := range editable {
		f.Add(n.Files[root], n.Release.v1())
	}
	f.Fuzz(func(t *testing.T, text string, old bool) {
		n := plainNode(v22, text)
		if old {
			n.Release = v17
		}
		changes, err := Make(n, asDefault)
		if err != nil {
			return
		}
		installed := apply(n, changes)
		if handlers, err := installed.Handlers(); err != nil || handlers.Check(asDefault) != nil {
			t.Fatalf("the result is %q", installed.Files)
		}
		before, _ := tomltext.Decode(text)
		after, _ := tomltext.Decode(installed.Files[root])
		for name, value := range before {
			if name != "plugins" && tomltext.Value(after[name]) != tomltext.Value(value) {
				t.Errorf("%s has changed in %q", name, installed.Files)
			}
		}
		if changes, err := Make(installed, absent); err == nil {
			if _, err := apply(installed, changes).Handlers(); err != nil {
				t.Errorf("after uninstall: %v", err)
			}
		}
	})
}
