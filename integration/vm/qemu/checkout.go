package qemu

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ModuleRoot returns the top of the checkout that holds the working directory.
func ModuleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside the reapshim checkout")
}

// Checkout returns, as Job.Files, the sources under root at the paths that
// they have on the host, so that tests find their testdata in the guest.
func Checkout(root string) (map[string]string, error) {
	files := map[string]string{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Type().IsRegular():
			files[path] = path
		case entry.IsDir() && filepath.Dir(path) == root && built(entry.Name()):
			return fs.SkipDir
		}
		return nil
	})
	return files, err
}

func built(name string) bool {
	return name == "bin" || name == "dist" || strings.HasPrefix(name, ".")
}
