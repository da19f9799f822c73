package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// scratch holds the harness's own files. It is short because socket paths are.
const scratch = "/run/node"

var (
	// These start empty, in memory.
	emptied = []string{"/run", "/var/lib", "/var/log", "/dev/shm"}
	// These show the machine's files, and keep changes in memory.
	overlaid = []string{"/etc", "/opt", "/usr"}
)

// furnish turns fresh namespaces into a machine that containerd can run on.
func furnish() error {
	for _, step := range []func() error{
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return mount("proc", "/proc", "proc", 0, "") },
		mountSys,
		mountPrivate,
		// Shared again, as on a systemd machine, but now with no peer outside.
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") },
		func() error { return unix.Sethostname([]byte("node")) },
		raiseLoopback,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	// Debian keeps runc in sbin, which sudo may have left out.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	return os.Setenv("TMPDIR", scratch+"/tmp")
}

// mountSys shows the node's network devices and no cgroup but its own.
func mountSys() error {
	mounts, err := hierarchies()
	if err != nil {
		return err
	}
	v2 := CgroupV2()
	// Joint hierarchies have symlinks, such as cpu to cpu,cpuacct.
	links := map[string]string{}
	names, _ := filepath.Glob(cgroupRoot + "/*")
	for _, name := range names {
		if target, err := os.Readlink(name); err == nil {
			links[name] = target
		}
	}
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting /sys: %w", err)
	}
	if err := mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	// AppArmor's profiles are loaded through securityfs, where the kernel has it.
	_ = unix.Mount("securityfs", "/sys/kernel/security", "securityfs", 0, "")
	if v2 {
		return mountCgroupV2()
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, m := range mounts {
		options := slices.DeleteFunc(strings.Split(m.VFSOptions, ","), func(option string) bool {
			return m.FSType == "cgroup2" || strings.HasPrefix(option, "release_agent=")
		})
		if err := mount(m.FSType, m.Mountpoint, m.FSType, 0, strings.Join(options, ",")); err != nil {
			return err
		}
	}
	for name, target := range links {
		if err := os.Symlink(target, name); err != nil {
			return err
		}
	}
	return nil
}

// mountCgroupV2 moves us to a leaf, because the node's root is no real root:
// it can hand controllers down only while it holds no process.
func mountCgroupV2() error {
	if err := mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return err
	}
	leaf := filepath.Join(cgroupRoot, "node")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := (cgroup{leaf}).join(); err != nil {
		return err
	}
	return delegate(cgroupRoot)
}

func mountPrivate() error {
	restore, err := holdOwnFiles()
	if err != nil {
		return err
	}
	for _, dir := range emptied {
		if err := mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(scratch+"/tmp", 0o755); err != nil {
		return err
	}
	// The shims of every daemon keep their sockets here. If one came first it would make
	// the folder private, and no container in a user namespace could reach its bundle.
	if err := os.Mkdir("/run/containerd", 0o711); err != nil {
		return err
	}
	for _, dir := range overlaid {
		options, err := overlayOptions(dir, filepath.Join(scratch, "overlay", dir))
		if err != nil {
			return err
		}
		if err := mount("overlay", dir, "overlay", 0, strings.Join(options, ",")); err != nil {
			return err
		}
	}
	// The machine may run reapshim itself, with a config that tests do not expect.
	if err := os.RemoveAll(filepath.Dir(ConfigPath)); err != nil {
		return err
	}
	return restore()
}

// holdOwnFiles keeps the checkout and the programs in sight if they lie in a
// folder that is about to be covered, as a CI workspace in /var/lib does.
func holdOwnFiles() (restore func() error, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	held := map[string]*os.File{}
	for _, dir := range []string{Root(), Tools(), filepath.Dir(self), os.Getenv(prebuiltEnv), os.Getenv("HOME")} {
		covered := slices.ContainsFunc(slices.Concat(emptied, overlaid), func(top string) bool {
			return strings.HasPrefix(dir, top+"/")
		})
		if !covered || held[dir] != nil {
			continue
		}
		if f, err := os.Open(dir); err == nil {
			held[dir] = f
		}
	}
	return func() error {
		for dir, f := range held {
			if err := mount(fmt.Sprintf("/proc/self/fd/%d", f.Fd()), dir, "", unix.MS_BIND, ""); err != nil {
				return err
			}
			f.Close()
		}
		return nil
	}, nil
}

// overlayOptions prepares an overlay of lower that keeps its changes in
// dir/upper.
func overlayOptions(lower, dir string) ([]string, error) {
	upper, work := filepath.Join(dir, "upper"), filepath.Join(dir, "work")
	for _, d := range []string{upper, work} {
		if err := os.MkdirAll(d, 0o755); err != nil {
			return nil, err
		}
	}
	return []string{"lowerdir=" + lower, "upperdir=" + upper, "workdir=" + work}, nil
}

func mount(source, target, fstype string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("raising lo: %w", err)
	}
	return nil
}
