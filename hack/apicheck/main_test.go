package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	zombie = `type Zombie struct { PID int; Why Reason }
		func (Zombie) Dead() bool { return true }
		type Reason string
	`
	rest = `const Few Reason = "few"
		type Sink interface{ Put([]Zombie) }
		func Take(pid int) (map[Reason]*Zombie, error) { return nil, nil }
	`
	aliases = `import "m/internal/model"
		type ( Zombie = model.Zombie; Reason = model.Reason )
	`
)

// compile loads a module that has one file for each folder.
func compile(t *testing.T, folders map[string]string) module {
	t.Helper()
	files := fstest.MapFS{"go.mod": {Data: []byte("module m\ngo 1.26\n")}}
	for folder, code := range folders {
		files[folder+"/code.go"] = &fstest.MapFile{Data: []byte("package " + folder[strings.LastIndex(folder, "/")+1:] + "\n" + code)}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	m, err := load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestOnlyWhatBreaksAnImporterIsReported(t *testing.T) {
	type folders = map[string]string
	release := compile(t, folders{"a": zombie + rest})
	edited := func(from, to string) folders { return folders{"a": strings.Replace(zombie+rest, from, to, 1)} }
	moved := func(from, to string) folders {
		return folders{"a": aliases + rest, "internal/model": strings.Replace(zombie, from, to, 1)}
	}
	for name, test := range map[string]struct {
		today folders
		want  string
	}{
		"a new field":             {edited("PID int;", "PID int; Name string;"), ""},
		"a renamed parameter":     {edited("pid int", "id int"), ""},
		"an alias":                {moved("", ""), ""},
		"an alias lacks a field":  {moved("PID int;", ""), "field m/a.Zombie.PID is gone"},
		"an alias lacks a method": {moved("Dead", "dead"), "method (m/a.Zombie).Dead is gone"},
		"a removed function":      {edited("Take", "take"), "func m/a.Take is gone"},
		"a removed package":       {folders{"internal/a": zombie + rest}, "m/a is gone"},
		"another parameter":       {edited("pid int", "pid uint"), "func m/a.Take changed"},
		"another code":            {edited(`"few"`, `"some"`), "const m/a.Few changed"},
		"a wider interface":       {edited("Put(", "Close(); Put("), "type m/a.Sink changed"},
		"a pointer receiver":      {edited("(Zombie) Dead", "(*Zombie) Dead"), "method (m/a.Zombie).Dead is gone"},
		"no longer comparable":    {edited("PID int;", "PID int; all []int;"), "== on m/a.Zombie is gone"},
		"a field now promoted":    {edited("type Zombie struct { PID int;", "type id struct{ PID int }; type Zombie struct { id;"), "literal key m/a.Zombie.PID is gone"},
		"a new package":           {folders{"a": zombie + rest, "b": ""}, "m/b is a new importable package"},
	} {
		t.Run(name, func(t *testing.T) {
			today := compile(t, test.today)
			got := strings.Join(append(broken(release, today), added(release, today)...), "\n")
			if !strings.Contains(got, test.want) || test.want == "" && got != "" {
				t.Errorf("reported %q, want %q", got, test.want)
			}
		})
	}
}
