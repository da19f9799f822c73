package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Unit is the systemd service that runs containerd: its own, or that of k3s or
// rke2, which must be restarted instead because containerd is their child.
type Unit string

// FindUnit returns the unit of the containerd with this pid. embedded says
// that it belongs to k3s or rke2.
func FindUnit(ctx context.Context, pid int, embedded bool) (Unit, error) {
	candidates := []string{"containerd"}
	if embedded {
		candidates = []string{"k3s", "k3s-agent", "rke2-server", "rke2-agent"}
	}
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if unit := unitIn(string(cgroups), candidates); unit != "" {
		return unit, nil
	}
	var active []Unit
	for _, name := range candidates {
		unit := Unit(name + ".service")
		state, err := unit.property(ctx, "ActiveState")
		if err != nil {
			return "", err
		}
		if state == "active" || state == "activating" {
			active = append(active, unit)
		}
	}
	if len(active) != 1 {
		return "", fmt.Errorf("cannot tell which unit runs containerd, as %d of %s are active: name it with --unit, or use --no-restart",
			len(active), strings.Join(candidates, ", "))
	}
	return active[0], nil
}

// unitIn reads lines such as "0::/system.slice/k3s-edge.service". The name must
// begin like a candidate's: a containerd that someone started by hand is in the
// cgroup of ssh.service, and restarting that would help nobody.
func unitIn(cgroups string, candidates []string) Unit {
	for line := range strings.Lines(cgroups) {
		parts := strings.Split(strings.TrimSpace(line), "/")
		name := parts[len(parts)-1]
		likely := slices.ContainsFunc(candidates, func(c string) bool { return strings.HasPrefix(name, c) })
		if likely && strings.HasSuffix(name, ".service") {
			return Unit(name)
		}
	}
	return ""
}

// CheckRestart returns an error unless pods outlive a restart of the unit.
func (u Unit) CheckRestart(ctx context.Context) error {
	if state, err := u.property(ctx, "LoadState"); err != nil {
		return err
	} else if state != "loaded" {
		return fmt.Errorf("systemd has no usable unit %s (LoadState=%s)", u, state)
	}
	mode, err := u.property(ctx, "KillMode")
	if err == nil && mode != "process" && mode != "none" {
		return fmt.Errorf("%s has KillMode=%s, so a restart would kill every pod: set KillMode=process, or use --no-restart and drain the node", u, mode)
	}
	return err
}

// RestartEffect says what a restart of the unit does to pods.
func (u Unit) RestartEffect() string {
	// rke2 removes that pod's manifest at each start, until the API server answers.
	if strings.HasPrefix(string(u), "rke2") {
		return "rke2 recreates kube-proxy, and other pods keep running"
	}
	return "pods keep running"
}

// Restart returns when systemd takes the unit for started, or for failed.
func (u Unit) Restart(ctx context.Context) error {
	// A unit that has failed a few times in a row refuses to start until reset.
	_, _ = systemctl(ctx, "reset-failed", string(u))
	_, err := systemctl(ctx, "restart", string(u))
	step()
	return err
}

func (u Unit) property(ctx context.Context, name string) (string, error) {
	out, err := systemctl(ctx, "show", "--property="+name, string(u))
	if err != nil {
		return "", fmt.Errorf("asking systemd about %s: %w. Without systemd, use --no-restart, and restart containerd yourself", u, err)
	}
	return strings.TrimPrefix(out, name+"="), nil
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	out, stderr, err := runCommand(ctx, "systemctl", args...)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", errors.New("this node has no systemctl")
	case err != nil && ctx.Err() != nil:
		return "", fmt.Errorf("systemctl %s did not finish in time", strings.Join(args, " "))
	case err != nil:
		return "", fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, stderr)
	}
	return out, nil
}
