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
	"golang.org/x/sync/errgroup"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

const (
	// lookupPatience bounds the search for pods and agents.
	lookupPatience = time.Minute
	nodesAtOnce    = 16
)

// remote is a command that runs on the node of each pod. A Record is a container
// in its JSON output.
type remote[Record any] struct {
	// role is the end of the name of the chart's role that allows it.
	role     string
	patience time.Duration
	// changes says that it does more than read.
	changes bool
	// ask returns what the node says of one pod.
	ask func(context.Context, *session, link, choice, placement) (result[Record], error)
}

// result is a node's answer about one pod, ready to print.
type result[Record any] struct {
	text     string
	records  []Record
	warnings string
	// err is what the command ends with once that is printed.
	err error
	// unanswered says that err is all there is.
	unanswered bool
}

// task is the work on one pod.
type task[Record any] struct {
	choice
	here placement
	result[Record]
}

func (t *task[Record]) fail(err error) {
	t.err = err
	t.unanswered = true
}

func (r remote[Record]) attach(o *options, cmd *cobra.Command) *cobra.Command {
	var sel selection
	sel.addFlags(o, cmd)
	cmd.Flags().StringVarP(&sel.container, "container", "c", "", "only this container of each pod")
	_ = cmd.RegisterFlagCompletionFunc("container", o.completer(completeContainers))
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		sel.args = args
		if len(args) == 0 && sel.selector == "" && sel.node == "" {
			return exitcode.With(exitcode.Usage, errNoTarget)
		}
		if r.changes && o.allNamespaces && o.overrides.Context.Namespace != "" {
			return usage("-A would override -n %s: leave out one of the two", o.overrides.Context.Namespace)
		}
		return sel.check(cmd)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := o.connect(cmd)
		if err != nil {
			return err
		}
		tasks, agents, err := r.plan(cmd.Context(), s, sel)
		if err != nil {
			return err
		}
		r.run(cmd.Context(), s, tasks, agents)
		return cmp.Or(writeTasks(s, cmd.OutOrStdout(), tasks), verdictOf(s, tasks))
	}
	return cmd
}

// plan finds all the pods before anything is done, so that a mistyped name stops
// the whole command.
func (r remote[Record]) plan(ctx context.Context, s *session, sel selection) ([]*task[Record], agents, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	choices, err := s.choose(ctx, sel)
	if err != nil {
		return nil, nil, err
	}
	var tasks []*task[Record]
	onlyNode := choices[0].node()
	for _, c := range choices {
		tasks = append(tasks, &task[Record]{choice: c, here: placement{c.node(), s.owners.ofPod(ctx, c.spec)}})
		if c.node() != onlyNode {
			onlyNode = ""
		}
	}
	agents, err := s.agents(ctx, onlyNode)
	return tasks, agents, err
}

// run asks several nodes at once. A node gets its pods one by one, because each
// collect is a process within the agent's memory limit.
func (r remote[Record]) run(ctx context.Context, s *session, tasks []*task[Record], agents agents) {
	byNode := map[string][]*task[Record]{}
	for _, t := range tasks {
		byNode[t.node()] = append(byNode[t.node()], t)
	}
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for node, tasks := range byNode {
		group.Go(func() error {
			r.runOn(ctx, s, node, agents.on(node), tasks)
			return nil
		})
	}
	_ = group.Wait()
}

func (r remote[Record]) runOn(ctx context.Context, s *session, node string, a agent, tasks []*task[Record]) {
	// Once the node is out of reach, its other pods are not waited for in turn.
	l, unreachable := s.connectTo(ctx, node, a)
	if unreachable == nil {
		defer l.close()
	}
	for _, t := range tasks {
		if unreachable == nil && ctx.Err() != nil {
			unreachable = fmt.Errorf("not asked: %w", context.Cause(ctx))
		}
		if unreachable != nil {
			t.fail(unreachable)
			continue
		}
		answer, err := within(ctx, node, s.patience(r.patience), func(ctx context.Context) (result[Record], error) {
			return r.ask(ctx, s, l, t.choice, t.here)
		})
		if errors.Is(err, errSilent) {
			unreachable = fmt.Errorf("not asked, after %w", err)
		}
		_, refused := errors.AsType[*apierrors.StatusError](err)
		switch {
		case err == nil:
			t.result = answer
		case refused:
			t.fail(l.refusal(err, r.role))
		case r.changes:
			t.fail(fmt.Errorf("%w; zombies may have been collected all the same", err))
		default:
			t.fail(err)
		}
	}
}

func writeTasks[Record any](s *session, out io.Writer, tasks []*task[Record]) (err error) {
	type failedPod struct {
		record.Pod
		placement
		Error string `json:"error"`
	}
	var document struct {
		record.Document[Record, Record]
		Failed []failedPod `json:"failed_pods,omitempty"`
	}
	document.Document = record.NewDocument[Record, Record](nil, nil)
	var pages []string
	for _, t := range tasks {
		if t.unanswered {
			pod := record.Pod{Namespace: t.namespace, Name: t.pod}
			document.Failed = append(document.Failed, failedPod{pod, t.here, report.Clean(t.err.Error())})
			continue
		}
		heading := fmt.Sprintf("%s/%s runs on %s", t.namespace, t.pod, t.here.Node)
		if t.here.Owner.Kind != "" {
			heading += ", and belongs to " + t.here.Owner.String()
		}
		pages = append(pages, report.Clean(heading)+".\n\n"+t.text)
		document.Containers = append(document.Containers, t.records...)
	}
	if len(pages) > 0 {
		err = report.Write(out, s.json(), document, strings.Join(pages, "\n"))
	}
	for _, t := range tasks {
		for line := range strings.Lines(t.warnings) {
			s.say("%s", strings.TrimSuffix(line, "\n"))
		}
	}
	return err
}

// verdictOf returns the error that the command ends with. Of several pods, it
// first prints each one's own.
func verdictOf[Record any](s *session, tasks []*task[Record]) error {
	if len(tasks) == 1 {
		return onNode(tasks[0].node(), tasks[0].err)
	}
	var codes []exitcode.Code
	failed := 0
	for _, t := range tasks {
		codes = append(codes, exitcode.Of(t.err))
		if t.err != nil {
			failed++
			s.say("(!) %s: %v", t.target, onNode(t.node(), t.err))
		}
	}
	if failed == 0 {
		return nil
	}
	slices.Sort(codes)
	codes = slices.Compact(codes)
	code := exitcode.Incomplete
	switch {
	case len(codes) == 1:
		code = codes[0]
	case slices.Equal(codes, []exitcode.Code{exitcode.OK, exitcode.Found}):
		code = exitcode.Found
	}
	return exitcode.With(code, fmt.Errorf("there was a problem with %d of %s", failed, report.Count(len(tasks), "pod")))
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
