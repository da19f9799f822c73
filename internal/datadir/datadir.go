// Package datadir knows where k3s and rke2 keep their programs: each release
// has a directory of its own, DATA-DIR/data/RELEASE/bin.
package datadir

import "path/filepath"

// OfBin returns the data directory that a release's directory of programs lies
// in, or false if dir does not have that form.
func OfBin(dir string) (dataDir string, ok bool) {
	dir = filepath.Clean(dir)
	release := filepath.Dir(dir)
	data := filepath.Dir(release)
	ok = filepath.IsAbs(dir) && filepath.Base(dir) == "bin" && filepath.Base(data) == "data" && filepath.Base(release) != "current"
	return filepath.Dir(data), ok
}

// CurrentBins returns the paths under which rke2, and then k3s, keep a link to
// the programs of their current release.
func CurrentBins(dataDir string) []string {
	return []string{filepath.Join(dataDir, "bin"), filepath.Join(dataDir, "data", "current", "bin")}
}

// ShimDir returns the directory for our shim. Their killall scripts, their
// fapolicyd rules and rke2's SELinux policy take it for a release's, while
// rke2's clean-up, which removes only names such as v1.34.1, does not.
func ShimDir(dataDir string) string { return filepath.Join(dataDir, "data", "reapshim", "bin") }
