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

// plan chooses the nodes to ask: those of the chosen pods, or else those that run
// a pod of the namespace, or else all.
func (s *clusterStatus) plan(ctx context.Context, sel selection) error {
	queries := map[string]query{}
	if len(sel.args) > 0 || sel.selector != "" {
		choices, err := s.choose(ctx, sel)
		if err != nil {
			return err
		}
		for _, c := range choices {
			queries[c.node()] = query{targets: append(queries[c.node()].targets, c.String())}
		}
	}
	agents, err := s.agents(ctx, "")
	if err != nil {
		return err
	}
	if len(queries) == 0 {
		names, err := s.nodeNames(ctx, agents, sel.node)
		if err != nil {
			return err
		}
		for _, name := range names {
			queries[name] = query{namespace: s.namespace}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(queries)) {
		n := &node{name: name, agent: agents.on(name), query: queries[name]}
		n.query.timeout = s.timeout
		s.nodes = append(s.nodes, n)
	}
	return nil
}

// nodeNames returns the nodes that matter to the namespace: all, or only the one named.
func (s *clusterStatus) nodeNames(ctx context.Context, agents agents, only string) (names []string, err error) {
	if s.namespace == "" {
		names, err = s.client.names(ctx, "nodes", only)
		if err == nil && len(names) == 0 && only != "" {
			return nil, noMatch("there is no node %q", only)
		}
	} else {
		err = s.client.eachPod(ctx, s.namespace, metav1.ListOptions{FieldSelector: placedOn(only)}, func(p *corev1.Pod) { names = append(names, p.Spec.NodeName) })
		if err == nil && len(names) == 0 {
			return nil, noMatch("no pod runs %s", s.place(only))
		}
	}
	switch {
	case err == nil:
		return names, nil
	case apierrors.IsForbidden(err) && only != "":
		return []string{only}, nil
	case apierrors.IsForbidden(err) && len(agents) > 0:
		s.notes = append(s.notes, "Nodes that have no agent are not shown: "+err.Error())
		return slices.Collect(maps.Keys(agents)), nil
	}
	return nil, fmt.Errorf("list the nodes to ask: %w", err)
}

// run asks the nodes. Those that seem to be down or have no agent go last, so that
// they cannot use up the time of the others.
func (s *clusterStatus) run(ctx context.Context) {
	var group errgroup.Group
	group.SetLimit(s.parallel)
	for _, doubtful := range []bool{false, true} {
		for _, n := range s.nodes {
			if (n.agent.doubtful || n.agent.err != nil) != doubtful {
				continue
			}
			group.Go(func() error {
				n.err = s.ask(ctx, n)
				for i := range n.rows {
					r := &n.rows[i]
					r.Owner, r.ownerErr = s.owners.of(ctx, r.Pod.Namespace, r.Pod.Name)
				}
				return nil
			})
		}
	}
	_ = group.Wait()
}

func (s *clusterStatus) ask(ctx context.Context, n *node) error {
	l, err := s.connectTo(ctx, n.name, n.agent)
	if err != nil {
		return err
	}
	defer l.close()
	if ctx.Err() != nil {
		return fmt.Errorf("not asked: %w", context.Cause(ctx))
	}
	body, err := within(ctx, n.name, s.patience(readPatience), func(ctx context.Context) ([]byte, error) {
		return l.status(ctx, n.query)
	})
	if err != nil {
		return l.refusal(err, "read")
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
