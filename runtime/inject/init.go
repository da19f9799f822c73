package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Init is one container's private copy of the init.
type Init struct {
	// Path is where the container sees it.
	Path string

	// source is in the bundle's work directory, which is on disk and is removed
	// with the bundle. The bundle itself is under /run, which may be noexec.
	source  string
	process *specs.Process // as in the original spec
	plan    wire.Plan
	// image is kept for a restored init, which another release may have built.
	image []byte
}

// Put writes the init and the spec that starts it. On an error the spec is as
// before. Until Inspect says otherwise the init will only exec the workload, so
// no later failure has anything to undo.
func Put(b *Bundle, s settings.Settings) (*Init, error) {
	if _, err := procfs.TaskChildren(os.Getpid(), os.Getpid()); err != nil {
		return nil, fmt.Errorf("the kernel lacks CONFIG_PROC_CHILDREN: %w", err)
	}
	process := b.Spec.Process
	i := &Init{Path: b.mountPoint(), process: process}
	i.plan = wire.Plan{InPlace: true, Terminal: process.Terminal, ForwardAll: s.Signals == settings.SignalsAll}
	capabilities := lend(process, &i.plan)
	if err := i.install(b, edit{args: append([]string{i.Path}, process.Args...), capabilities: capabilities}); err != nil {
		return nil, err
	}
	return i, nil
}

// ExecProcess returns the spec to use for an exec. One that names no
// capabilities gets the container's from runc, which must not include those that
// we lent.
func (i *Init) ExecProcess(raw []byte) ([]byte, error) {
	if !i.plan.Lent {
		return raw, nil
	}
	var process object
	if err := json.Unmarshal(raw, &process); err != nil {
		return nil, fmt.Errorf("decode the exec's spec: %w", err)
	}
	if own, ok := process["capabilities"]; ok && string(own) != "null" {
		return raw, nil
	}
	if err := set(process, "capabilities", i.process.Capabilities); err != nil {
		return nil, err
	}
	return json.Marshal(process)
}

func (i *Init) executable() []byte {
	if i.image != nil {
		return i.image
	}
	return pid1.Executable(i.plan)
}

func (i *Init) install(b *Bundle, e edit) error {
	i.source = filepath.Join(b.Dir, "work", initName)
	e.mount = specs.Mount{
		Type: "bind", Source: i.source, Destination: i.Path,
		// CRIU cannot restore the mount as a slave of the host's.
		Options: []string{"bind", "private", "ro", "nosuid", "nodev"},
	}
	err := i.write()
	if linux := b.Spec.Linux; err == nil && linux != nil && linux.MountLabel != "" {
		if err = unix.Setxattr(i.source, "security.selinux", []byte(linux.MountLabel), 0); err != nil {
			err = fmt.Errorf("give %s the SELinux label %q: %w", i.source, linux.MountLabel, err)
		}
	}
	if err == nil {
		err = b.rewrite(e)
	}
	if err != nil {
		_ = os.Remove(i.source)
	}
	return err
}

// write creates the copy, or overwrites it in place: a bind mount holds on to
// the inode.
func (i *Init) write() error {
	// A child forked while the file is open would keep it open for a moment,
	// and the container's exec would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(i.source, os.O_WRONLY|os.O_CREATE, 0o555)
	if err != nil {
		return err
	}
	_, err = file.Write(i.executable())
	return errors.Join(err, file.Chmod(0o555), file.Close()) // whatever the umask
}
