// Package nodeconfig is the step in which the Helm chart's values become the
// node config. It checks them, and then writes them on the node or, where the
// agent runs alone, into the agent's pod.
package nodeconfig

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/runtime/settings"
)

// nodeRoot is the node's file system, as a pod with hostPID sees it.
const nodeRoot = "/proc/1/root"

// The chart's modes.
const (
	modeInstall   = "install"
	modeAgent     = "agent"
	modeUninstall = "uninstall"
)

var configName = filepath.Base(settings.DefaultPath)

// file is one of the files in the node's folder of settings.
type file struct {
	name string
	// value names the chart's value that gives wanted.
	value  string
	wanted string
	check  func(text []byte) error
}

type step struct {
	mode                   string
	files                  []*file
	mayReplace, reportOnly bool

	dir         string   // the node's folder of settings
	etc         *os.Root // the agent's /etc
	anyShimRuns func() bool
	progress    io.Writer
}

func newStep() *step {
	return &step{dir: filepath.Dir(settings.DefaultPath), anyShimRuns: anyShimRuns, files: []*file{
		{name: configName, value: "nodeConfig", check: func(text []byte) error { _, err := settings.Parse(text); return err }},
		{name: filepath.Base(settings.UnitsPath), value: "hostUnits", check: func(text []byte) error { _, err := settings.ParseUnits(text); return err }},
	}}
}

// say writes one line to the pod's log.
func (s *step) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.progress, format+"\n", args...)
}

// Command returns `reapctl node-config`. Like rollout, it is hidden because it
// is an agreement between one release's chart and image.
func Command() *cobra.Command {
	s := newStep()
	var etc string
	cmd := &cobra.Command{
		Use:    "node-config",
		Short:  "The step in which the Helm chart's values become the node config",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if !slices.Contains([]string{modeInstall, modeAgent, modeUninstall}, s.mode) {
				return errors.New("--mode must be install, agent or uninstall")
			}
			s.progress = cmd.ErrOrStderr()
			if s.etc, err = os.OpenRoot(etc); err != nil {
				return fmt.Errorf("open the agent's /etc: %w", err)
			}
			// An absolute symbolic link on the node resolves correctly only inside its root.
			if err := unix.Chroot(nodeRoot); err != nil {
				return fmt.Errorf("enter the node's file system, which needs hostPID, SYS_PTRACE and SYS_CHROOT: %w", err)
			}
			return s.run()
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&s.mode, "mode", "", "install, agent or uninstall")
	flags.StringVar(&etc, "agent-etc", "", "the folder that the agent has as /etc")
	flags.BoolVar(&s.mayReplace, "replace", false, "take the place of files that were written by hand")
	flags.BoolVar(&s.reportOnly, "report-only", false, "with --mode=agent, change no container")
	for _, f := range s.files {
		flags.StringVar(&f.wanted, f.name, "", "the text of that file")
	}
	return cmd
}

// change is what is to happen to one file.
type change struct {
	*file
	action action
	path   string
	before *string
	// line is set if the file has the installer's line for --report-only.
	line bool
}

// run decides on every file before it touches any.
func (s *step) run() error {
	var changes []change
	for _, f := range s.files {
		c, err := s.plan(f)
		if err != nil {
			return err
		}
		changes = append(changes, c)
	}
	switch {
	case s.mode == modeAgent && (s.reportOnly || slices.ContainsFunc(changes, change.takesPlace)):
		return s.writeInPod(changes)
	case s.mode == modeAgent:
		s.say("The agent follows the node's %s, and the defaults if that is empty.", s.dir)
	case s.mode == modeUninstall && s.anyShimRuns():
		s.say("%s stays as it is, because pods still run under reapshim.", s.dir)
	default:
		for _, c := range changes {
			if err := s.writeOnNode(c); err != nil {
				return fmt.Errorf("change %s: %w", c.path, err)
			}
		}
	}
	return s.linkToNode()
}

func (c change) takesPlace() bool { return c.action == write || c.action == replace }

