package nodeconfig

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

const (
	// refusalName is the file in the pod that says why the values are not in force.
	refusalName = "refusal"
	// stopText is a broken file, which stops the agent. Its error quotes the key.
	stopText = "see-the-log-of-the-container-settings = true\n"
	// retiredText is for an agent that collects, although the values no longer ask for
	// that. Its pod may wait long to be replaced, and the values may lift a brake meanwhile.
	retiredText = "disabled = true\n"
	// seenName is the file in the pod that has the checksum of its last values.
	seenName = "values-seen"
)

// areNew reports whether this pod sees these values for the first time. A container
// that only restarts must not claim the node for values that may be stale.
func (s *step) areNew(v values) bool {
	if seen, _ := s.etc.ReadFile(seenName); string(seen) == v.checksum() {
		return false
	}
	_ = s.replace(seenName, new(v.checksum())) // writeInPod reports a folder that cannot be written
	return true
}

// writeInPod gives the agent the files that hold. After a refusal it gives it
// broken ones, since what was refused may have been an order to keep away.
func (s *step) writeInPod(v values, changes []change, refusal error) error {
	folder := filepath.Base(s.dir)
	errs := []error{s.etc.MkdirAll(folder, 0o755)}
	for i, f := range files {
		text := new(stopText)
		switch {
		case refusal != nil:
		case f.name == configName && s.agentCollects && !v.Collect:
			text = new(retiredText)
		case changes[i].before.problem != "":
			s.say(changes[i].path, "The agent takes %s for broken: %s", changes[i].path, changes[i].before.problem)
		default:
			text = changes[i].after
		}
		errs = append(errs, s.replace(filepath.Join(folder, f.name), text))
	}
	var why *string
	if refusal != nil {
		why = new(refusal.Error())
	}
	if err := errors.Join(append(errs, s.replace(refusalName, why))...); err != nil {
		return fmt.Errorf("write the agent's settings: %w", err)
	}
	return nil
}

// replace changes a file of the pod in one step, or removes it if text is nil.
func (s *step) replace(name string, text *string) error {
	old, err := s.etc.ReadFile(name)
	switch {
	case text == nil:
		return s.etc.RemoveAll(name)
	case err == nil && string(old) == *text:
		return nil
	}
	// The containers config and settings may run at the same time.
	temporary := name + ".new-" + rand.Text()
	if err := s.etc.WriteFile(temporary, []byte(*text), 0o644); err != nil {
		return errors.Join(err, s.etc.RemoveAll(temporary))
	}
	return s.etc.Rename(temporary, name)
}

// lastRefusal is the readiness probe, whose output the kubelet puts into an event.
func (s *step) lastRefusal() error {
	why, err := s.etc.ReadFile(refusalName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	return errors.New(string(why))
}
