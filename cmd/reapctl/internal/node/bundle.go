package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/shim/api"
)

// Bundle is a container as its directory in containerd's state shows it. Reading
// that asks no daemon, so it cannot hang on one.
type Bundle struct {
	record.Identity
	Dir string

	// PID is the host pid that the first process had; it may have ended since.
	// It is 0 while the container is being created, and under runtimes that are
	// not runc's kind.
	PID         int
	CgroupsPath string
	Annotations map[string]string

	ShimBinary  string // the path, if containerd recorded it
	ShimAddress string
	Runtime     string // the program that a runc shim runs in place of runc
	Ours        bool
	Init        model.InitDecision // if Ours; of a record that cannot be read, only Detail

	// Err says why the bundle could not be read in full.
	Err error
}

// ListBundles returns the containers in tasks, as Daemon.Tasks names it, ordered by
// pod. An empty namespace stands for all.
func ListBundles(tasks, namespace string) ([]Bundle, error) {
	return new(BundleCache).List(tasks, namespace)
}

// BundleDirs returns the directories that ListBundles reads.
func BundleDirs(tasks, namespace string) ([]string, error) {
	if tasks == "" {
		return nil, nil
	}
	namespaces, err := subdirs(tasks)
	if err != nil {
		return nil, err
	}
	var dirs []string
	for _, dir := range namespaces {
		if namespace != "" && filepath.Base(dir) != namespace {
			continue
		}
		found, err := subdirs(dir)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, found...)
	}
	return dirs, nil
}

func subdirs(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: run reapctl as root", err)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the containers: %w", err)
	}
	var dirs []string
	for _, entry := range entries {
		// containerd hides a bundle with a dot while it deletes it.
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs, nil
}

// ReadBundle reads one bundle. It returns false for a container that is gone, or
// that has no spec yet.
func ReadBundle(dir string) (Bundle, bool) {
	b := Bundle{Identity: identityOf(dir), Dir: dir}
	var spec struct {
		Annotations map[string]string
		Linux       struct{ CgroupsPath string }
	}
	b.Err = readJSON(filepath.Join(dir, "config.json"), &spec)
	if errors.Is(b.Err, fs.ErrNotExist) {
		return b, false
	}
	b.CgroupsPath = spec.Linux.CgroupsPath
	b.Annotations = spec.Annotations

	cri := func(key string) string { return spec.Annotations["io.kubernetes.cri."+key] }
	b.Pod = record.Pod{Namespace: cri("sandbox-namespace"), Name: cri("sandbox-name"), UID: cri("sandbox-uid")}
	b.Name = cri("container-name")
	b.SandboxID = cri("sandbox-id")
	b.Sandbox = cri("container-type") == "sandbox"

	b.PID, _ = strconv.Atoi(readLine(dir, "init.pid"))
	b.readShim()
	return b, true
}

// identityOf returns the names that a bundle's path gives.
func identityOf(dir string) record.Identity {
	return record.Identity{ID: filepath.Base(dir), Namespace: filepath.Base(filepath.Dir(dir))}
}

func (b *Bundle) readShim() {
	// A container joins its pod's shim. From 2.0 on it has no record of that, and
	// on 1.x its record names the handler's binary, which may have changed since.
	if b.SandboxID != "" {
		b.ShimBinary = readLine(filepath.Join(filepath.Dir(b.Dir), filepath.Base(b.SandboxID)), "shim-binary-path")
	}
	if b.ShimBinary == "" {
		b.ShimBinary = readLine(b.Dir, "shim-binary-path")
	}

	b.Runtime = readLine(b.Dir, "runtime")
	b.ShimAddress, _ = api.Address(b.Dir) // absent until the shim has started

	// On a full disk the shim runs the container without writing its record.
	data, err := os.ReadFile(filepath.Join(b.Dir, model.BundleRecordName))
	b.Ours = !errors.Is(err, fs.ErrNotExist) || strings.HasPrefix(filepath.Base(b.ShimBinary), "containerd-shim-reap-")
	if err != nil {
		return
	}
	stored, err := model.ParseBundleRecord(data)
	b.Init = stored.Init
	if err != nil {
		b.Init.Detail = err.Error()
	}
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("decode %s: %w", path, err)
	}
	return nil
}

func readLine(dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(data))
}
