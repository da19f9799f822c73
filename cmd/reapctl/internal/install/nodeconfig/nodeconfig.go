// Package nodeconfig makes the Helm chart's values the node config. The values
// come from a ConfigMap, so that a change needs no new pod. It writes them on the
// node unless the agent runs alone, and gives the agent a copy of what holds.
//
// follow.go says when to act, step.go and decide.go what becomes of each file,
// and node.go and pod.go write the result.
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

type step struct {
	mode          string
	agentCollects bool

	values       *os.Root // the ConfigMap
	etc          *os.Root // the agent's /etc
	dir          string   // the node's folder of settings
	claimPath    string
	shimIsNeeded func() bool
	progress     io.Writer

	// arrival is the first reading with the present values.
	arrival *reading
	// said holds the last line about each subject, so that the log shows only changes.
	said map[string]string
}

func newStep() *step {
	return &step{dir: filepath.Dir(settings.DefaultPath), claimPath: claimPath, shimIsNeeded: shimIsNeeded, said: map[string]string{}}
}

// outcome is the subject of the line that ends the log.
const outcome = "outcome"

// say writes one line to the pod's log, unless that was the last about its subject.
func (s *step) say(subject, format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if s.said[subject] != line {
		delete(s.said, outcome)
		s.said[subject] = line
		_, _ = fmt.Fprintln(s.progress, line)
	}
}

// Command returns `reapctl node-config`. Like rollout, it is hidden because it
// is an agreement between one release's chart and image.
func Command() *cobra.Command {
	s := newStep()
	var etc, values string
	var follow, check bool
	cmd := &cobra.Command{
		Use:    "node-config",
		Short:  "The step in which the Helm chart's values become the node config",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			s.progress = cmd.ErrOrStderr()
			if s.etc, err = os.OpenRoot(etc); err != nil {
				return fmt.Errorf("open the agent's /etc: %w", err)
			}
			if check {
				return s.lastRefusal()
			}
			if !slices.Contains([]string{modeInstall, modeAgent, modeUninstall}, s.mode) {
				return errors.New("--mode must be install, agent or uninstall")
			}
			if s.values, err = os.OpenRoot(values); err != nil {
				return fmt.Errorf("open the chart's values: %w", err)
			}
			// An absolute symbolic link on the node resolves correctly only inside its root.
			if err := unix.Chroot(nodeRoot); err != nil {
				return fmt.Errorf("enter the node's file system, which needs hostPID, SYS_PTRACE and SYS_CHROOT: %w", err)
			}
			if follow {
				s.follow(cmd.Context())
				return nil
			}
			return s.once(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&s.mode, "mode", "", "install, agent or uninstall")
	flags.StringVar(&etc, "agent-etc", "", "the folder that the agent has as /etc")
	flags.StringVar(&values, "values", "", "the folder that has the chart's "+valuesName)
	flags.BoolVar(&s.agentCollects, "agent-collects", false, "this pod's agent was started with --collect")
	flags.BoolVar(&follow, "follow", false, "go on, and follow each change of the values and of the node's files")
	flags.BoolVar(&check, "check", false, "only fail if the values are not in force, and say why")
	return cmd
}
