package shim

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/internal/datadir"
)

// keepRuncOnPath lets this process, and the shim that it may start, find runc
// after an upgrade of rke2 or k3s. They put only the directory of one release on
// PATH. rke2 removes that at an upgrade, and k3s leaves it for operators to remove.
func keepRuncOnPath() {
	if path, ok := os.LookupEnv("PATH"); ok {
		_ = os.Setenv("PATH", withCurrentRelease(path, exists))
	}
}

// withCurrentRelease puts the link to the current release right after each
// release's directory. So nothing changes while that directory is there, and
// afterwards the distribution's runc still comes before any other.
func withCurrentRelease(path string, exists func(string) bool) string {
	var dirs []string
	given := filepath.SplitList(path)
	for i, dir := range given {
		dirs = append(dirs, dir)
		dataDir, ok := datadir.OfBin(dir)
		// Another program's directory may have the same form by chance.
		if !ok || !exists(filepath.Join(dataDir, "agent", "containerd")) {
			continue
		}
		current := datadir.CurrentBins(dataDir)
		if next := given[i+1:]; len(next) < len(current) || !slices.Equal(next[:len(current)], current) {
			dirs = append(dirs, current...)
		}
	}
	return strings.Join(dirs, string(filepath.ListSeparator))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