// mayCopy reports whether the agent may get copies of the node's files. A file that
// cannot be read is then an error: without its copy the agent would use the defaults.
func (s *step) mayCopy() bool {
	return s.mode == modeAgent && (s.reportOnly || slices.ContainsFunc(s.files, func(f *file) bool { return f.wanted != "" }))
}

func (s *step) plan(f *file) (change, error) {
	c := change{file: f, path: filepath.Join(s.dir, f.name)}
	if s.mode == modeUninstall {
		f.wanted = ""
	}
	// The header and the installer's line count towards the limit on size.
	largest := new(stamp(f.wanted))
	err := f.check([]byte(f.wanted))
	if err == nil && f.name == configName {
		largest, err = plan.ReportOnly(largest, true)
	}
	if err == nil {
		err = f.check([]byte(*largest))
	}
	if err != nil {
		return c, fmt.Errorf("the chart's value %s: %w", f.value, err)
	}

	if c.before, err = host.Read(c.path, host.MaxText); err != nil {
		if f.wanted == "" && !s.mayCopy() {
			return c, nil // it is not ours, and the shim and the agent will report it
		}
		return c, err
	}
	own := c.before
	if f.name == configName {
		c.line = plan.HasReportOnly(c.before)
		own, _ = plan.ReportOnly(c.before, false) // only adding the line can fail
	}
	if c.action, err = decide(own, f.wanted, s.mayReplace); err != nil {
		return c, fmt.Errorf("the node's %s %w", c.path, err)
	}
	if c.action == keepEdits {
		s.say("%s has been edited by hand. The edits hold until the value %s changes, or the file is deleted.", c.path, f.value)
	}
	return c, nil
}

func (s *step) writeOnNode(c change) (err error) {
	var after *string
	switch c.action {
	case keep, keepEdits:
		return nil
	case replace:
		saved := c.path + ".saved-" + checksum(*c.before)
		if err := host.Write(saved, *c.before, 0o600, nil); err != nil {
			return err
		}
		s.say("Saved the node's own file as %s.", saved)
		fallthrough
	case write:
		after = new(stamp(c.wanted))
	}
	if c.line {
		if after, err = plan.ReportOnly(after, true); err != nil {
			return err
		}
	}
	switch {
	case plan.Same(c.before, after):
		return nil
	case after != nil:
		s.say("Writing %s. Under the shim, it reaches a container when that is next created.", c.path)
		return host.Write(c.path, *after, 0o644, nil)
	}
	s.say("Removing %s, which the chart wrote.", c.path)
	if err := host.Remove(c.path); err != nil {
		return err
	}
	_ = os.Remove(s.dir) // which fails unless it is empty
	return nil
}

// writeInPod gives the agent a folder of its own, with a copy of each of the
// node's files that the values do not replace.
func (s *step) writeInPod(changes []change) error {
	folder := filepath.Base(s.dir)
	err := errors.Join(s.etc.RemoveAll(folder), s.etc.Mkdir(folder, 0o755))
	for _, c := range changes {
		text := c.before
		if c.takesPlace() {
			text = &c.wanted
		}
		if err == nil && (s.reportOnly || c.line) && c.name == configName {
			text, err = plan.ReportOnly(text, true)
		}
		if err == nil && text != nil {
			err = s.etc.WriteFile(filepath.Join(folder, c.name), []byte(*text), 0o644)
		}
	}
	if err != nil {
		return fmt.Errorf("write the agent's settings: %w", err)
	}
	s.say("The agent follows the chart's values. The node is not changed.")
	return nil
}

// linkToNode has the agent read the node's files as they are at each moment. A
// hostPath volume would create the folder on a node that has none.
func (s *step) linkToNode() error {
	folder := filepath.Base(s.dir)
	target, err := filepath.EvalSymlinks(s.dir)
	if err != nil {
		target, err = filepath.EvalSymlinks(filepath.Dir(s.dir))
		target = filepath.Join(target, folder)
	}
	if err == nil {
		err = errors.Join(s.etc.RemoveAll(folder), s.etc.Symlink(nodeRoot+target, folder))
	}
	if err != nil {
		return fmt.Errorf("link the agent's settings to the node's: %w", err)
	}
	return nil
}
