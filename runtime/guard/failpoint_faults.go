//go:build faults

package guard

import (
	"os"
	"path/filepath"
)

// failpointDir is where the fault suite arms failpoints, one file per name.
const failpointDir = "/run/reapshim-failpoints"

// Failpoint panics while a file called name exists in failpointDir.
func Failpoint(name string) {
	if _, err := os.Stat(filepath.Join(failpointDir, name)); err == nil {
		panic("failpoint " + name)
	}
}
