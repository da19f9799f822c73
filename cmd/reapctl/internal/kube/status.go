package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

func statusCommand(o *options) *cobra.Command {
	var s clusterStatus
	var sel selection
	var failAt uint
	cmd := &cobra.Command{
		Use:   "status [POD... | KIND/NAME... | -l LABELS] [--node NAME]",
		Short: "List the pods that leak, with their owner and the guilty program",
		Long: "List the containers that hold zombies, or that reapshim has had to collect from, the largest\n" +
			"pile first. A pod that is named, or chosen by its owner or labels, is listed in any case.\nNothing is changed.",
		Example: o.example("  PROGRAM status EVERY\n  PROGRAM status SHOP\n  PROGRAM status OWNER\n  PROGRAM status EVERY --node node-1 --debug-pod\n  PROGRAM status EVERY --fail-at 50 -o json"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if s.parallel < 1 || s.wait <= 0 {
				return exitcode.With(exitcode.Usage, errors.New("--parallel and --wait must be above zero"))
			}
			sel.args = args
			if err := sel.check(cmd); err != nil {
				return err
			}
			if s.session, err = o.connect(cmd); err != nil {
				return err
			}
			if err := s.takeNamespace(&sel); err != nil {
				return err
			}
			// A debug pod may have to pull its image first.
			if o.debug.wanted && !cmd.Flags().Changed("wait") {
				s.wait = debugLifetime
			}
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), s.wait, fmt.Errorf("--wait (%v) has run out", s.wait))
			defer cancel()
			if err := s.plan(ctx, sel); err != nil {
				return err
			}
			s.run(ctx)
			if err := context.Cause(cmd.Context()); err != nil {
				return err // Ctrl-C is not the nodes' fault
			}
			rows := s.rows()
			if o.json() {
				err = s.writeJSON(cmd.OutOrStdout(), rows)
			} else {
				err = s.writeText(cmd.OutOrStdout(), rows)
			}
			return cmp.Or(err, s.verdict(rows, failAt))
		},
	}
	sel.addFlags(o, cmd)
	cmd.Flags().UintVar(&failAt, "fail-at", 0, "exit with 3 if a container holds `N` zombies or more")
	cmd.Flags().IntVar(&s.parallel, "parallel", 64, "how many nodes to ask at once")
	cmd.Flags().DurationVar(&s.wait, "wait", time.Minute, "how long to wait for all nodes together; with --debug-pod, "+debugLifetime.String()+" if not given")
	return cmd
}

// takeNamespace takes an argument NAMESPACE/ as the namespace.
func (s *clusterStatus) takeNamespace(sel *selection) error {
	for _, arg := range sel.args {
		t, err := parseTarget(arg, s.namespace, s.plugin)
		if err != nil || t.pod != "" {
			continue
		}
		if len(sel.args) > 1 {
			return usage("%q names a whole namespace, so it must be the only argument", arg)
		}
		if err := s.checkNamespace(arg, t); err != nil {
			return err
		}
		s.namespace = t.namespace
		sel.args = nil
	}
	return nil
}

func (s *clusterStatus) verdict(rows []row, failAt uint) error {
	silent := s.silent()
	if len(rows) > 0 {
		if err := report.TooMany(rows[0].label(), rows[0].Held(), failAt); err != nil {
			return err
		}
	}
	switch {
	case len(silent) > 0 && len(silent) == len(s.nodes):
		return fmt.Errorf("no node answered: %s", report.Clean(silent[0].err.Error()))
	case len(silent) > 0:
		return exitcode.With(exitcode.Incomplete, fmt.Errorf("%s did not answer", report.Count(len(silent), "node")))
	}
	for _, n := range s.nodes {
		if n.omitted > 0 || slices.ContainsFunc(n.rows, func(r row) bool { return r.Error != "" }) {
			return exitcode.With(exitcode.Incomplete, errors.New("some containers could not be read in full"))
		}
		for _, t := range n.query.targets {
			if !slices.ContainsFunc(n.rows, func(r row) bool { return names(t, r.Identity) }) {
				return exitcode.With(exitcode.NoMatch, fmt.Errorf("%s has no container on its node, %s", t, n.name))
			}
		}
	}
	return nil
}
