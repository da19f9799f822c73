package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

const (
	initName   = "reapshim-init"
	configName = "config.json"
	// originalName keeps the spec as containerd wrote it while ours is in use.
	originalName = "config.json.original"
)

// Bundle is an OCI bundle.
type Bundle struct {
	Dir string
	// Spec holds the parts of the spec that we look at. We never change it.
	Spec *specs.Spec
	// OwnRootfs says that the root is a snapshot made for this container, not
	// a directory of the host's.
	OwnRootfs bool

	raw, hooks []byte
}

// ReadBundle reads the bundle's spec.
func ReadBundle(dir string) (*Bundle, error) {
	raw, err := os.ReadFile(filepath.Join(dir, configName))
	if err != nil {
		return nil, err
	}
	// encoding/json keeps tables for every type that it may meet, and those of
	// a whole Spec would stay in each pod's shim.
	var parts struct {
		Annotations map[string]string
		Process     *specs.Process
		Mounts      []specs.Mount
		Hooks       json.RawMessage
		Linux       *struct {
			Namespaces              []specs.LinuxNamespace
			Seccomp                 *specs.LinuxSeccomp
			CgroupsPath, MountLabel string
		}
	}
	if err := json.Unmarshal(raw, &parts); err != nil {
		return nil, fmt.Errorf("decode %s: %w", configName, err)
	}
	spec := &specs.Spec{Annotations: parts.Annotations, Process: parts.Process, Mounts: parts.Mounts}
	if l := parts.Linux; l != nil {
		spec.Linux = &specs.Linux{Namespaces: l.Namespaces, Seccomp: l.Seccomp, CgroupsPath: l.CgroupsPath, MountLabel: l.MountLabel}
	}
	return &Bundle{Dir: dir, Spec: spec, raw: raw, hooks: parts.Hooks}, nil
}

// mountPoint returns where the init goes in the container, or "". The runtime
// creates an empty file there, which must go away with the container.
func (b *Bundle) mountPoint() string {
	freshDev := false
	ownRoot := b.OwnRootfs
	for _, m := range b.Spec.Mounts {
		switch path.Join("/", m.Destination) {
		case "/dev":
			freshDev = m.Type == "tmpfs"
		case "/":
			freshDev = false
			ownRoot = false
		}
	}
	switch {
	case freshDev:
		return "/dev/" + initName
	case ownRoot:
		return "/." + initName
	}
	return ""
}

// edit is what we change in a spec. Nil fields stay as they are.
type edit struct {
	mount        specs.Mount
	args         []string
	capabilities *specs.LinuxCapabilities
}

// object is a JSON object whose other members we pass through untouched: the
// daemon and the runtime may both know fields that our specs package does not.
type object map[string]json.RawMessage

// change decodes one member, lets fn change it, and stores it again.
func change[T any](o object, key string, fn func(*T) error) (err error) {
	var value T
	if raw, ok := o[key]; ok {
		if err := json.Unmarshal(raw, &value); err != nil {
			return fmt.Errorf("decode %q: %w", key, err)
		}
	}
	if err := fn(&value); err != nil {
		return err
	}
	o[key], err = json.Marshal(value)
	return err
}

func set[T any](o object, key string, value T) (err error) {
	if o == nil {
		return fmt.Errorf("no object to hold %s", key)
	}
	o[key], err = json.Marshal(value)
	return err
}

func (e edit) apply(raw []byte) ([]byte, error) {
	var spec object
	if err := json.Unmarshal(raw, &spec); err != nil {
		return nil, err
	}
	if spec == nil {
		return nil, errors.New("the spec is not an object")
	}
	err := change(spec, "mounts", func(mounts *[]json.RawMessage) error {
		mount, err := json.Marshal(e.mount)
		*mounts = append(*mounts, mount)
		return err
	})
	if err == nil && e.args != nil {
		err = change(spec, "process", func(process *object) error {
			if err := set(*process, "args", e.args); err != nil || e.capabilities == nil {
				return err
			}
			return set(*process, "capabilities", e.capabilities)
		})
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(spec)
}

// rewrite replaces the spec on disk. On an error it is as before.
func (b *Bundle) rewrite(e edit) error {
	edited, err := e.apply(b.raw)
	if err != nil {
		return fmt.Errorf("add the init to %s: %w", configName, err)
	}
	return b.replace(edited)
}

func (b *Bundle) replace(edited []byte) error {
	config := filepath.Join(b.Dir, configName)
	info, err := os.Stat(config)
	if err != nil {
		return err
	}
	next := config + ".next"
	if err = os.WriteFile(next, edited, info.Mode().Perm()); err == nil {
		err = os.Link(config, filepath.Join(b.Dir, originalName))
	}
	if err == nil {
		err = os.Rename(next, config)
	}
	if err != nil {
		_ = os.Remove(next)
		_ = os.Remove(filepath.Join(b.Dir, originalName))
	}
	return err
}

// Revert puts the original spec back into the bundle dir, if it was replaced. It
// needs no free space.
func Revert(dir string) error {
	original := filepath.Join(dir, originalName)
	if _, err := os.Lstat(original); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return os.Rename(original, filepath.Join(dir, configName))
}
