package host

import (
	"bytes"
	"context"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// runCommand runs a program, and kills it if ctx ends first.
func runCommand(ctx context.Context, name string, args ...string) (stdout, stderr string, err error) {
	if err := ctx.Err(); err != nil {
		return "", "", err
	}
	var out, errOut bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stdout = &out
	cmd.Stderr = &errOut
	// A child of the program may keep the pipes open after it has ended.
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return "", "", err
	}
	// The kernel cannot reuse the pid before Wait, so this identifies our child.
	if child, err := procfs.Identify(cmd.Process.Pid); err == nil {
		defer context.AfterFunc(ctx, func() { _ = procfs.Signal(child, unix.SIGKILL, nil) })()
	}
	err = cmd.Wait()
	return strings.TrimSpace(out.String()), strings.TrimSpace(errOut.String()), err
}
