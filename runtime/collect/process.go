package collect

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// helperProcess is the caller's end of a running helper.
type helperProcess struct {
	process       Process
	input, output *os.File
	reports       *json.Decoder
	exited        chan error
	expiry        *time.Timer // while it is idle in a Pool
}

func startPlainly(cmd *exec.Cmd) (wait func() error, err error) { return cmd.Wait, cmd.Start() }

func startHelper(spawn Spawner, args ...string) (*helperProcess, error) {
	stdin, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer stdout.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{os.Args[0], HelperArg}, args...),
		Env: []string{"GOMAXPROCS=2"}, Dir: "/",
		Stdin: stdin, Stdout: stdout,
	}
	wait, err := spawn(cmd)
	if err != nil {
		return nil, errors.Join(err, input.Close(), output.Close())
	}
	// If the helper has gone already, this is no process, and gets no signal.
	process, _ := procfs.Identify(cmd.Process.Pid)
	h := &helperProcess{process: process, input: input, output: output, reports: json.NewDecoder(output), exited: make(chan error, 1)}
	guard.Go("collect-wait", func() { h.exited <- wait() })
	return h, nil
}

// kill is safe at any instruction.
func (h *helperProcess) kill() { _ = procfs.Signal(h.process, unix.SIGKILL, nil) }

// end makes sure that the helper goes, and returns how it did. One that hangs
// in a file system of the workload's may outlast SIGKILL; it is left behind,
// and its lock on the parent keeps others from joining it.
func (h *helperProcess) end(done bool) error {
	defer h.output.Close()
	_ = h.input.Close()
	if !done {
		h.kill()
	}
	select {
	case err := <-h.exited:
		return err
	case <-time.After(exitGrace):
		h.kill()
		return errors.New("it does not exit")
	}
}
