package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/readport"
)

const readPatience = 10 * time.Second

// node is one node's part in a clusterStatus.
type node struct {
	name  string
	agent agent
	query readport.Query

	rows    []row
	omitted int
	err     error
}

// row is one container, or one process on the host.
type row struct {
	readport.Container
	raw   json.RawMessage
	host  bool
	node  string
	owner owner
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
	queries := map[string]readport.Query{}
	for _, t := range targets {
		p, err := s.locate(ctx, &t)
		if err != nil {
			return err
		}
		queries[p.Spec.NodeName] = readport.Query{Targets: append(queries[p.Spec.NodeName].Targets, t.String())}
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
			queries[name] = readport.Query{Namespace: s.namespace}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(queries)) {
		a, ok := agents[name]
		if !ok {
			a.err = errNoAgent
		}
		n := &node{name: name, agent: a, query: queries[name], err: a.err}
		n.query.Timeout = s.timeout
		s.nodes = append(s.nodes, n)
	}
	return nil
}

func (s *clusterStatus) nodeNames(ctx context.Context, agents map[string]agent) (names []string, err error) {
	if s.namespace == "" {
		var nodes []object
		nodes, err = cluster.List[object](ctx, s.client, "/api/v1/nodes", url.Values{}, cluster.MetadataList)
		for _, n := range nodes {
			names = append(names, n.Metadata.Name)
		}
	} else {
		var pods []pod
		pods, err = cluster.List[pod](ctx, s.client, podsPath(s.namespace),
			url.Values{"fieldSelector": {"spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}}, cluster.Whole)
		for _, p := range pods {
			names = append(names, p.Spec.NodeName)
		}
		if err == nil && len(pods) == 0 {
			return nil, exitcode.With(exitcode.NoMatch, fmt.Errorf("no pod runs in the namespace %q", s.namespace))
		}
	}
	if cluster.Refused(err, http.StatusForbidden) {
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
					r.owner, r.ownerErr = owners.of(ctx, r.Pod.Namespace, r.Pod.Name)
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
		return s.client.Fetch(ctx, n.agent.path, n.agent.port, n.query.URL(readport.StatusPath), readport.MaxAnswer)
	})
	if err != nil {
		return err
	}
	return n.take(body)
}

// take reads a node's answer, which nothing vouches for.
func (n *node) take(body []byte) error {
	var answer readport.Status
	switch err := json.Unmarshal(body, &answer); {
	case err != nil:
		return fmt.Errorf("decode the answer: %w", err)
	case answer.Version != jsonVersion:
		return fmt.Errorf("the answer is of version %d, and this release reads version %d", answer.Version, jsonVersion)
	case len(answer.Containers)+len(answer.Host) > readport.MaxRows:
		return errors.New("the answer has more containers than an agent sends")
	}
	var rows []row
	for i, raw := range slices.Concat(answer.Containers, answer.Host) {
		r := row{raw: raw, node: n.name, host: i >= len(answer.Containers)}
		if err := json.Unmarshal(raw, &r.Container); err != nil {
			return fmt.Errorf("decode the answer: %w", err)
		}
		if n.query.Wants(r.Container) && (!r.host || n.query.WantsHost()) {
			rows = append(rows, r)
		}
	}
	n.rows, n.omitted = rows, max(answer.Omitted, 0)
	return nil
}

// rows returns the containers of all nodes, the largest pile first.
func (s *clusterStatus) rows() []row {
	var rows []row
	for _, n := range s.nodes {
		rows = append(rows, n.rows...)
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(b.Zombies, a.Zombies), cmp.Compare(b.Totals.Collected, a.Totals.Collected))
	})
	return rows
}

func (s *clusterStatus) silent() []*node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return n.err == nil })
}
