package node

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Explain adds to the containers that args name what is too costly for Status to
// find out. Package report adds the findings.
func (n Node) Explain(ctx context.Context, args []string) ([]record.Explanation, error) {
	containers, err := n.Containers(ctx, args)
	if err != nil {
		return nil, err
	}
	containers = WithoutIdleSandboxes(containers)
	rules := n.rules()
	inhabited := record.Inhabited(Targets(containers))

	// These answers are left out if containerd is not running.
	criCtx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	mistyped := map[string]func() Mistyped{} // by address

	explanations := make([]record.Explanation, len(containers))
	asked := map[string]bool{}
	var group sync.WaitGroup
	for i, c := range containers {
		e := &explanations[i]
		e.Target = c.Target
		e.Processes = []record.Process{}
		e.Origins = originsOf(c)
		switch {
		case c.Agent:
			e.Refusal = refusalByHand(c.Settings, c.Refusal)
		case !c.Sandbox && !c.Watched():
			set, refusal := rules.Container(ctx, c.Bundle)
			e.Refusal = refusalByHand(&set, refusal)
		}
		if pod := c.SandboxID; pod != "" && !asked[pod] {
			asked[pod] = true
			e.EmptyPod = !inhabited[pod]
			address := c.Bundle.podService()
			if mistyped[address] == nil {
				mistyped[address] = sync.OnceValue(func() Mistyped {
					found, _ := FindMistyped(criCtx, address)
					return found
				})
			}
			find := mistyped[address]
			group.Go(func() {
				e.Failed, _ = failedInPod(criCtx, address, pod)
				e.Mistyped = find().Of(c.Pod)
			})
		}
		if c.State == record.Running {
			group.Go(func() {
				scope, err := Within(ctx, c.Bundle.Dir, n.Timeout, c.Bundle.Scope)
				if err == nil {
					err = n.examine(ctx, e, scope)
				}
				if err != nil {
					e.Error = cmp.Or(e.Error, err.Error())
				}
			})
		}
	}
	group.Wait()
	return explanations, nil
}

// ExplainProcess is Explain for the one process that an operator has named.
func (n Node) ExplainProcess(ctx context.Context, pid int) (record.ProcessIdentity, record.Explanation, error) {
	var e record.Explanation
	p, err := n.findProcess(ctx, pid)
	if err != nil {
		return p.ProcessIdentity, e, err
	}
	if p.Bundle != nil {
		e.Target = newContainer(*p.Bundle).Target
	}
	e.Kind = record.KindProcess
	set, refusal := n.rulesFor(ctx, p)
	e.Refusal = refusalByHand(&set, refusal)
	e.Census, err = censusOf(ctx, p.Scope(), n.Timeout)
	if err == nil {
		err = n.examine(ctx, &e, p.Scope())
	}
	if err != nil {
		err = fmt.Errorf("read %s: %w", p.Label(), err)
	}
	return p.ProcessIdentity, e, err
}

// refusalByHand returns why `reapctl collect` would take nothing.
func refusalByHand(s *settings.Settings, refusal *model.Skip) *model.Skip {
	if refusal != nil && refusal.Reason != AnnotationsUnknown {
		return refusal
	}
	if s != nil && s.LeftAlone != "" {
		return &model.Skip{Reason: model.SkipReason(policy.LeftAlone), Detail: s.LeftAlone}
	}
	return nil
}

// examine adds the tree of processes, the parents' programs and, if no watcher has
// told it, the evidence.
func (n Node) examine(ctx context.Context, e *record.Explanation, scope census.Container) error {
	if e.Zombies > 0 && (e.Kind == record.KindProcess || !e.Watched()) {
		ctx, cancel := context.WithTimeout(ctx, policy.Settle+n.Timeout)
		defer cancel()
		// The census without the evidence is still true.
		if examined, err := censusWithEvidence(ctx, scope); err == nil {
			e.Census = examined
		}
	}
	processes, err := processesOf(ctx, scope, n.Timeout)
	e.Processes = buildTree(processes)

	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	e.Programs = map[int]record.Program{}
	for _, p := range e.Parents {
		e.Programs[p.HostPID] = programOf(ctx, p.HostPID, n.Timeout)
	}
	return err
}

// originsOf returns the settings that a container runs with, and who set each. The
// agent tells us that. A shim read the node config when it created the container,
// and we read it now.
func originsOf(c Container) []settings.Origin {
	s := c.Settings
	if s == nil || s.Disabled {
		return nil
	}
	inForce := []settings.Origin{
		{Key: "init", Value: string(s.Init)}, {Key: "signals", Value: string(s.Signals)}, {Key: "collect", Value: string(s.Collect)},
		{Key: "grace", Value: s.Grace.String()}, {Key: "max-zombies", Value: strconv.Itoa(s.MaxZombies)},
	}
	var now []settings.Origin
	if config, err := settings.Load(settings.DefaultPath); err == nil {
		now = config.Origins(c.Bundle.Annotations)
	}
	for i := range inForce {
		switch o := &inForce[i]; {
		case c.Agent:
			o.From = c.origins[o.Key]
		case now == nil:
			o.From = "an earlier node config"
		case now[i].Value != o.Value:
			o.From = "an earlier node config; a restart makes it " + now[i].Value
		default:
			o.From = now[i].From
		}
	}
	return inForce
}
