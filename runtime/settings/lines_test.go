package settings

import (
	"slices"
	"strings"
	"testing"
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
		"init = 'auto'\n[[rule]]\nnamespace = 'a'\n[[rule]]\ncontainer = 'b'\ninit = 'no'": `line 6: key "rule": number 2: key "init"`,
		"[[rule]]\nnamespace = 'a'\n\n[[rule]]\ninit = 'never'":                            `line 4: key "rule": number 2: needs a namespace`,
		"\n[rule]\nnamespace = 'a'":                                                        `line 2: key "rule": begin each rule`,
	} {
		if _, err := Parse([]byte(config)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", config, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	const rule = "[[rule]]\nnamespace = 'ci'\n"
	for config, want := range map[string][]string{
		"[[rule]]\nnamespace = 'CI'":                {`line 2: namespace = "CI" matches no namespace, so the rule does nothing there: write "ci"`},
		"[[rule]]\nnamespace = 'ci|qa'":             {`write ["ci", "qa"]`},
		"[[rule]]\ncontainer = ['^web.*$', 'a/b']":  {`write "web*"`, "only small letters"},
		"rule = [{namespace = 'CI'}]":               {"rule 1: namespace"},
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
