package host

import (
	"context"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Agent is a process of `reapctl agent`, on the node or in the chart's pod.
type Agent struct {
	PID      int
	Collects bool
	// Socket is empty unless it collects, and listens where reapctl looks.
	Socket string
}

// Agents returns the agents that run on this node.
func Agents(ctx context.Context) (agents []Agent) {
	sockets := map[int]string{}
	for _, address := range node.AgentAddresses() {
		sockets[listenerOf(ctx, address)] = address
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if socket := sockets[pid]; socket != "" {
			agents = append(agents, Agent{PID: pid, Collects: true, Socket: socket})
		} else if args := reapctlArgs(pid); isAgent(args) {
			agents = append(agents, Agent{PID: pid, Collects: slices.Contains(args, "--collect") || slices.Contains(args, "--collect=true")})
		}
	}
	return agents
}

// listenerOf returns the pid behind a socket, or 0.
func listenerOf(ctx context.Context, address string) (pid int) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return 0
	}
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}

// reapctlArgs returns nil for any other program. Any process can take that name,
// so only root's count, and only in our PID namespace.
func reapctlArgs(pid int) []string {
	if name, _ := procfs.ReadFile(procfs.Path(pid, "comm")); string(name) != "reapctl\n" {
		return nil
	}
	var owner syscall.Stat_t
	ours, _ := os.Readlink("/proc/self/ns/pid")
	theirs, _ := os.Readlink(procfs.Path(pid, "ns/pid"))
	if err := syscall.Stat("/proc/"+strconv.Itoa(pid), &owner); err != nil || owner.Uid != 0 || theirs != ours {
		return nil
	}
	cmdline, _ := procfs.ReadFile(procfs.Path(pid, "cmdline"))
	return strings.Split(string(cmdline), "\x00")[1:]
}

// isAgent looks at the first argument that is not one of reapctl's own flags.
func isAgent(args []string) bool {
	for len(args) > 1 && strings.HasPrefix(args[0], "-") {
		if slices.Contains([]string{"-a", "--address", "-n", "--namespace"}, args[0]) {
			args = args[1:]
		}
		args = args[1:]
	}
	return len(args) > 0 && args[0] == "agent"
}
