package nodeconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/shimname"
)

// installRecord says where the installer of any release has put the shim.
const installRecord = "/var/lib/reapshim/install.json"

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
		if b, ok := node.ReadBundle(dir); ok {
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

// installedIsOld reports whether the next pod would get a shim of 3bdb0da. The
// installer replaces that only after this step, and may refuse the node.
func (s *step) installedIsOld() bool {
	var record struct{ Goal plan.Goal }
	text, _ := os.ReadFile(s.record)
	_ = json.Unmarshal(text, &record) // without a record we know of no shim
	content, _ := os.ReadFile(record.Goal.Shim)
	return bytes.Contains(content, oldModes)
}

// refuseForOldShims refuses a config that the node's shims would take for broken:
// they would then run their pods' next containers with no protection.
func (s *step) refuseForOldShims(config string) error {
	if !usesBounded.MatchString(config) {
		return nil
	}
	type program struct {
		file os.FileInfo
		old  bool
	}
	var programs []program
	var pods []string
	for _, running := range s.shims() {
		file, err := os.Stat(running.exe)
		if err != nil {
			continue // it has just ended
		}
		i := slices.IndexFunc(programs, func(p program) bool { return os.SameFile(p.file, file) })
		if i < 0 {
			content, err := os.ReadFile(running.exe)
			if err != nil {
				continue
			}
			i, programs = len(programs), append(programs, program{file, bytes.Contains(content, oldModes)})
		}
		if programs[i].old {
			pods = append(pods, running.pod)
		}
	}
	switch {
	case len(pods) > 0:
		return fmt.Errorf("the shims of these pods are of release 3bdb0da, and would take collect: bounded for a broken config: %.2000q. "+
			"Upgrade the chart without that word, recreate those pods, and then add it", pods)
	case s.installedIsOld():
		return errors.New("the installed shim is of release 3bdb0da, and would take collect: bounded for a broken config. " +
			"Upgrade the chart without that word, and then add it")
	}
	return nil
}
