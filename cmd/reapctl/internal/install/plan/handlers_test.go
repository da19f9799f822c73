package plan

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

func TestParseRelease(t *testing.T) {
	for version, want := range map[string]Release{
		"v2.1.5-k3s1": {2, 1, 5}, "1.6.20~ds1": {1, 6, 20}, "2.4.2+unknown": {2, 4, 2}, "dev": {},
	} {
		got, err := ParseRelease(version)
		if (err != nil) != (want == Release{}) || err == nil && got != want {
			t.Errorf("%s: got %v, %v", version, got, err)
		}
	}
}

func TestReleasesThatIgnoreRuntimePathAreRefused(t *testing.T) {
	for release, refused := range map[Release]bool{{1, 5, 18}: true, {1, 6, 20}: true, {1, 6, 21}: false, {1, 7, 0}: true, {1, 7, 1}: false} {
		if _, err := Make(plainNode(release), handlerOnly); (err != nil) != refused {
			t.Errorf("%v: got %v", release, err)
		}
	}
}

func TestAgreeReadsBothSpellings(t *testing.T) {
	files, _ := editable["dumped"].Handlers()
	for systemd, want := range map[bool]bool{true: true, false: false} {
		running := NewHandlers("runc", tomltext.Table{"runc": tomltext.Table{
			"runtimeType": runcType, "baseRuntimeSpec": "/etc/base.json", "sandboxer": "podsandbox", "PodAnnotations": nil,
			"options": tomltext.Table{"SystemdCgroup": systemd, "BinaryName": ""},
		}})
		if err := Agree(files, running); (err == nil) != want {
			t.Errorf("running with SystemdCgroup = %v: %v", systemd, err)
		}
	}
}

func TestReportOnly(t *testing.T) {
	for _, file := range []*string{nil, new(""), new("\ufeff# Mine.\r\n[[rule]]\r\nnamespace = 'a'\r\nreport-only = false")} {
		on, err := ReportOnly(file, true)
		if err != nil || !strings.Contains(*on, "report-only = true") {
			t.Fatalf("got %v, %v", on, err)
		}
		again, _ := ReportOnly(on, true)
		off, _ := ReportOnly(on, false)
		if !Same(again, on) || !Same(off, file) {
			t.Errorf("%q does not stay as it is, or does not come off again", *on)
		}
	}

	own := new("report-only = true\n")
	for _, on := range []bool{true, false} {
		if got, err := ReportOnly(own, on); err != nil || !Same(got, own) {
			t.Errorf("the user's own line was touched: %v", err)
		}
	}
	for text, want := range map[string]string{"report-only = false": "sets report-only itself", "init = 'no'": "auto, always or never"} {
		if _, err := ReportOnly(&text, true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
