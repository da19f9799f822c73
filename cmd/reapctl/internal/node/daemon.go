package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tasksName is the directory, below containerd's state directory, that holds a
// bundle for each running container as NAMESPACE/ID.
const tasksName = "io.containerd.runtime.v2.task"

// ErrNoDaemon means that no containerd is in any of the usual places.
var ErrNoDaemon = errors.New("found no containerd, k3s or rke2 on this node: give its socket with --address")

// Daemon is one containerd. It need not be running: its containers outlive it.
type Daemon struct {
	// Address is the path of the socket.
	Address string
	// State is the state directory. It is empty if it is not known yet.
	State string
}

// knownDaemons lists where distributions put containerd. Those that embed it come
// first: their nodes often run a second one, for Docker.
var knownDaemons = []Daemon{
	{"/run/k3s/containerd/containerd.sock", "/run/k3s/containerd"}, // k3s and rke2
	{"/run/k0s/containerd.sock", "/run/k0s/containerd"},
	{"/var/snap/microk8s/common/run/containerd.sock", "/var/snap/microk8s/common/run/containerd"},
	{"/run/containerd/containerd.sock", "/run/containerd"},
	{"/run/docker/containerd/containerd.sock", "/run/docker/containerd/daemon"},
}

// FindDaemon returns the daemon at address, or with an empty address the node's own.
func FindDaemon(address string) (Daemon, error) {
	if address == "" {
		return chooseDaemon(knownDaemons)
	}
	address, err := filepath.Abs(strings.TrimPrefix(address, "unix://"))
	if err != nil {
		return Daemon{}, fmt.Errorf("make --address absolute: %w", err)
	}
	for _, d := range knownDaemons {
		if samePath(d.Address, address) {
			return d, nil
		}
	}
	return Daemon{Address: address}, nil
}

// samePath allows for /var/run, which is a link to /run.
func samePath(a, b string) bool {
	return strings.TrimPrefix(a, "/var") == strings.TrimPrefix(b, "/var")
}

// chooseDaemon prefers a daemon with containers, even if it is down, to an idle one,
// and an idle one to a socket that was left behind.
func chooseDaemon(candidates []Daemon) (Daemon, error) {
	for _, good := range []func(Daemon) bool{Daemon.hasBundles, Daemon.listens, Daemon.exists} {
		for _, d := range candidates {
			if good(d) {
				return d, nil
			}
		}
	}
	return Daemon{}, ErrNoDaemon
}

func (d Daemon) hasBundles() bool {
	if d.State == "" {
		return false
	}
	bundles, _ := filepath.Glob(filepath.Join(d.State, tasksName, "*", "*"))
	return len(bundles) > 0
}

func (d Daemon) listens() bool {
	conn, err := net.DialTimeout("unix", d.Address, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// exists is also true for a socket that we may not look at, so that the user
// hears about the permission and not that there is no containerd.
func (d Daemon) exists() bool {
	_, err := os.Stat(d.Address)
	return !errors.Is(err, fs.ErrNotExist)
}

// Tasks returns the directory of the daemon's bundles, or "" if it runs no
// container.
func (d Daemon) Tasks() (string, error) {
	if d.hasBundles() {
		return filepath.Join(d.State, tasksName), nil
	}
	if dir := tasksOfShims(d.Address); dir != "" {
		return dir, nil
	}
	// Whoever may not use the socket cannot see the shims either, and must not
	// be told that there are none.
	switch err := unix.Access(d.Address, unix.W_OK); {
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("%s: %w: run reapctl as root", d.Address, err)
	case err != nil && !errors.Is(err, unix.EROFS):
		return "", fmt.Errorf("no containerd at %s: %w", d.Address, err)
	}
	return "", nil
}
