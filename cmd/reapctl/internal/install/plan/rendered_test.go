package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/template"
)

const (
	etc      = "/data/agent/etc/containerd/"
	callBase = `{{ template "base" . }}` + "\n"
)

// render does what k3s does at its start, with the least base template that has
// a runc handler. The base imports drop-ins from containerd 2.3 on.
func render(t *testing.T, n Node) Node {
	t.Helper()
	user, ok := n.Files[n.template()]
	if !ok {
		user = callBase
	}
	base := "version = 3\n"
	runtimes := newRuntimes
	dropIns := newDropIns
	if filepath.Base(n.template()) == oldTemplate {
		base = "version = 2\n"
		runtimes = oldRuntimes
		dropIns = oldDropIns
	}
	if !n.Release.before(2, 3, 0) {
		base += `imports = ["` + etc + dropIns + `/*.toml"]` + "\n"
	}
	base += "[" + runtimes + ".runc]\nruntime_type = 'io.containerd.runc.v2'\n[" + runtimes + ".runc.options]\nSystemdCgroup = {{ .SystemdCgroup }}"

	tmpl := template.Must(template.New("user").Parse(user))
	template.Must(tmpl.New("base").Parse(base))
	var out strings.Builder
	if err := tmpl.Execute(&out, map[string]bool{"SystemdCgroup": true}); err != nil {
		t.Fatal(err)
	}
	n.Files = maps.Clone(n.Files)
	n.Files[n.Config] = out.String()
	n.Loaded = []string{n.Config}
	for _, pattern := range Imports(n.Release, n.Config, out.String()) {
		for _, path := range slices.Sorted(maps.Keys(n.Files)) {
			if ok, _ := filepath.Match(pattern, path); ok {
				n.Loaded = append(n.Loaded, path)
			}
		}
	}
	return n
}

// renderedNode takes pairs of a file's name and its text.
func renderedNode(t *testing.T, release Release, files ...string) Node {
	t.Helper()
	n := Node{Release: release, Config: etc + "config.toml", Files: map[string]string{}}
	for pair := range slices.Chunk(files, 2) {
		n.Files[etc+pair[0]] = pair[1]
	}
	return render(t, n)
}

func TestRendered(t *testing.T) {
	const (
		own    = "[debug]\nlevel = 'info'"
		frozen = "version = 3\n[" + newRuntimes + ".runc.options]\nSystemdCgroup = true\n"
		v2     = oldDropIns + "/" + dropInName
		v3     = newDropIns + "/" + dropInName
	)
	v23 := Release{2, 3, 3}
	for name, c := range map[string]struct {
		release Release
		files   []string
		want    []string // the files to change, in order
	}{
		"1.7":                          {v17, nil, []string{oldTemplate}},
		"1.7, own template":            {v17, []string{oldTemplate, callBase + own}, []string{oldTemplate}},
		"1.7, own imports":             {v17, []string{oldTemplate, "imports = ['" + etc + oldDropIns + "/*.toml']\n" + callBase}, []string{oldTemplate}},
		"1.7 ignores the new template": {v17, []string{newTemplate, callBase}, []string{oldTemplate}},
		"2.0.2, old template":          {v20, []string{oldTemplate, callBase}, []string{oldTemplate}},
		"2.2":                          {v22, nil, []string{v3, newTemplate}},
		"2.2, old template":            {v22, []string{oldTemplate, callBase + own}, []string{oldTemplate}},
		"2.2, both templates":          {v22, []string{oldTemplate, callBase, newTemplate, callBase}, []string{v3, newTemplate}},
		"2.2, trimming actions":        {v22, []string{newTemplate, `{{- template "base" . -}}`}, []string{v3, newTemplate}},
		"1.7, trimming actions":        {v17, []string{oldTemplate, `{{- template "base" . -}}`}, []string{oldTemplate}},
		"2.2, CRLF and BOM":            {v22, []string{newTemplate, "\ufeff{{ template \"base\" . }}\r\n"}, []string{v3, newTemplate}},
		"2.2, own imports":             {v22, []string{newTemplate, "'imports' = [\n  '/a/*',\n]\n" + callBase}, []string{v3, newTemplate}},
		"2.2, frozen in the old name":  {v22, []string{oldTemplate, frozen}, []string{v3, oldTemplate}},
		"drop-ins":                     {v23, nil, []string{v3}},
		"drop-ins, own template":       {v23, []string{newTemplate, callBase + own}, []string{v3}},
		"drop-ins, old template":       {v23, []string{oldTemplate, callBase}, []string{v2}},
		"drop-ins, frozen template":    {v23, []string{newTemplate, frozen}, []string{v3, newTemplate}},
	} {
		t.Run(name, func(t *testing.T) {
			n := renderedNode(t, c.release, c.files...)
			changes, err := Make(n, asDefault)
			var got []string
			for _, c := range changes {
				got = append(got, strings.TrimPrefix(c.Path, etc))
			}
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("changes %q, %v; want %q", got, err, c.want)
			}
			handlers, err := reach(t, n, handlerOnly).Handlers()
			if err != nil || handlers.Check(handlerOnly) != nil || !handlers.ByName[HandlerName].SystemdCgroup() {
				t.Errorf("the result has %+v, %v", handlers, err)
			}
			roundTrip(t, n)
		})
	}
}

