package settings

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// container takes NAMESPACE/NAME, and pairs of a key and its value.
func container(name string, pairs ...string) map[string]string {
	namespace, name, _ := strings.Cut(name, "/")
	annotations := map[string]string{NamespaceAnnotation: namespace, ContainerAnnotation: name}
	for i := 0; i < len(pairs); i += 2 {
		annotations[AnnotationPrefix+pairs[i]] = pairs[i+1]
	}
	return annotations
}

func resolve(config string, annotations map[string]string) (Settings, error) {
	c, err := Parse([]byte(config))
	if err != nil {
		return Settings{}, err
	}
	s := c.Resolve(annotations)
	if s.BadAnnotation != "" {
		return s, errors.New(s.BadAnnotation)
	}
	return s, nil
}

func summary(s Settings) string {
	text := fmt.Sprint(s.Init, " ", s.Signals, " ", s.Collect, " ", s.Grace, " ", s.MaxZombies)
	if s.Disabled {
		return text + " disabled"
	}
	if s.LeftAlone != "" {
		return text + " alone"
	}
	return text
}

func TestResolve(t *testing.T) {
	const (
		defaults = "auto pid1 auto 5m0s 256"
		alone    = "never pid1 off 5m0s 256 alone"
		disabled = "never pid1 off 5m0s 256 disabled"
		rules    = `
			grace = "1m"
			[[rule]]
			namespace = ["team-*", "ci"]
			collect = "eager"
			max-zombies = 0
			[[rule]]
			namespace = "ci"
			container = "db"
			collect = "off"`
		rollout = "report-only = true\n[[rule]]\nnamespace = 'kube-system'\nreport-only = false"
	)
	for name, c := range map[string]struct {
		config      string
		annotations map[string]string
		want        string
	}{
		"nothing":                {"", nil, defaults},
		"the node":               {"version = 1\ninit = 'always'\nsignals = 'all'\nmax-zombies = '9'", nil, "always all auto 5m0s 9"},
		"no rule matches":        {rules, container("other/db"), "auto pid1 auto 1m0s 256"},
		"a pattern":              {rules, container("team-a/db"), "auto pid1 eager 1m0s 0"},
		"the later rule wins":    {rules, container("ci/db"), "auto pid1 off 1m0s 0"},
		"the pod beats rules":    {rules, container("ci/db", "collect", "auto\n"), "auto pid1 auto 1m0s 0"},
		"the container wins":     {"", container("a/b", "init.b", "never", "init", "always"), "never pid1 auto 5m0s 256"},
		"another's is not read":  {"", container("a/b", "init.bb", "nonsense", "grace.c", "1s"), defaults},
		"without Kubernetes":     {"", map[string]string{"reapshim/grace": "90s", "reapshim/init.": "never"}, "auto pid1 auto 1m30s 256"},
		"an open key":            {"pod-overrides = 'init'", container("a/b", "init", "never"), "never pid1 auto 5m0s 256"},
		"a locked key, the same": {"pod-overrides = []", container("a/b", "grace", "300s"), defaults},

		"etcd":                      {"init = 'always'", container("kube-system/etcd", "collect", "eager"), alone},
		"the API server":            {"", container("kube-system/kube-apiserver"), alone},
		"kube-proxy":                {"", container("kube-system/kube-proxy"), defaults},
		"an application's etcd":     {"", container("default/etcd"), defaults},
		"etcd, unprotected":         {"protect-control-plane = false", container("kube-system/etcd"), defaults},
		"report-only":               {rollout, container("a/b", "init", "always", "grace", "nonsense"), alone},
		"out of report-only":        {rollout, container("kube-system/kube-proxy"), defaults},
		"but not etcd":              {rollout, container("kube-system/etcd"), alone},
		"disabled by a rule":        {"[[rule]]\ncontainer = 'b'\ndisabled = true", container("a/b", "init", "always"), disabled},
		"no rule undoes the switch": {"disabled = true\n[[rule]]\ncontainer = 'b'\ndisabled = false", container("a/b"), disabled},
	} {
		if s, err := resolve(c.config, c.annotations); err != nil || summary(s) != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, summary(s), err, c.want)
		}
	}
}

func TestBadAnnotations(t *testing.T) {
	for _, c := range [][3]string{
		{"init", "Never", `annotation "reapshim/init": "Never" is not allowed: use auto, always or never`},
		{"signals.b", "", `annotation "reapshim/signals.b": "" is not allowed: use pid1 or all`},
		{"collect", "\x1b[2J", `"\x1b[2J" is not allowed: use auto, bounded, eager or off`},
		{"grace", "999ms", "from 1s"},
		{"grace", "30", "with its unit"},
		{"max-zombies", "-1", "from 0 to"},
		{"max-zombies", strings.Repeat("9", 1<<18), `999..." is not allowed`},
		{"max-zombies", "9", "does not let pods change max-zombies"},
		{"disabled", "true", "unknown key: use init, signals, collect, grace, max-zombies"},
	} {
		_, err := resolve("pod-overrides = ['init']", container("a/b", c[0], c[1]))
		if err == nil || !strings.Contains(err.Error(), c[2]) || len(err.Error()) > 300 {
			t.Errorf("%s: got %v, want %s", c[0], err, c[2])
		}
	}
}

func TestABadAnnotationIsNoWayAroundTheNodesRules(t *testing.T) {
	for overrides, want := range map[string]string{
		"['init', 'collect']": "never pid1 off 5m0s 256 alone",
		"['init']":            "never pid1 eager 5m0s 256",
		"['collect']":         "always pid1 off 5m0s 256",
		"[]":                  "always pid1 eager 5m0s 256",
	} {
		s, err := resolve("init = 'always'\ncollect = 'eager'\npod-overrides = "+overrides, container("a/b", "collect", "false"))
		if err == nil || summary(s) != want {
			t.Errorf("%s: got %s (%v), want %s", overrides, summary(s), err, want)
		}
	}
}

