//go:build faults

package guard

import (
	"os"
	"path/filepath"
)

// failpointDir is where the fault suite arms failpoints, one file per name.
const failpointDir = "/run/reapshim-failpoints"

// Failpoint panics while a file called name exists in failpointDir. If the
// suite has made the folder "reached" there, it also leaves its name in that.
func Failpoint(name string) {
	_ = os.Mkdir(filepath.Join(failpointDir, "reached", name), 0o700)
	if _, err := os.Stat(filepath.Join(failpointDir, name)); err == nil {
		panic("failpoint " + name)
	}
}
