package settings

import (
	"slices"
	"strings"
	"testing"
	"unicode"
)

func TestAnErrorGivesTheLineAndTheCause(t *testing.T) {
	for config, want := range map[string]string{
		"init = no":                          `line 1: put the value in quotes: init = "no"`,
		"\ufeff# a\r\ncollect = off # b\r\n": `line 2: put the value in quotes: collect = "off"`,
		"\n\ngrace = 5m":                     `line 3: put the value in quotes: grace = "5m"`,
		"disabled = True":                    `line 1: write it in small letters: disabled = true`,
		"init = “never”":                     `line 1: it has a curly quote`,
		"init\u00a0= 'never'":                `line 1: it has a no-break space`,
		"init: never":                        `line 1: this file is TOML`,
		"grace = '1m'\n\ninit = 'no'":        `line 3: key "init": "no" is not allowed`,
		"init = 'auto'\n[[rule]]\nnamespace = 'a'\n[[rule]]\ncontainer = 'b'\ninit = 'no'": `line 6: rule 2: key "init"`,
		"[[rule]]\nnamespace = 'a'\n\n[[rule]]\ninit = 'never'":                            `line 4: rule 2: needs a namespace`,
		"\n[rule]\nnamespace = 'a'":                                                        `line 2: key "rule": begin each rule`,
		"rule.namespace = 'a'":                                                             `line 1: key "rule": begin each rule`,
		"rule = ['a']":                                                                     `line 1: key "rule": begin each rule`,
		"\nversion = 2\nnew = 1":                                                           `line 2: key "version": "2" is not allowed`,
		"\n[node]\ninit = 'auto'":                                                          `line 2: key "node": unknown: use init`,
		"Init = 'never'":                                                                   `line 1: key "Init": unknown: use init`,
		"[[rule]]\ncontainer = 'a'\n[[Rule]]\ncontainer = 'b'":                             `line 3: key "Rule": unknown`,
		"[[rule]]\ncontainer = 'a'\n  version = 1":                                         `line 3: rule 1: key "version": unknown`,
		"rule = [\n{container = 'a'},\n{container = 'b', x = 1}]":                          `line 3: rule 2: key "x": unknown`,
		"rule = [\n{container = 'a'},\n{}]":                                                `line 3: rule 2: needs a namespace`,
	} {
		if _, err := Parse([]byte(config)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", config, err, want)
		}
	}
}

// Nodes have files in these forms, which earlier releases accepted.
func TestEverySpellingOfAValueMeansTheSame(t *testing.T) {
	for plain, others := range map[string][]string{
		"":                         {"version = 1", "version = '1'", "version = 1.0", "rule = []", "\ufeff# none\r\n"},
		"max-zombies = 1000":       {"max-zombies = '1000'", "max-zombies = 1_000", "max-zombies = 0x3e8", "max-zombies = 1e3", "max-zombies = +1000"},
		"report-only = true":       {"report-only = 'true'", `"report\u002donly" = true`},
		"init = 'never'":           {"init = ' never '", "init = \"\"\"\nnever\n\"\"\""},
		"pod-overrides = ['init']": {"pod-overrides = 'init'"},
		"[[rule]]\nnamespace = ['a']\ncollect = 'off'": {"rule = [{namespace = 'a', collect = 'off'}]", "[[ 'rule' ]]\nnamespace = 'a'\ncollect = 'off'"},
	} {
		pod := container("a/b", "signals", "all")
		want, _ := resolve(plain, pod)
		for _, config := range others {
			c, err := Parse([]byte(config))
			if err != nil {
				t.Errorf("%q: %v", config, err)
			} else if got := c.Resolve(pod); got != want {
				t.Errorf("%q: got %+v, want %+v", config, got, want)
			}
		}
	}
}

func FuzzErrorsGiveALineInPlainText(f *testing.F) {
	for _, seed := range []string{"init = never", "'\\u001b' = 1", "\"\\n\" = 1\n\"\\n\" = 2", "[[rule]]\n[rule.a]", "unit = [{name = 'a', b.c = 1}]", "[[init]]", "'' = 1"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > MaxSize || slices.Contains(data, 0) {
			return
		}
		_, configErr := Parse(data)
		_, unitsErr := ParseUnits(data)
		for _, err := range []error{configErr, unitsErr} {
			if err == nil {
				continue
			}
			message := err.Error()
			if !strings.HasPrefix(message, "line ") || strings.Contains(message, "settings.") || strings.ContainsFunc(message, unicode.IsControl) {
				t.Errorf("%q gives %q", data, message)
			}
		}
	})
}

func TestWarnings(t *testing.T) {
	const rule = "[[rule]]\nnamespace = 'ci'\n"
	for config, want := range map[string][]string{
		"[[rule]]\nnamespace = 'CI'":                {`line 2: namespace = "CI" matches no namespace, so the rule does nothing there: write "ci"`},
		"[[rule]]\nnamespace = 'ci|qa'":             {`write ["ci", "qa"]`},
		"[[rule]]\ncontainer = ['^web.*$', 'a/b']":  {`write "web*"`, "only small letters"},
		"rule = [{namespace = 'CI'}]":               {"line 1: namespace"},
		"[[rule]]\nnamespace = ['team-*', '[a-z]']": nil,
		rule + "init = 'never'\ndisabled = true\n":  {"line 4: disabled is part of rule 1"},
		rule + "\r\nreport-only = true":             {"line 4: report-only is part of rule 1"},
		rule + "report-only = true":                 nil,
		"[[rule]]\ndisabled = true\ncontainer='a'":  nil,
		"disabled = true\n" + rule:                  nil,
	} {
		if got := Warnings([]byte(config)); !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("%q: got %q, want %q", config, got, want)
		}
	}
}

func TestOrigins(t *testing.T) {
	c, err := Parse([]byte("grace = '1m'\ninit = 'always'\n[[rule]]\nnamespace = 'a'\nsignals = 'all'\n[[rule]]\nnamespace = 'b'\ngrace = '2m'"))
	if err != nil {
		t.Fatal(err)
	}
	got := c.Origins(map[string]string{NamespaceAnnotation: "a", ContainerAnnotation: "app", "reapshim/init": "auto", "reapshim/init.app": "never"})
	if want := []Origin{
		{"init", "never", "the annotation reapshim/init.app"}, {"signals", "all", "rule 1 of the node config"},
		{"collect", "auto", "the default"}, {"grace", "1m0s", "the node config"}, {"max-zombies", "256", "the default, which only collect=bounded uses"},
	}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