func TestABadAnnotationLeavesTheGoodOnesInForce(t *testing.T) {
	s, _ := resolve("collect = 'eager'\ngrace = '10s'\npod-overrides = ['grace']", container("a/b", "collect", "off", "grace", "2h"))
	if want := "auto pid1 eager 2h0m0s 256"; summary(s) != want {
		t.Errorf("got %s, want %s", summary(s), want)
	}
}

func TestBadConfigs(t *testing.T) {
	for config, want := range map[string]string{
		"\n\ninit = never":                         "line 3",
		"init = 'auto'\ninit = 'auto'":             "init",
		"collect = false":                          `key "collect": "false" is not allowed: use auto, bounded, eager or off`,
		"max_zombies = 1":                          `key "max_zombies": unknown: use init, signals, collect, grace, max-zombies`,
		"max-zombies = 1.5":                        "whole number",
		"disabled = 'yes'":                         "true or false",
		"protect-control-plane = 0":                "true or false",
		"version = 2\nnew-key = 1":                 "reads version 1",
		"pod-overrides = ['disabled']":             "use any of init",
		"[rule]\nnamespace = 'a'":                  "double brackets",
		"[[rule]]\ninit = 'never'":                 "rule 1: needs a namespace",
		"[[rule]]\nnamespace = []":                 "list is empty",
		"[[rule]]\nnamespace = 'a, b'":             "or a list",
		"[[rule]]\ncontainer = '['":                "pattern",
		"[[rule]]\ncontainer = 1":                  "in quotes",
		"[[rule]]\ncontainer='a'\npod-overrides=1": "above the first rule",
		"\xff\xfei\x00":                            "UTF-16",
	} {
		if _, err := Parse([]byte(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", config, err, want)
		}
	}
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	for _, err := range []error{
		os.WriteFile(dir+"/good", []byte("disabled = true"), 0o600),
		os.WriteFile(dir+"/huge", nil, 0o600),
		os.Truncate(dir+"/huge", 1<<36),
		syscall.Mkfifo(dir+"/fifo", 0o600),
		os.Symlink("gone", dir+"/link"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]bool{"good": true, "missing": false, "missing/too": false} {
		if c, err := Load(filepath.Join(dir, name)); err != nil || c.Disabled() != want {
			t.Errorf("%s: got %+v, %v", name, c, err)
		}
	}
	for name, want := range map[string]string{"huge": "64 KiB", "fifo": "not a regular file", ".": "not a regular file", "link": "no such file"} {
		if _, err := Load(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), dir) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// Any settings come out the same from the top of the file, from a rule and from
// annotations, however the file is saved.
func TestEveryWayOfSayingIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 300 {
		want := Settings{
			Init: InitMode(pick("auto", "always", "never")), Signals: SignalMode(pick("pid1", "all")),
			Collect: CollectMode(pick("auto", "eager", "off")), MaxZombies: random.IntN(maxZombies + 1),
			Grace: minGrace + time.Duration(random.Int64N(int64(maxGrace-minGrace))), MaxZombiesSet: true, LendPids: true,
		}
		values, eol := strings.Fields(summary(want)), pick("\n", "\r\n")
		var lines string
		var pairs []string
		for _, i := range random.Perm(len(keys)) {
			quote := pick(`"`, "'", "'''")
			lines += pick(keys[i].name, `  "`+keys[i].name+`"`) + pick("=", "\t= ") + quote + values[i] + quote + pick("", " # x") + eol
			pairs = append(pairs, keys[i].name+pick("", ".b"), values[i])
		}
		bom := pick("", "\ufeff")
		for config, annotations := range map[string]map[string]string{
			bom + lines: container("a/b"),
			bom + "[[rule]]" + eol + "container = '?'" + eol + lines: container("a/b"),
			bom: container("a/b", pairs...),
		} {
			if got, err := resolve(config, annotations); err != nil || got != want {
				t.Fatalf("%q with %q: got %+v, %v; want %+v", config, annotations, got, err, want)
			}
		}
	}
}

// Whatever is accepted is in range, and a config alone fails no container.
func FuzzResolve(f *testing.F) {
	f.Add("", "grace", "1h")
	f.Add("report-only = true\npod-overrides = []", "init.b", "always")
	f.Add("[[rule]]\nnamespace = ['[a-c]*']\nmax-zombies = 3", "collect", "\x00")
	f.Fuzz(func(t *testing.T, config, key, value string) {
		c, err := Parse([]byte(config))
		if err != nil {
			return
		}
		if warnings := strings.Join(Warnings([]byte(config)), ""); strings.ContainsAny(warnings, "\x00\n\x1b") {
			t.Fatalf("the warnings are not text: %q", warnings)
		}
		base, s := c.Resolve(container("a/b")), c.Resolve(container("a/b", key, value))
		if base.BadAnnotation != "" || base.LeftAlone != "" && s != base {
			t.Fatalf("without the annotation %+v, and with it %+v", base, s)
		}
		if s.LeftAlone != "" && (s.Init != InitNever || s.Collect != CollectOff) {
			t.Fatalf("a container that is left alone got %+v", s)
		}
		if strings.ContainsAny(s.BadAnnotation, "\x00\n\x1b") {
			t.Fatalf("the reason is not plain text: %+v", s)
		}
		for i, value := range strings.Fields(summary(s))[:len(keys)] {
			if err := keys[i].apply(&Settings{}, value); err != nil {
				t.Error(err)
			}
		}
	})
}
