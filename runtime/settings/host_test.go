package settings

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

const unitsSample = "[[unit]]\nname = ['api', 'worker@*', 'job.scope']\n\n[[unit]]\nname = 'worker@2.service'\ncollect = 'eager'\n"

func TestUnitsTakeTheNodesSettings(t *testing.T) {
	units, err := ParseUnits([]byte("\ufeff" + strings.ReplaceAll(unitsSample, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	for node, want := range map[string]map[string]CollectMode{
		"grace = '1m'":                     {"api.service": "auto", "worker@1.service": "auto", "worker@2.service": "eager", "job.scope": "auto", "api.scope": "", "api2.service": ""},
		"grace = '1m'\nreport-only = true": {"worker@2.service": "off"},
		// A rule is about pods, even one whose pattern matches an empty name.
		"grace = '1m'\n[[rule]]\nnamespace = '*'\ncollect = 'eager'": {"api.service": "auto"},
	} {
		config, err := Parse([]byte(node))
		if err != nil {
			t.Fatal(err)
		}
		for name, mode := range want {
			if s, named := config.ForUnit(units, name); named != (mode != "") || named && (s.Collect != mode || s.Grace != time.Minute) {
				t.Errorf("%s under %q: named %v with %+v, want %q", name, node, named, s, mode)
			}
		}
	}
}

func TestBadUnitsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"[unit]\nname = 'a'":                    "in double brackets",
		"[[unit]]\ncollect = 'eager'":           "needs a name",
		"[[unit]]\nname = 'system.slice'":       "name a service or a scope",
		"[[unit]]\nname = 'a, b'":               "or a list",
		"[[unit]]\nname = 'a'\ninit = 'always'": "use name, collect",
		"[[unit]]\nname = 'a'\ngrace = 5":       "with its unit",
		"units = ['a']":                         "[[unit]]",
		"version = 2":                           "reads version 1",
	} {
		if units, err := ParseUnits([]byte(text)); err == nil || units != nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, %v; want an error with %q", text, units, err, want)
		}
	}
}

func TestTheLastEntryOfAUnitWins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 3))
	for range 200 {
		text, want := "", map[string]int{}
		for range random.IntN(8) {
			name, most := fmt.Sprint("u", random.IntN(4)), random.IntN(1000)
			text += fmt.Sprintf("[[unit]]\nname = %q\nmax-zombies = %d\n", name, most)
			want[name+".service"] = most
		}
		units, err := ParseUnits([]byte(text))
		for name, most := range want {
			if s, named := new(Config).ForUnit(units, name); err != nil || !named || s.MaxZombies != most {
				t.Fatalf("%s gets %+v (%v) from:\n%s", name, s, err, text)
			}
		}
	}
}

func FuzzParseUnits(f *testing.F) {
	f.Add([]byte(unitsSample))
	off := &Config{node: layer{disabled: new(true)}}
	f.Fuzz(func(t *testing.T, data []byte) {
		units, _ := ParseUnits(data)
		if s, _ := off.ForUnit(units, "api.service"); s.Collect != CollectOff {
			t.Errorf("%q outvotes the off switch", data)
		}
	})
}
