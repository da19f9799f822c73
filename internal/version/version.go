// Package version names the build.
package version

import "runtime/debug"

// release is set by the Makefile.
var release string

// String returns the release that this binary was built from.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "unknown"
}
