// Package host does to the node what the installer has decided: it replaces
// files so that a crash leaves the old one or the new one, and drives systemd.
package host

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// MaxText bounds a config file. Real ones are a thousand times smaller.
const MaxText = 4 << 20

// Read returns a regular file's content, or nil if there is no such file.
func Read(path string, limit int64) (*string, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if target, err := os.Readlink(path); err == nil {
			return nil, fmt.Errorf("%s is a link to %s, which does not exist", path, target)
		}
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	switch info, err := f.Stat(); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > limit:
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, limit>>20)
	}
	data, err := io.ReadAll(f)
	return new(string(data)), err
}

// Write replaces a file by rename. One that exists keeps its mode and owner,
// and a link stays a link. check, if not nil, may refuse the new file before it
// takes the old one's place.
func Write(path, content string, mode fs.FileMode, check func(path string) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := makeDirs(path); err != nil {
		return err
	}
	temporary := temporaryFor(path)
	defer os.Remove(temporary)
	if err := writeLike(temporary, path, content, mode); err != nil {
		return err
	}
	if check != nil {
		if err := check(temporary); err != nil {
			return err
		}
	}
	step()
	if err := os.Rename(temporary, path); err != nil {
		return err
	}
	step()
	return syncDir(path)
}

// Link makes path a symbolic link to target, by rename.
func Link(path, target string) error {
	temporary := temporaryFor(path)
	_ = os.Remove(temporary)
	if err := os.Symlink(target, temporary); err != nil {
		return err
	}
	step()
	if err := os.Rename(temporary, path); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	step()
	return syncDir(path)
}

// temporaryFor gives a name that "*.toml" does not match, and always the same
// one, so that the next run takes up what a killed one left.
func temporaryFor(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".reapctl")
}

func writeLike(path, model, content string, mode fs.FileMode) error {
	_ = os.Remove(path)
	// Private at first: a containerd config may hold registry passwords.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	var errOwner error
	if info, err := os.Stat(model); err == nil {
		mode = info.Mode().Perm()
		if owner, ok := info.Sys().(*syscall.Stat_t); ok {
			errOwner = f.Chown(int(owner.Uid), int(owner.Gid))
		}
	}
	_, err = f.WriteString(content)
	return errors.Join(errOwner, err, f.Chmod(mode), f.Sync(), f.Close())
}

// Remove removes a file, if it is there.
func Remove(path string) error {
	Discard(path)
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	step()
	return syncDir(path)
}

// Discard removes what a Write or Link of path left if it was killed.
func Discard(path string) {
	_ = os.Remove(temporaryFor(path))
	if target, err := filepath.EvalSymlinks(path); err == nil {
		_ = os.Remove(temporaryFor(target))
	}
}

// syncDir keeps the order of our steps across a loss of power.
func syncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// MissingDirs lists the directories that a Write of path would create.
func MissingDirs(path string) []string {
	var missing []string
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			return missing
		}
		missing = append(missing, dir)
	}
}

// RecordPath exists from the first step of an install to the last of an uninstall.
const RecordPath = "/var/lib/reapshim/install.json"

// InstallLock is the file that install and uninstall lock.
const InstallLock = "/run/reapshim-install.lock"

// Lock keeps other runs out until release is called, or the process ends.
func Lock(path string) (release func(), err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("opening the installer's lock: %w", err)
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("another reapctl install or uninstall is running (lock %s): %w", path, err)
	}
	return func() { _ = f.Close() }, nil
}