// On 1.x an import replaces a whole section.
func TestOldTemplateImportsNothing(t *testing.T) {
	n := reach(t, renderedNode(t, v17), asDefault)
	if text := n.Files[etc+oldTemplate]; strings.Contains(text, "mports") || strings.Count(text, "{{ .SystemdCgroup }}") != 2 {
		t.Errorf("the template is\n%s", text)
	}
}

func TestLaterEditsToATemplateStay(t *testing.T) {
	const own = "[debug]\nlevel = 'info'\n"
	for _, release := range []Release{v17, v22} {
		n := reach(t, renderedNode(t, release), asDefault)
		n.Files[n.template()] += own
		if changes, err := Make(n, asDefault); err != nil || len(changes) > 0 {
			t.Errorf("%v: install would change %+v, %v", release, changes, err)
		}
		if got := reach(t, n, absent).Files[n.template()]; strings.ReplaceAll(got, "\n\n", "\n") != createdTemplate+own {
			t.Errorf("%v: uninstall leaves\n%s", release, got)
		}
	}
}

// What docs/reference/install.md tells the user to do after these changes.
func TestInstallAgainAfterALaterChange(t *testing.T) {
	n := reach(t, renderedNode(t, v22), asDefault)
	n.Files[n.template()] = "imports = ['/mine/*.toml']\n" + n.Files[n.template()]
	n = reach(t, render(t, n), asDefault)
	want := []string{etc + newDropIns + "/*.toml", "/mine/*.toml"}
	if config := n.Files[n.Config]; strings.Contains(config, "Imports") || !slices.Equal(Imports(v22, n.Config, config), want) {
		t.Errorf("the imports are not joined in\n%s", config)
	}

	n = reach(t, renderedNode(t, v17), asDefault)
	n.Release = v22
	n = reach(t, reach(t, render(t, n), absent), asDefault)
	if !strings.Contains(n.Files[n.Config], "version = 3") {
		t.Errorf("k3s still renders\n%s", n.Files[n.Config])
	}
}

// Tables of version 2 under the base of version 3 would name a default handler
// that containerd does not have.
func TestATemplateOfAnotherVersionMustBeRenderedFirst(t *testing.T) {
	n := renderedNode(t, v22, oldTemplate, callBase)
	n.Files[etc+newTemplate] = callBase
	if _, err := Make(n, asDefault); err == nil || !strings.Contains(err.Error(), "restart k3s") {
		t.Errorf("got %v, want a refusal", err)
	}
	reach(t, render(t, n), asDefault)
}

func TestRenderedRefusals(t *testing.T) {
	// unrendered gives a node whose template k3s has not read yet.
	unrendered := func(text string) Node {
		n := renderedNode(t, v17)
		n.Files[etc+oldTemplate] = text
		return n
	}
	byHand := callBase + "[" + oldRuntimes + ".reap]\nruntime_path = '" + shim + "'\n"
	for want, c := range map[string]struct {
		node Node
		goal Goal
	}{
		"not a valid template":   {unrendered(`{{ template "base" . }`), handlerOnly},
		"no end mark":            {unrendered(callBase + beginLine), absent},
		"[debug] stands between": {unrendered(callBase + block("[debug]\n")), absent},
		"reapctl did not write":  {unrendered(byHand), handlerOnly},
		"already has a handler":  {renderedNode(t, v17, oldTemplate, byHand), handlerOnly},
		"every mention":          {renderedNode(t, v17, oldTemplate, byHand), absent},
		"no base template":       {renderedNode(t, Release{1, 7, 1}), handlerOnly},
		"one version for both":   {renderedNode(t, v22, oldTemplate, callBase+runcTables(newRuntimes)), asDefault},
		"version 1":              {renderedNode(t, v17, oldTemplate, "[plugins.cri]\n"), handlerOnly},
		"would clash":            {renderedNode(t, v17, oldTemplate, callBase+"["+newSection.String()+"]\n"), asDefault},
		"which of its lines":     {renderedNode(t, v22, newTemplate, "{{ `imports` }} = ['/a/*']\n"+callBase), handlerOnly},
		"replaces all":           {renderedNode(t, v17, oldTemplate, "imports = ['x.toml']\n"+callBase, "x.toml", dumped), handlerOnly},
	} {
		if _, err := Make(c.node, c.goal); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}
