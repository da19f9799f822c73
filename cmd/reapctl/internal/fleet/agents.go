package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/readport"
	"github.com/reapshim/reapshim/runtime/guard"
)

// usualNamespaces are searched for agents. The whole cluster is not: anyone may
// put our label on a pod of their own, and would then speak for a node.
var usualNamespaces = []string{"kube-system", "reapshim"}

const (
	agentSelector  = "app.kubernetes.io/name=reapshim"
	agentContainer = "agent"
)

var errNoAgent = errors.New("no agent runs on this node")

// agent is the chart's pod on one node.
type agent struct {
	path    string
	port    int
	address string // containerd's, if the agent was told
	// doubtful is set if the agent is not Ready or is being deleted. That is all
	// that shows of a node that is down.
	doubtful bool
	// err says why there is no point in asking it.
	err error
}

func agentOf(p pod) agent {
	a := agent{path: podPath(p.Metadata.Namespace, p.Metadata.Name), doubtful: true}
	for _, c := range p.Status.Conditions {
		if c.Type == "Ready" && c.Status == "True" {
			a.doubtful = p.Metadata.DeletionTimestamp != ""
		}
	}

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	flags.IntVar(&a.port, readport.Flag, 0, "")
	flags.StringVarP(&a.address, "address", "a", "", "")
	for _, c := range p.Spec.Containers {
		if c.Name == agentContainer {
			_ = flags.Parse(c.Args) // the agent would not run with bad ones
		}
	}

	running, state := false, p.Status.Phase
	for _, c := range p.Status.ContainerStatuses {
		if c.Name == agentContainer {
			running, state = c.State.Running != nil, cmp.Or(c.State.Waiting.Reason, "stopped")
		}
	}
	switch {
	case !running:
		a.err = fmt.Errorf("the agent %s is not running (%s)", p.Metadata.Name, state)
	case a.port == 0:
		a.err = fmt.Errorf("the agent %s has no --%s: upgrade the chart", p.Metadata.Name, readport.Flag)
	}
	return a
}

// agents returns the agents by node: those of all nodes, or of the one named.
func (s *session) agents(ctx context.Context, node string) (map[string]agent, error) {
	namespaces := usualNamespaces
	if s.agentNamespace != "" {
		namespaces = []string{s.agentNamespace}
	}
	var refusals []error
	for _, namespace := range namespaces {
		query := url.Values{"labelSelector": {agentSelector}}
		if node != "" {
			query.Set("fieldSelector", "spec.nodeName="+node)
		}
		pods, err := cluster.List[pod](ctx, s.client, podsPath(namespace), query, cluster.Whole)
		if cluster.Refused(err, http.StatusForbidden) {
			refusals = append(refusals, err)
		} else if err != nil {
			return nil, fmt.Errorf("list the agents: %w", err)
		}
		if len(pods) > 0 {
			return byNode(pods), nil
		}
	}
	where := "in the namespace " + strings.Join(namespaces, " or ")
	if node != "" {
		where = "on the node " + node + ", " + where
	}
	if len(refusals) > 0 {
		return nil, fmt.Errorf("found no agent %s; reading needs the chart's role reapshim-read: %w", where, refusals[len(refusals)-1])
	}
	return nil, fmt.Errorf("found no agent %s: install the chart, or give --agent-namespace", where)
}

func byNode(pods []pod) map[string]agent {
	agents := map[string]agent{}
	for _, p := range pods {
		// During a rollout a node may have two.
		a := agentOf(p)
		if other, ok := agents[p.Spec.NodeName]; !ok || other.err != nil || a.err == nil && other.doubtful {
			agents[p.Spec.NodeName] = a
		}
	}
	delete(agents, "")
	return agents
}

// within gives a node only so long to answer. It does not wait for call to
// notice: a WebSocket handshake heeds a deadline, but not Ctrl-C.
func within[T any](ctx context.Context, node string, patience time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer within %v", patience))
	defer cancel()
	value, err := guard.Await(ctx, "node", node, func() (T, error) { return call(ctx) })
	// The connection's deadline can fire a moment before the context's.
	if deadline, _ := ctx.Deadline(); err == nil || ctx.Err() == nil && time.Now().Before(deadline) {
		return value, err
	}
	<-ctx.Done()
	var none T
	return none, context.Cause(ctx)
}
