package nodeconfig

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/internal/shimname"
)

// shim is one of our shims that is running.
type shim struct{ exe, pod string }

func runningShims() (shims []shim) {
	executables, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, exe := range executables {
		// After an upgrade the link ends in " (deleted)".
		if path, _ := os.Readlink(exe); !strings.HasPrefix(filepath.Base(path), shimname.Binary) {
			continue
		}
		dir, _ := os.Readlink(filepath.Join(filepath.Dir(exe), "cwd"))
		if b, ok := bundle.Read(dir); ok {
			shims = append(shims, shim{exe, b.Label()})
		}
	}
	return shims
}

// usesBounded matches the line as the chart spells it. It is the one thing in
// today's node config that release 3bdb0da does not know.
var usesBounded = regexp.MustCompile(`(?m)^collect = "bounded"$`)

// oldModes is how 3bdb0da lists the values of collect. Its version string tells
// nothing, because whoever builds a release names it.
var oldModes = []byte("auto, eager or off")

// refuseForOldShims refuses a config that running shims would take for broken:
// they would then run their pods' next containers with no protection.
func refuseForOldShims(config string, shims func() []shim) error {
	if !usesBounded.MatchString(config) {
		return nil
	}
	type program struct {
		file os.FileInfo
		old  bool
	}
	var programs []program
	var pods []string
	for _, s := range shims() {
		file, err := os.Stat(s.exe)
		if err != nil {
			continue // it has just ended
		}
		i := slices.IndexFunc(programs, func(p program) bool { return os.SameFile(p.file, file) })
		if i < 0 {
			content, err := os.ReadFile(s.exe)
			if err != nil {
				continue
			}
			i, programs = len(programs), append(programs, program{file, bytes.Contains(content, oldModes)})
		}
		if programs[i].old {
			pods = append(pods, s.pod)
		}
	}
	if len(pods) == 0 {
		return nil
	}
	return fmt.Errorf("the shims of these pods are of release 3bdb0da, and would take collect: bounded for a broken config: %.2000q. "+
		"Upgrade the chart without that word, recreate those pods, and then add it", pods)
}
