package kube

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	corev1 "k8s.io/api/core/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

// placedExplanation is a container in the JSON output of explain.
type placedExplanation struct {
	record.Explanation
	placement
}

func explainCommand(o *options) *cobra.Command {
	r := remote[placedExplanation]{role: "read", patience: readPatience, ask: explain}
	return r.attach(o, &cobra.Command{
		Use:     "explain POD... | KIND/NAME... | -l LABELS | --node NAME",
		Short:   "Show a pod's processes, why it leaks, and how to fix it",
		Example: o.example("  PROGRAM explain WEB\n  PROGRAM explain OWNER"),
	})
}

func explain(ctx context.Context, s *session, l link, c choice, here placement) (result[placedExplanation], error) {
	body, err := l.explain(ctx, query{targets: []string{c.String()}, timeout: s.timeout})
	if err != nil {
		return result[placedExplanation]{}, err
	}
	return explanationIn(body, c.spec, here, s.collectCommand())
}

func explanationIn(body []byte, pod *corev1.Pod, here placement, collect report.Command) (r result[placedExplanation], err error) {
	answer, err := decodeAnswer[record.Explanation, record.ProcessExplanation](body)
	if err != nil {
		return r, err
	}
	for i, e := range answer.Containers {
		// Indenting a small but deep answer could take gigabytes.
		if deeperThan(e.Processes, record.MaxTreeDepth) {
			return r, errors.New("the answer has a deeper tree of processes than an agent sends")
		}
		// Only the API server knows the probes, which the findings name.
		if !e.Sandbox {
			answer.Containers[i].Probes = ProbesOf(pod, e.Name)
		}
	}
	r.err = report.AddFindings(answer.Containers, collect)
	r.text = report.Explanations(answer.Containers)
	for _, e := range answer.Containers {
		r.records = append(r.records, placedExplanation{e, here})
	}
	return r, nil
}

func deeperThan(tree []record.Process, depth int) bool {
	return slices.ContainsFunc(tree, func(p record.Process) bool { return depth == 0 || deeperThan(p.Children, depth-1) })
}
