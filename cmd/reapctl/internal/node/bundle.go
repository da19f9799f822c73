package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/shim/api"
)

// tasksName is the directory, below containerd's state directory, that holds a
// bundle for each running container as NAMESPACE/ID.
const tasksName = "io.containerd.runtime.v2.task"

// Bundle is a container as its engine's files show it. Reading those asks no daemon,
// so it cannot hang on one.
type Bundle struct {
	record.Identity
	// Dir is the bundle's directory as the engine knows it, and the container's id in an
	// agent's API. A user's container has "UID:NAMESPACE/ID" instead.
	Dir string

	// PID is the host pid that the first process had; it may have ended since.
	// It is 0 while the container is being created, and under runtimes that are
	// not runc's kind.
	PID         int
	CgroupsPath string
	Annotations map[string]string

	ShimBinary  string // the path, if containerd recorded it
	ShimAddress string
	Runtime     string // the program that is run in place of runc
	Ours        bool
	Init        model.InitDecision // if Ours; of a record that cannot be read, only Detail

	// Err says why the bundle could not be read in full.
	Err error

	view    view
	address string // the socket of its containerd or CRI-O, in that view
	cri     string // the socket that knows its pod, if that is another
	// startTime is that of PID, if the kernel has confirmed that it is the container's.
	startTime uint64
	// sharesCgroup says that CgroupsPath is not the container's own.
	sharesCgroup bool
	labelsErr    error    // why Annotations may lack some
	healthcheck  []string // as Docker and Podman store it; raw
}

// ListBundles returns the containers in one containerd's directory of bundles. An
// empty namespace stands for all.
func ListBundles(tasks, namespace string) (bundles []Bundle, _ error) {
	names, err := bundleNames(tasks)
	for _, name := range names {
		if b, found := ReadBundle(filepath.Join(tasks, name)); found && (namespace == "" || b.Namespace == namespace) {
			bundles = append(bundles, b)
		}
	}
	return bundles, err
}

// bundleNames returns each bundle in tasks as NAMESPACE/ID.
func bundleNames(tasks string) (names []string, _ error) {
	namespaces, err := subdirs(tasks)
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		ids, err := subdirs(tasks + "/" + namespace)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			names = append(names, namespace+"/"+id)
		}
	}
	return names, nil
}

func subdirs(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: run reapctl as root", err)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the containers: %w", err)
	}
	var names []string
	for _, entry := range entries {
		// containerd hides a bundle with a dot while it deletes it.
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// ReadBundle reads one of containerd's bundles. It returns false for a container that
// is gone, or that has no spec yet.
func ReadBundle(dir string) (Bundle, bool) { return readBundle(view{}, dir) }

func readBundle(v view, dir string) (Bundle, bool) {
	b := Bundle{Identity: identityOf(dir), Dir: dir, view: v}
	s := b.readSpec()
	if errors.Is(b.Err, fs.ErrNotExist) {
		return b, false
	}
	b.nameByContainerd(s)
	b.PID, _ = strconv.Atoi(v.line(dir + "/init.pid"))
	b.Runtime = v.line(dir + "/runtime")
	b.readShim()
	return b, true
}

// identityOf returns the names that a bundle's path gives.
func identityOf(dir string) record.Identity {
	return record.Identity{ID: filepath.Base(dir), Namespace: filepath.Base(filepath.Dir(dir))}
}

// spec is what we use of config.json.
type spec struct {
	Annotations map[string]string
	Linux       struct{ CgroupsPath string }
	Root        struct{ Path string }
	Mounts      []struct{ Source string }
}

func (b *Bundle) readSpec() (s spec) {
	b.Err = b.view.decode(b.Dir+"/config.json", &s)
	b.CgroupsPath = s.Linux.CgroupsPath
	b.Annotations = s.Annotations
	return s
}

func (b *Bundle) readShim() {
	if b.view.uid != 0 { // root does not call a user's socket, whichever shim is behind it
		b.ShimBinary = "rootless"
		return
	}
	// A container joins its pod's shim. From 2.0 on it has no record of that, and
	// on 1.x its record names the handler's binary, which may have changed since.
	if b.SandboxID != "" && b.Engine == record.Containerd {
		b.ShimBinary = b.view.line(filepath.Join(filepath.Dir(b.Dir), filepath.Base(b.SandboxID), "shim-binary-path"))
	}
	if b.ShimBinary == "" {
		b.ShimBinary = b.view.line(b.Dir + "/shim-binary-path")
	}

	// On a full disk the shim runs the container without writing its record.
	data, err := b.view.read(filepath.Join(b.Dir, model.BundleRecordName))
	b.Ours = !errors.Is(err, fs.ErrNotExist) || strings.HasPrefix(filepath.Base(b.ShimBinary), "containerd-shim-reap-")
	if b.Ours {
		b.ShimAddress, _ = api.Address(b.view.path(b.Dir)) // absent until the shim has started
	}
	if err != nil {
		return
	}
	stored, err := model.ParseBundleRecord(data)
	b.Init = stored.Init
	if err != nil {
		b.Init.Detail = err.Error()
	}
}

// deleted reports whether containerd has removed the bundle.
func (b Bundle) deleted() bool {
	return b.startTime == 0 && errors.Is(unix.Access(b.view.path(b.Dir), unix.F_OK), fs.ErrNotExist)
}
