package rollout

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	files "github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/shimname"
)

// reapctl is the image's installer, run on the node.
type reapctl struct {
	node *host
	args []string
	log  io.Writer
}

func (r reapctl) idle() error {
	release, err := files.Lock("/proc/1/root" + files.InstallLock)
	if err == nil {
		release()
	}
	return err
}

func (r reapctl) run() error { return r.call(r.log) }

func (r reapctl) plan() (plan, error) {
	var out bytes.Buffer
	if err := r.call(&out, "--dry-run", "--output=json"); err != nil {
		return plan{}, err
	}
	var p plan
	if err := json.Unmarshal(out.Bytes(), &p); err != nil {
		return plan{}, fmt.Errorf("reading the installer's plan: %w", err)
	}
	return p, nil
}

func (r reapctl) call(stdout io.Writer, flags ...string) error {
	if r.args[0] == "install" {
		flags = append(flags, "--shim="+r.node.program(shimname.Binary))
	}
	var stderr bytes.Buffer
	cmd := exec.Command(r.node.program("reapctl"), slices.Concat(r.args, flags)...)
	cmd.Stdout = stdout
	cmd.Stderr = io.MultiWriter(&stderr, r.log)
	err := r.node.run(cmd)
	if err == nil {
		return nil
	}
	// The cause goes into the error, which outlives this container's log.
	if _, cause, found := strings.Cut(stderr.String(), "reapctl: "); found {
		return fmt.Errorf("%s failed: %s", r.args[0], strings.TrimSpace(cause))
	}
	return fmt.Errorf("%s failed: %w", r.args[0], err)
}
