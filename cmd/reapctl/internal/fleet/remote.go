package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/readport"
)

const collectPatience = time.Minute

// remote is a command that runs on the node of one pod.
type remote struct {
	// role is the end of the name of the chart's role that allows it.
	role     string
	patience time.Duration
	// unknown is added to the error if the node may have done the work.
	unknown string
	call    func(context.Context, *session, agent, target) (cluster.Output, error)
}

func explainCommand(o *options) *cobra.Command {
	r := remote{role: "read", patience: readPatience}
	r.call = func(ctx context.Context, s *session, a agent, t target) (output cluster.Output, err error) {
		query := readport.Query{Targets: []string{t.String()}, Timeout: s.timeout, JSON: s.json()}
		body, err := s.client.Fetch(ctx, a.path, a.port, query.URL(readport.ExplainPath), readport.MaxAnswer)
		if err != nil {
			return output, err
		}
		if err := json.Unmarshal(body, &output); err != nil {
			return output, fmt.Errorf("decode the answer: %w", err)
		}
		return output, nil
	}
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
	r.call = func(ctx context.Context, s *session, a agent, t target) (cluster.Output, error) {
		// The chart's admission policy allows only a command that begins so.
		command := []string{"reapctl", "collect", "--output=" + s.output}
		if *dryRun {
			command = append(command, "--dry-run")
		}
		if s.timeout > 0 {
			command = append(command, "--timeout="+s.timeout.String())
		}
		if a.address != "" {
			command = append(command, "--address="+a.address)
		}
		return s.client.Exec(ctx, a.path, agentContainer, append(command, "--", t.String()), readport.MaxAnswer)
	}
	return r.attach(o, cmd)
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
	p, err := s.locate(ctx, &t)
	if err != nil {
		return err
	}
	node := p.Spec.NodeName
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

	output, err := within(cmd.Context(), node, s.patience(r.patience), func(ctx context.Context) (cluster.Output, error) {
		return r.call(ctx, s, a, t)
	})
	if _, refused := errors.AsType[*cluster.StatusError](err); refused {
		return fmt.Errorf("node %s: %s", node, sentence(explainRefusal(err, r.role).Error()))
	} else if err != nil {
		return fmt.Errorf("node %s: %s%s", node, sentence(err.Error()), r.unknown)
	}

	switch {
	case output.Stdout == "":
	case s.json():
		err = relayJSON(cmd.OutOrStdout(), output.Stdout, node, owner)
	default:
		heading := fmt.Sprintf("%s/%s runs on %s", t.namespace, t.pod, node)
		if owner.Kind != "" {
			heading += ", and belongs to " + owner.String()
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s.\n\n%s", sentence(heading), s.respell(page(output.Stdout)))
	}
	return cmp.Or(err, relayEnd(cmd.ErrOrStderr(), output, node))
}

// nextCollect matches the command that explain suggests for a pod.
var nextCollect = regexp.MustCompile(`(?m)^( +Next: +)reapctl collect (\S+/)`)

// respell makes that command one that works from here.
func (s *session) respell(text string) string {
	if s.plugin {
		return nextCollect.ReplaceAllString(text, "${1}kubectl reap collect $2")
	}
	return nextCollect.ReplaceAllString(text, "${1}reapctl collect --cluster $2")
}

// explainRefusal names the role that the caller lacks.
func explainRefusal(err error, role string) error {
	if cluster.Refused(err, http.StatusForbidden) {
		return fmt.Errorf("this needs the chart's role reapshim-%s: %w", role, err)
	}
	return err
}

func relayJSON(out io.Writer, stdout, node string, o owner) error {
	document, err := cleanObject([]byte(stdout))
	if err != nil {
		return fmt.Errorf("node %s: %w", node, err)
	}
	containers, _ := document["containers"].([]any)
	for _, c := range containers {
		if container, ok := c.(map[string]any); ok {
			fields(container).placed(node, o)
		}
	}
	return writeJSON(out, document)
}

// relayEnd passes on the warnings of a command on a node, and returns its error
// with its exit code.
func relayEnd(stderr io.Writer, output cluster.Output, node string) error {
	warnings, cause := output.Stderr, fmt.Sprintf("reapctl exited with %d", output.Code)
	if at := strings.LastIndex("\n"+warnings, "\nreapctl: "); at >= 0 && output.Code != 0 {
		warnings, cause = warnings[:at], strings.TrimSpace(strings.TrimPrefix(warnings[at:], "reapctl: "))
	}
	fmt.Fprint(stderr, page(warnings))
	code := exitcode.Code(output.Code)
	switch {
	case code == exitcode.OK:
		return nil
	case code < exitcode.OK || code > exitcode.NoMatch:
		code = exitcode.Failed
	}
	return exitcode.With(code, fmt.Errorf("node %s: %s", node, sentence(cause)))
}
