package kube

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

const collectPatience = time.Minute

// placedCollection is a container in the JSON output of collect.
type placedCollection struct {
	record.Collection
	placement
}

func collectCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "collect POD... | KIND/NAME... | -l LABELS | --node NAME",
		Short: "Make a pod's parents wait for their zombies now",
		Long: "Make a pod's parents wait for their zombies now. This runs reapctl collect in the agent's\n" +
			"pod on that node, and needs the chart's role reapshim-collect. Where no agent runs, give\n" +
			"--" + debugFlag + ". Pods that only --selector or --node has chosen are left alone if collect is\n" +
			"off for them.\n\n" +
			"The exit statuses are then gone: a program that meant to wait later gets an error,\n" +
			"hangs, or takes a failure for a success. Look with --dry-run first.",
		Example: o.example("  PROGRAM collect --dry-run WEB\n  PROGRAM collect OWNER\n  PROGRAM collect --" + debugFlag + " WEB"),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what would be collected")
	r := remote[placedCollection]{role: "collect", patience: collectPatience, changes: true}
	r.ask = func(ctx context.Context, s *session, l link, c choice, here placement) (result[placedCollection], error) {
		return collect(ctx, s, l, c, here, *dryRun)
	}
	return r.attach(o, cmd)
}

func collect(ctx context.Context, s *session, l link, c choice, here placement, dryRun bool) (r result[placedCollection], err error) {
	var flags []string
	if dryRun {
		flags = append(flags, "--dry-run")
	}
	// Naming a pod overrides its collect=off. With --all the node respects it.
	if c.swept {
		flags = append(flags, "--all")
	}
	if s.timeout > 0 {
		flags = append(flags, "--timeout="+s.timeout.String())
	}
	ran, err := l.collect(ctx, flags, c.target)
	if err != nil {
		return r, err
	}
	// Its records give the error again.
	warnings, failure := ran.split()
	r.warnings = warnings
	if len(ran.stdout) == 0 && failure == "" {
		return r, ran.failure() // it was killed or cut off, perhaps while at work
	}
	if len(ran.stdout) == 0 {
		r.err = ran.failure()
		r.unanswered = true
		if c.swept && exitcode.Of(r.err) == exitcode.Usage {
			r.err = errors.New("the agent is too old for collect with --selector or --node: name the pod, or upgrade the chart")
		}
		return r, nil
	}
	answer, err := decodeAnswer[record.Collection, record.ProcessCollection](ran.stdout)
	if err != nil {
		return r, err
	}
	r.text = report.Collections(answer)
	r.err = report.CollectionError(answer, c.swept)
	for _, container := range answer.Containers {
		r.records = append(r.records, placedCollection{container, here})
	}
	return r, nil
}
