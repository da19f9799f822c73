package kube

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"
)

// link is a way to ask one node: its agent, or a debug pod.
type link interface {
	// status and explain return a document as the read port sends it.
	status(context.Context, query) ([]byte, error)
	explain(context.Context, query) ([]byte, error)
	// collect runs reapctl collect with these flags.
	collect(ctx context.Context, flags []string, t target) (output, error)
	// refusal adds the right that the caller lacks to an error, if that is its cause.
	refusal(err error, role string) error
	close()
}

// connectTo returns a link to a node. The caller closes it.
func (s *session) connectTo(ctx context.Context, node string, a agent) (link, error) {
	switch {
	case a.err == nil:
		klog.V(1).InfoS("Asking the agent", "pod", a.namespace+"/"+a.name, "node", node)
		return agentLink{s.client, a}, nil
	case !s.debug.wanted:
		return nil, fmt.Errorf("%w; %s", a.err, debugAdvice)
	}
	return s.startDebugPod(ctx, node)
}

type agentLink struct {
	client *Client
	agent  agent
}

func (l agentLink) status(ctx context.Context, q query) ([]byte, error) {
	return l.client.fetch(ctx, l.agent, q.url(statusPath))
}

func (l agentLink) explain(ctx context.Context, q query) ([]byte, error) {
	return l.client.fetch(ctx, l.agent, q.url(explainPath))
}

func (l agentLink) collect(ctx context.Context, flags []string, t target) (output, error) {
	// The chart's admission policy allows only a command that begins so.
	command := append([]string{"reapctl", "collect", "--output=json"}, flags...)
	if l.agent.address != "" {
		command = append(command, "--address="+l.agent.address)
	}
	command = append(command, "--", t.String())
	return l.client.exec(ctx, execution{namespace: l.agent.namespace, pod: l.agent.name, container: agentContainer, command: command})
}

func (agentLink) refusal(err error, role string) error { return explainRefusal(err, role) }

func (agentLink) close() {}
