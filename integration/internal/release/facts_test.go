package release

import (
	"strings"
	"testing"
)

func TestOutputMayGrowAndNotShrink(t *testing.T) {
	golden := map[string]string{
		"a.json": `{"list": [{"name": "a", "pid": 7, "reason": "few"}, {"name": "b", "reason": "off"}], "time": "2026-01-02T03:04:05Z", "none": []}`,
		"a.prom": "# TYPE reapshim_zombies gauge\nreapshim_zombies{pod=\"a\"} 3\n",
		"a.toml": "report-only = true # a comment\n",
	}
	for _, test := range []struct{ file, from, to, lost string }{
		{"a.json", `"pid": 7`, `"pid": 8, "new": true`, ""},
		{"a.json", "2026", "2027", ""},
		{"a.json", `"pid": 7,`, "", ".list[a].pid is a float64"},
		{"a.json", `"pid": 7`, `"pid": "7"`, ".list[a].pid is a float64"},
		{"a.json", "few", "off", `.list[a].reason = "few"`},
		{"a.json", "2026-01-02T", "", ".time is a time"},
		{"a.json", "[]", "null", ".none is an array"},
		{"a.prom", " 3", " 4\nreapshim_new 1", ""},
		{"a.prom", "gauge", "counter", "# TYPE reapshim_zombies gauge"},
		{"a.prom", "pod=", "name=", `reapshim_zombies{pod="a"}`},
		{"a.toml", "a comment", "another", ""},
		{"a.toml", "-", "_", ".report-only = true"},
	} {
		got, err := lost(test.file, golden[test.file], strings.Replace(golden[test.file], test.from, test.to, 1))
		if err != nil || strings.Join(got, "\n") != test.lost {
			t.Errorf("with %s for %s: lost %q (%v), want %q", test.to, test.from, got, err, test.lost)
		}
	}
}
