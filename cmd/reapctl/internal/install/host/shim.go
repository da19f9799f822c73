package host

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/reapshim/reapshim/internal/shimname"
)

// MaxShim bounds the shim's binary.
const MaxShim = 256 << 20

// FindShim returns the shim that came with this reapctl.
func FindShim() (string, error) {
	if self, err := os.Executable(); err == nil {
		beside := filepath.Join(filepath.Dir(self), shimname.Binary)
		if _, err := os.Stat(beside); err == nil {
			return beside, nil
		}
	}
	path, err := exec.LookPath(shimname.Binary)
	if err != nil {
		return "", fmt.Errorf("found no %s beside reapctl or on PATH: name it with --shim", shimname.Binary)
	}
	return path, nil
}

var versionLine = regexp.MustCompile(`(?m)^\s*Version:\s*(.*)$`)

// ShimVersion runs the shim at path, which also shows that it can run there: it
// is whole, of this architecture, and not on a noexec mount.
func ShimVersion(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, _, err := runCommand(ctx, path, "-v")
	if err != nil {
		return "", fmt.Errorf("the shim does not run in %s: %w", filepath.Dir(path), err)
	}
	match := versionLine.FindStringSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("the file given as the shim does not answer -v as %s does", shimname.Binary)
	}
	return strings.TrimSpace(match[1]), nil
}

// Shims maps the id of each container below containerd's state directory to
// the shim that started it. containerd runs that very path again to clean up,
// and drops the container at its next start if the path is gone.
func Shims(state string) (map[string]string, error) {
	records, err := filepath.Glob(filepath.Join(state, "*", "*", "*", "shim-binary-path"))
	shims := map[string]string{}
	for _, record := range records {
		path, err := Read(record, MaxText)
		if err != nil {
			return nil, fmt.Errorf("finding out which shim runs a container: %w", err)
		}
		if path != nil {
			shims[filepath.Base(filepath.Dir(record))] = *path
		}
	}
	return shims, err
}
