package shim

import (
	"strings"
	"testing"
)

func TestPathGainsTheCurrentRelease(t *testing.T) {
	exists := func(path string) bool { return strings.HasPrefix(path, "/r/") }
	const current = ":/r/bin:/r/data/current/bin"
	for path, want := range map[string]string{
		"":                                  "",
		"/usr/bin::bin":                     "/usr/bin::bin",
		"/r/data/v1.33.1-ab/bin:/usr/bin":   "/r/data/v1.33.1-ab/bin" + current + ":/usr/bin",
		"/r/data/cni:/r/data/ab/bin/":       "/r/data/cni:/r/data/ab/bin/" + current,
		"/r/data/ab/bin:/usr/bin:/r/bin":    "/r/data/ab/bin" + current + ":/usr/bin:/r/bin",
		"/r/data/ab/bin/aux":                "/r/data/ab/bin/aux",
		"/home/data/tools/bin:r/data/a/bin": "/home/data/tools/bin:r/data/a/bin",
	} {
		got := withCurrentRelease(path, exists)
		if got != want {
			t.Errorf("%q becomes %q, want %q", path, got, want)
		}
		if again := withCurrentRelease(got, exists); again != got {
			t.Errorf("%q becomes %q in the shim that is started with it", got, again)
		}
	}
}
