package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/pflag"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/reapshim/reapshim/runtime/guard"
)

// usualNamespaces are searched for agents. The whole cluster is not: anyone may
// put our label on a pod of their own, and would then speak for a node.
var usualNamespaces = []string{"kube-system", "reapshim"}

const (
	agentSelector  = "app.kubernetes.io/name=reapshim"
	agentContainer = "agent"
)

var (
	errNoAgent = errors.New("no agent runs on this node")
	errSilent  = errors.New("no answer")
)

// agent is the chart's pod on one node.
type agent struct {
	namespace, name string
	port            int
	address         string // containerd's, if the agent was told
	// doubtful is set if the agent is not Ready or is being deleted. A node that
	// is down appears as an agent that is not ready.
	doubtful bool
	// err says why there is no point in asking it.
	err error
}

func agentOf(p *corev1.Pod) agent {
	a := agent{namespace: p.Namespace, name: p.Name, doubtful: true}
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			a.doubtful = p.DeletionTimestamp != nil
		}
	}

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	flags.IntVar(&a.port, ReadPortFlag, 0, "")
	flags.StringVarP(&a.address, "address", "a", "", "")
	for _, c := range p.Spec.Containers {
		if c.Name == agentContainer {
			_ = flags.Parse(c.Args) // the agent would not run with bad ones
		}
	}

	running := false
	state := string(p.Status.Phase)
	for _, c := range p.Status.ContainerStatuses {
		if c.Name != agentContainer {
			continue
		}
		running = c.State.Running != nil
		state = "stopped"
		if c.State.Waiting != nil {
			state = c.State.Waiting.Reason
		}
	}
	switch {
	case !running:
		a.err = fmt.Errorf("the agent %s is not running (%s)", p.Name, state)
	case a.port == 0:
		a.err = fmt.Errorf("the agent %s has no --%s: upgrade the chart", p.Name, ReadPortFlag)
	}
	return a
}

// agents are by node.
type agents map[string]agent

func (all agents) on(node string) agent {
	a, ok := all[node]
	if !ok {
		a.err = errNoAgent
	}
	return a
}

// agents returns the agents of all nodes, or of the one named. To find none is an
// error, unless debug pods may take their place.
func (s *session) agents(ctx context.Context, node string) (agents, error) {
	namespaces := usualNamespaces
	if s.agentNamespace != "" {
		namespaces = []string{s.agentNamespace}
	}
	var refusals []error
	for _, namespace := range namespaces {
		options := metav1.ListOptions{LabelSelector: agentSelector}
		if node != "" {
			options.FieldSelector = "spec.nodeName=" + node
		}
		agents := agents{}
		err := s.client.eachPod(ctx, namespace, options, func(p *corev1.Pod) {
			// During a rollout a node may have two.
			a := agentOf(p)
			if other, ok := agents[p.Spec.NodeName]; !ok || other.err != nil || a.err == nil && other.doubtful {
				agents[p.Spec.NodeName] = a
			}
		})
		if apierrors.IsForbidden(err) {
			refusals = append(refusals, err)
		} else if err != nil {
			return nil, fmt.Errorf("list the agents: %w", err)
		}
		if len(agents) > 0 {
			delete(agents, "")
			return agents, nil
		}
	}
	if s.debug.wanted {
		return nil, nil
	}
	where := "in the namespace " + strings.Join(namespaces, " or ")
	if node != "" {
		where = "on the node " + node + ", " + where
	}
	if len(refusals) > 0 {
		return nil, fmt.Errorf("found no agent %s; reading needs the chart's role reapshim-read: %w; %s", where, refusals[len(refusals)-1], debugAdvice)
	}
	return nil, fmt.Errorf("found no agent %s: install the chart, or give --agent-namespace; %s", where, debugAdvice)
}

// within gives a node only so long to answer. It does not wait for call to
// notice: client-go's dialers take no context.
func within[T any](ctx context.Context, node string, patience time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%w within %v", errSilent, patience))
	defer cancel()
	value, err := guard.Await(ctx, "node", node, func() (T, error) { return call(ctx) })
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return value, err
}
