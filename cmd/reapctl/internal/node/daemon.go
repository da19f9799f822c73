package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file finds the one containerd that the installer is to change. It may have no
// container yet, and so no process leads to it.

// ErrNoDaemon means that no containerd is in any of the usual places.
var ErrNoDaemon = errors.New("found no containerd, k3s or rke2 on this node: give its socket with --address")

// Daemon is one containerd. It need not be running: its containers outlive it.
type Daemon struct {
	// Address is the path of the socket.
	Address string
}

// knownDaemons lists where distributions put containerd. Those that embed it come
// first: their nodes often run a second one, for Docker.
var knownDaemons = []Daemon{
	{"/run/k3s/containerd/containerd.sock"}, // k3s and rke2
	{"/run/k0s/containerd.sock"},
	{"/var/snap/microk8s/common/run/containerd.sock"},
	{"/run/containerd/containerd.sock"},
	{"/run/docker/containerd/containerd.sock"},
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
	running, _ := findMonitors() // the sockets are enough to go by
	hasContainers := func(d Daemon) bool {
		return slices.ContainsFunc(running.containerds, func(c containerd) bool { return samePath(c.address, d.Address) })
	}
	for _, good := range []func(Daemon) bool{hasContainers, Daemon.listens, Daemon.exists} {
		for _, d := range candidates {
			if good(d) {
				return d, nil
			}
		}
	}
	return Daemon{}, ErrNoDaemon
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
