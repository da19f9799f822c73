package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

const collectPatience = time.Minute

// remote is a command that runs on the node of one pod.
type remote struct {
	// role is the end of the name of the chart's role that allows it.
	role     string
	patience time.Duration
	// unknown is added to the error if the node may have done the work.
	unknown string
	// ask returns what the node says.
	ask func(context.Context, *session, agent, target) (result, error)
}

// result is a node's answer, ready to print.
type result struct {
	text string
	// writeJSON is nil if there is nothing to print.
	writeJSON func(io.Writer, placement) error
	warnings  string
	// err is what the command ends with once that is printed.
	err error
}

func explainCommand(o *options) *cobra.Command {
	r := remote{role: "read", patience: readPatience, ask: explain}
	return r.attach(o, &cobra.Command{
		Use:     "explain POD",
		Short:   "Show a pod's processes, why it leaks, and how to fix it",
		Example: o.example("  PROGRAM explain WEB"),
	})
}

func collectCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "collect POD",
		Short: "Make a pod's parents wait for their zombies now",
		Long: "Make a pod's parents wait for their zombies now. This runs reapctl collect in the agent's\n" +
			"pod on that node, and needs the chart's role reapshim-collect.\n\n" +
			"The exit statuses are then gone: a program that meant to wait later gets an error,\n" +
			"hangs, or takes a failure for a success. Look with --dry-run first.",
		Example: o.example("  PROGRAM collect --dry-run WEB\n  PROGRAM collect WEB"),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what would be collected")
	r := remote{role: "collect", patience: collectPatience, unknown: "; zombies may have been collected all the same"}
	r.ask = func(ctx context.Context, s *session, a agent, t target) (result, error) {
		return collect(ctx, s, a, t, *dryRun)
	}
	return r.attach(o, cmd)
}

func explain(ctx context.Context, s *session, a agent, t target) (result, error) {
	body, err := s.client.fetch(ctx, a, query{targets: []string{t.String()}, timeout: s.timeout}.url(explainPath))
	if err != nil {
		return result{}, err
	}
	return explanationIn(body, s.collectCommand())
}

func explanationIn(body []byte, collect report.Command) (result, error) {
	answer, err := decodeAnswer[record.Explanation, record.ProcessExplanation](body)
	if err != nil {
		return result{}, err
	}
	// Indenting a small but deep answer could take gigabytes.
	if slices.ContainsFunc(answer.Containers, func(e record.Explanation) bool { return deeperThan(e.Processes, record.MaxTreeDepth) }) {
		return result{}, errors.New("the answer has a deeper tree of processes than an agent sends")
	}
	r := result{err: report.AddFindings(answer.Containers, collect)}
	r.text = report.Explanations(answer.Containers)
	r.writeJSON = func(out io.Writer, here placement) error {
		type placed struct {
			record.Explanation
			placement
		}
		return writePlaced(out, answer.Containers, func(e record.Explanation) placed { return placed{e, here} })
	}
	return r, nil
}

func deeperThan(tree []record.Process, depth int) bool {
	return slices.ContainsFunc(tree, func(p record.Process) bool { return depth == 0 || deeperThan(p.Children, depth-1) })
}

