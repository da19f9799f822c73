package kube

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

const readPatience = 10 * time.Second

// node is one node's part in a clusterStatus.
type node struct {
	name  string
	agent agent
	query query

	rows    []row
	omitted int
	err     error
}

// row is one container, or one process on the host. A process has its census in Target too.
type row struct {
	record.Target
	host *record.HostProcess
	placement
	// ownerErr says why the pod could not be read.
	ownerErr error
}

// clusterStatus asks many nodes at once.
type clusterStatus struct {
	*session
	parallel int
	wait     time.Duration

	nodes []*node
	notes []string
}

// plan chooses the nodes to ask: those of the targets, or else those that run
// a pod of the namespace, or else all.
func (s *clusterStatus) plan(ctx context.Context, targets []target) error {
	queries := map[string]query{}
	for _, t := range targets {
		node, err := s.client.locate(ctx, &t)
		if err != nil {
			return err
		}
		queries[node] = query{targets: append(queries[node].targets, t.String())}
	}
	agents, err := s.agents(ctx, "")
	if err != nil {
		return err
	}
	if len(targets) == 0 {
		names, err := s.nodeNames(ctx, agents)
		if err != nil {
			return err
		}
		for _, name := range names {
			queries[name] = query{namespace: s.namespace}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(queries)) {
		a, ok := agents[name]
		if !ok {
			a.err = errNoAgent
		}
		n := &node{name: name, agent: a, query: queries[name], err: a.err}
		n.query.timeout = s.timeout
		s.nodes = append(s.nodes, n)
	}
	return nil
}

func (s *clusterStatus) nodeNames(ctx context.Context, agents map[string]agent) (names []string, err error) {
	if s.namespace == "" {
		names, err = s.client.nodeNames(ctx)
	} else {
		running := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
		err = s.client.eachPod(ctx, s.namespace, running, func(p *corev1.Pod) { names = append(names, p.Spec.NodeName) })
		if err == nil && len(names) == 0 {
			return nil, exitcode.With(exitcode.NoMatch, fmt.Errorf("no pod runs in the namespace %q", s.namespace))
		}
	}
	if apierrors.IsForbidden(err) {
		s.notes = append(s.notes, "Nodes that have no agent are not shown: "+err.Error())
		return slices.Collect(maps.Keys(agents)), nil
	}
	if err != nil {
		return nil, fmt.Errorf("list the nodes to ask: %w", err)
	}
	return names, nil
}

// run asks the nodes. Those that seem to be down go last, so that they cannot
// use up the time of the others.
func (s *clusterStatus) run(ctx context.Context) {
	owners := newOwners(s.client)
	var group errgroup.Group
	group.SetLimit(s.parallel)
	for _, doubtful := range []bool{false, true} {
		for _, n := range s.nodes {
			if n.err != nil || n.agent.doubtful != doubtful {
				continue
			}
			group.Go(func() error {
				n.err = s.ask(ctx, n)
				for i := range n.rows {
					r := &n.rows[i]
					r.Owner, r.ownerErr = owners.of(ctx, r.Pod.Namespace, r.Pod.Name)
				}
				return nil
			})
		}
	}
	_ = group.Wait()
}

func (s *clusterStatus) ask(ctx context.Context, n *node) error {
	if ctx.Err() != nil {
		return fmt.Errorf("not asked: %w", context.Cause(ctx))
	}
	body, err := within(ctx, n.name, s.patience(readPatience), func(ctx context.Context) ([]byte, error) {
		return s.client.fetch(ctx, n.agent, n.query.url(statusPath))
	})
	if err != nil {
		return err
	}
	return n.take(body)
}

// take reads a node's answer. A node does not get to speak of what it was not asked.
func (n *node) take(body []byte) error {
	answer, err := decodeAnswer[record.Target, record.HostProcess](body)
	if err != nil {
		return err
	}
	here := placement{Node: n.name}
	for _, c := range answer.Containers {
		if n.query.wants(c) {
			n.rows = append(n.rows, row{Target: c, placement: here})
		}
	}
	for _, p := range answer.Host {
		if n.query.wantsHost() {
			n.rows = append(n.rows, row{Target: record.Target{State: record.Unknown, Error: p.Error, Census: p.Census}, host: &p, placement: here})
		}
	}
	n.omitted = max(answer.Omitted, 0)
	return nil
}

// rows returns the containers of all nodes, the largest pile first.
func (s *clusterStatus) rows() []row {
	var rows []row
	for _, n := range s.nodes {
		rows = append(rows, n.rows...)
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(b.Held(), a.Held()), cmp.Compare(b.Collected(), a.Collected()))
	})
	return rows
}

func (s *clusterStatus) silent() []*node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return n.err == nil })
}
