package node

import (
	"os/exec"
	"time"
)

// Reapctl prepares a call of reapctl against the daemon.
func (d *Daemon) Reapctl(t T, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Build(t, "./cmd/reapctl"), append([]string{"--address", d.Address}, args...)...)
}

// Collect runs `reapctl agent --collect` beside the daemon until t ends, and
// returns its log. launch starts the process: (*exec.Cmd).Start, as a rule.
func (d *Daemon) Collect(t T, launch func(*exec.Cmd) error) *Output {
	t.Helper()
	cmd := d.Reapctl(t, "agent", "--collect", "--listen=127.0.0.1:0", "--interval=300ms", "--timeout="+Scale(time.Minute).String())
	stderr, err := cmd.StderrPipe()
	Must(t, err)
	Must(t, launch(cmd))
	log := Collect(stderr)
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if t.Failed() {
			t.Logf("the agent logged:\n%s", tail(log.String(), 20))
		}
	})
	log.Await(t, "/metrics")
	return log
}
