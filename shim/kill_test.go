package shim

import "testing"

func TestIgnoresAll(t *testing.T) {
	for banner, want := range map[string]bool{
		"runc version 1.1.5+ds1\nspec: 1.0.2-dev\n":                        false,
		"runc version 1.2.0-rc.1\n":                                        true,
		"NVIDIA Container Runtime version 1.17.0\n\nrunc version 1.10.1\n": true,
		"crun version 1.21\n":                                              false,
		"":                                                                 false,
	} {
		if got := ignoresAll(banner); got != want {
			t.Errorf("ignoresAll(%q) = %v", banner, got)
		}
	}
}