func collect(ctx context.Context, s *session, a agent, t target, dryRun bool) (result, error) {
	// The chart's admission policy allows only a command that begins so.
	command := []string{"reapctl", "collect", "--output=json"}
	if dryRun {
		command = append(command, "--dry-run")
	}
	if s.timeout > 0 {
		command = append(command, "--timeout="+s.timeout.String())
	}
	if a.address != "" {
		command = append(command, "--address="+a.address)
	}
	ran, err := s.client.exec(ctx, a, append(command, "--", t.String()))
	if err != nil {
		return result{}, err
	}
	// The last line is the command's error, which the records give again.
	warnings, failure, _ := strings.Cut("\n"+string(ran.stderr), "\nreapctl: ")
	r := result{warnings: strings.TrimSpace(warnings)}
	if len(ran.stdout) == 0 {
		code := exitcode.Code(ran.code)
		if code <= exitcode.OK || code > exitcode.NoMatch {
			code = exitcode.Failed
		}
		r.err = exitcode.With(code, errors.New(cmp.Or(strings.TrimSpace(failure), fmt.Sprint("reapctl exited with ", ran.code))))
		return r, nil
	}
	answer, err := decodeAnswer[record.Collection, record.ProcessCollection](ran.stdout)
	r.text = report.Collections(answer)
	r.err = report.CollectionError(answer, false)
	r.writeJSON = func(out io.Writer, here placement) error {
		type placed struct {
			record.Collection
			placement
		}
		return writePlaced(out, answer.Containers, func(c record.Collection) placed { return placed{c, here} })
	}
	return r, err
}

func writePlaced[Record, Placed any](out io.Writer, records []Record, place func(Record) Placed) error {
	document := record.NewDocument[Placed, Placed](nil, nil)
	for _, r := range records {
		document.Containers = append(document.Containers, place(r))
	}
	return report.JSON(out, document)
}

func (r remote) attach(o *options, cmd *cobra.Command) *cobra.Command {
	container := cmd.Flags().StringP("container", "c", "", "only this container of the pod")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || strings.HasSuffix(args[0], "/") {
			return errors.New("name one pod: POD, NAMESPACE/POD or NAMESPACE/POD/CONTAINER")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := o.connect()
		if err != nil {
			return err
		}
		t, err := parseTarget(args[0], s.namespace, s.plugin)
		if err != nil {
			return err
		}
		if *container != "" && t.container != "" && *container != t.container {
			return exitcode.With(exitcode.Usage, fmt.Errorf("%q and --container name two containers", args[0]))
		}
		t.container = cmp.Or(t.container, *container)
		return r.run(cmd, s, t)
	}
	return cmd
}

func (r remote) run(cmd *cobra.Command, s *session, t target) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
	defer cancel()
	node, err := s.client.locate(ctx, &t)
	if err != nil {
		return err
	}
	agents, err := s.agents(ctx, node)
	if err != nil {
		return err
	}
	a, ok := agents[node]
	if !ok {
		a.err = errNoAgent
	}
	if a.err != nil {
		return fmt.Errorf("node %s: %w", node, a.err)
	}
	owner, _ := newOwners(s.client).of(ctx, t.namespace, t.pod)

	answer, err := within(cmd.Context(), node, s.patience(r.patience), func(ctx context.Context) (result, error) { return r.ask(ctx, s, a, t) })
	if _, refused := errors.AsType[*apierrors.StatusError](err); refused {
		return onNode(node, explainRefusal(err, r.role))
	} else if err != nil {
		return onNode(node, fmt.Errorf("%w%s", err, r.unknown))
	}

	switch {
	case answer.writeJSON == nil:
	case s.json():
		err = answer.writeJSON(cmd.OutOrStdout(), placement{node, owner})
	default:
		heading := fmt.Sprintf("%s/%s runs on %s", t.namespace, t.pod, node)
		if owner.Kind != "" {
			heading += ", and belongs to " + owner.String()
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s.\n\n%s", report.Clean(heading), answer.text)
	}
	for line := range strings.Lines(answer.warnings) {
		cmd.PrintErrln(report.Clean(strings.TrimSuffix(line, "\n")))
	}
	return cmp.Or(err, onNode(node, answer.err))
}

// onNode names the node of an error, keeps its exit code, and cleans its text.
func onNode(node string, err error) error {
	if err == nil {
		return nil
	}
	return exitcode.With(exitcode.Of(err), fmt.Errorf("node %s: %s", node, report.Clean(err.Error())))
}

// explainRefusal names the role that the caller lacks.
func explainRefusal(err error, role string) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("this needs the chart's role reapshim-%s: %w", role, err)
	}
	return err
}
