package nodeconfig

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
)

const (
	claimPath = "/run/reapshim-values.lock"
	// claimTime is well over what the kubelet takes to bring a ConfigMap to a pod.
	claimTime = 3 * time.Minute
)

// claim keeps two pods of one node from undoing each other's files. During an
// upgrade the new pod has the new values up to a minute before the old one. So the
// pod that got its values last records their checksum, and one with other values
// stands by. Other pods wait until release is called.
func claim(path string, v values, isNew bool) (mayWrite bool, release func(), err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return false, nil, fmt.Errorf("open the lock of the node's settings: %w", err)
	}
	mayWrite, err = claimIn(f, v.checksum(), isNew)
	if err != nil {
		return false, nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), f.Close())
	}
	return mayWrite, func() { _ = f.Close() }, nil
}

func claimIn(f *os.File, sum string, isNew bool) (bool, error) {
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return false, err
	}
	if isNew {
		// This fails if /run is full, which is no reason to withhold a brake.
		_, _ = f.WriteAt([]byte(sum), 0)
		return true, nil
	}
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	latest, err := io.ReadAll(f)
	return len(latest) == 0 || string(latest) == sum || time.Since(info.ModTime()).Abs() > claimTime, err
}

func (s *step) writeOnNode(changes []change) error {
	for _, c := range changes {
		if c.before.problem != "" || plan.Same(c.before.pointer(), c.after) {
			continue
		}
		// The pod's other container may have been first.
		if now := readContent(c.path); now.problem == "" && plan.Same(now.pointer(), c.after) {
			continue
		}
		if err := s.writeFile(c); err != nil {
			return fmt.Errorf("change %s: %w", c.path, err)
		}
	}
	return nil
}

func (s *step) writeFile(c change) error {
	unchanged := func(string) error {
		if readContent(c.path) != c.before {
			return errors.New("someone else has just changed it")
		}
		return nil
	}
	if c.save {
		saved := c.path + ".saved-" + checksum(c.before.text)
		if err := host.Write(saved, c.before.text, 0o600, nil); err != nil {
			return err
		}
		s.say(c.path, "Saved the node's own file as %s.", saved)
	}
	if c.after != nil {
		s.say(c.path, "Writing %s, with the checksum %s.", c.path, checksum(*c.after))
		return host.Write(c.path, *c.after, 0o644, unchanged)
	}
	if err := unchanged(c.path); err != nil {
		return err
	}
	s.say(c.path, "Removing %s, which the chart wrote.", c.path)
	if err := host.Remove(c.path); err != nil {
		return err
	}
	_ = unix.Rmdir(s.dir) // which fails unless it is empty
	return nil
}
