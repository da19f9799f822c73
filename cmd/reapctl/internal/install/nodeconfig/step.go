package nodeconfig

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/reapshim/reapshim/runtime/settings"
)

// file is one of the files in the node's folder of settings.
type file struct {
	name string
	// value names the chart's value that wanted returns.
	value  string
	wanted func(values) string
	check  func(text []byte) error
}

const configName = "config.toml"

var files = [...]file{
	{
		name: configName, value: "nodeConfig",
		wanted: func(v values) string { return v.NodeConfig },
		check:  func(text []byte) error { _, err := settings.Parse(text); return err },
	},
	{
		name: "units.toml", value: "hostUnits",
		wanted: func(v values) string { return v.HostUnits },
		check:  func(text []byte) error { _, err := settings.ParseUnits(text); return err },
	},
}

// change is what is to happen to one file. Where the agent runs alone, it happens
// only to the agent's copy.
type change struct {
	name, path string
	before     content
	after      *string // nil for no file
	// save is set if an operator wrote before, and after takes its place.
	save bool
}

// run puts a reading's values in force, or has the agent stop.
func (s *step) run(r reading) error {
	if s.arrival == nil || s.arrival.values != r.values {
		s.arrival = &r
	}
	changes, err := s.change(r)
	return errors.Join(err, s.writeInPod(r.values, changes, err))
}

func (s *step) change(r reading) ([]change, error) {
	if r.problem != "" {
		return nil, errors.New(r.problem)
	}
	if s.mode == modeAgent {
		return s.plan(r)
	}
	if r.values.Mode == modeAgent {
		return s.onlyBrake(r) // this pod is about to be replaced, and the node is no longer the chart's
	}
	mayWrite, release, err := claim(s.claimPath, r.values, s.areNew(r.values))
	if err != nil {
		return nil, err
	}
	defer release()
	if !mayWrite {
		return s.onlyBrake(r)
	}
	changes, err := s.plan(r)
	if err != nil {
		// The brake is put on whatever else is refused. It is not taken off: the
		// refused values may have the rules that were to take its place.
		changes, _ = s.onlyBrake(r)
	}
	return changes, errors.Join(err, s.writeOnNode(changes))
}

// onlyBrake leaves the files as they are, but for the line that reportOnly adds.
// Values that say disabled get that line too, as the nearest thing.
func (s *step) onlyBrake(r reading) (changes []change, err error) {
	brake := r.values.ReportOnly || saysDisabled(r.values.NodeConfig)
	for i, f := range files {
		c := change{name: f.name, path: filepath.Join(s.dir, f.name), before: r.files[i], after: r.files[i].pointer()}
		if f.name == configName && brake {
			own, _ := withoutBrakes(c.after)
			c.after, err = brakes{chart: true}.addTo(own)
		}
		changes = append(changes, c)
	}
	return changes, err
}

// plan decides on every file before any is touched.
func (s *step) plan(r reading) ([]change, error) {
	if s.mode != modeAgent && s.mode != r.values.Mode {
		// The values are for the pod that is about to replace this one. Those of an
		// uninstall may be empty, and the rules must outlast the shim.
		return s.onlyBrake(r)
	}
	if s.mode == modeUninstall {
		if s.shimIsNeeded() {
			s.say("uninstall", "%s stays, because pods still run under reapshim, or still may.", s.dir)
			return s.onlyBrake(r)
		}
		r.values = values{}
	}
	var changes []change
	for i, f := range files {
		// replaceNodeFiles is for the files that the values found. One that has been
		// written since may be an order to stop.
		mayReplace := r.values.ReplaceNodeFiles && r.files[i] == s.arrival.files[i]
		c, err := s.planFile(f, r.files[i], r.values, mayReplace)
		if err != nil {
			return nil, err
		}
		changes = append(changes, c)
	}
	return changes, nil
}

func (s *step) planFile(f file, before content, v values, mayReplace bool) (change, error) {
	c := change{name: f.name, path: filepath.Join(s.dir, f.name), before: before}
	wanted := f.wanted(v)
	if err := f.checkValue(wanted); err != nil {
		return c, fmt.Errorf("the chart's value %s: %w", f.value, err)
	}
	if before.problem != "" {
		if wanted == "" {
			return c, nil // it is not ours, and stops the shim and the agent
		}
		return c, errors.New(before.problem)
	}

	own, lines := withoutBrakes(before.pointer())
	action, err := decide(own, wanted, mayReplace)
	if err != nil {
		return c, fmt.Errorf("the node's %s %w", c.path, err)
	}
	c.after = own
	c.save = action == replace
	switch {
	case action == write || action == replace:
		c.after = new(stamp(wanted))
	case action == remove && s.mode != modeAgent:
		c.after = nil
	case action == keepEdits:
		s.say(c.path, "%s has been edited by hand, and holds in place of the value %s. Delete it to go back to that.", c.path, f.value)
	}
	// Where the agent runs alone the node is not the chart's, nor are its brakes.
	wantedLines := brakes{chart: v.ReportOnly || lines.chart && s.mode == modeAgent, installer: lines.installer}
	switch {
	case f.name != configName:
	case !lines.chart && !wantedLines.chart && c.after == own:
		c.after = before.pointer()
	default:
		c.after, err = wantedLines.addTo(c.after)
	}
	return c, err
}

func (f file) checkValue(wanted string) error {
	if err := f.check([]byte(wanted)); err != nil {
		return err
	}
	// The header and a brake's line count towards the limit on size.
	const brakeRoom = 128
	if size := len(stamp(wanted)) + brakeRoom; size > settings.MaxSize {
		return fmt.Errorf("its file would be larger than the limit of %d KiB", settings.MaxSize>>10)
	}
	return nil
}
