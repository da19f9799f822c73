package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// CRIU restores a process only onto the same mounts and the same executable, so
// a checkpoint carries the init that it was taken with.
const (
	checkpointName    = "reapshim-init.json"
	checkpointVersion = 1
	maxCheckpointFile = 1 << 20
)

type checkpoint struct {
	Version    int      `json:"version"`
	Path       string   `json:"path"`
	Executable []byte   `json:"executable"`
	Decision   Decision `json:"init"`
}

// Save adds the init to the checkpoint in dir.
func (i *Init) Save(dir string, d Decision) error {
	data, err := json.Marshal(checkpoint{checkpointVersion, i.Path, i.executable(), d})
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, checkpointName), data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("add the init to the checkpoint: %w", err)
	}
	return nil
}

// Restore mounts the init that the checkpoint in dir was taken with. For a
// checkpoint without one it changes nothing and returns a nil Init.
func Restore(b *Bundle, dir string) (*Init, Decision, error) {
	file, err := os.OpenFile(filepath.Join(dir, checkpointName), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil, Leave(Restored, "restored from a checkpoint that was taken without our init"), nil
	}
	if err != nil {
		return nil, Decision{}, fmt.Errorf("read the checkpoint's init: %w", err)
	}
	defer file.Close()
	var saved checkpoint
	if err := json.NewDecoder(io.LimitReader(file, maxCheckpointFile)).Decode(&saved); err != nil {
		return nil, Decision{}, fmt.Errorf("decode %s: %w", checkpointName, err)
	}
	if saved.Version != checkpointVersion {
		return nil, Decision{}, fmt.Errorf("%s has format %d, which needs a newer reapshim", checkpointName, saved.Version)
	}
	if !slices.Contains([]string{"/dev/" + initName, "/." + initName}, saved.Path) || len(saved.Executable) == 0 {
		return nil, Decision{}, fmt.Errorf("%s does not describe our init", checkpointName)
	}
	i := &Init{Path: saved.Path, image: saved.Executable}
	if err := i.install(b, edit{}); err != nil {
		return nil, Decision{}, fmt.Errorf("mount the checkpoint's init: %w", err)
	}
	decision := Leave(Restored, "restored from a checkpoint; before that, "+saved.Decision.Detail)
	decision.Injected = saved.Decision.Injected
	return i, decision, nil
}
