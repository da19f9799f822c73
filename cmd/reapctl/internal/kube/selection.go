package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
)

// selection is what a command line says of the pods to work on.
type selection struct {
	args []string
	// selector is in place of args. node and container narrow either.
	selector, node, container string
}

func (sel *selection) addFlags(o *options, cmd *cobra.Command) {
	cmd.Flags().StringVarP(&sel.selector, "selector", "l", "", "the pods that have these `labels`, such as app=web")
	cmd.Flags().StringVar(&sel.node, "node", "", "only the pods on the node of this `name`")
	cmd.ValidArgsFunction = o.completer(completeTargets)
	_ = cmd.RegisterFlagCompletionFunc("selector", o.completer(completeLabels))
	_ = cmd.RegisterFlagCompletionFunc("node", o.completer(completeNodes))
}

// check refuses a selection that is malformed. An empty flag is one: it comes from
// a script's unset variable, and must not widen the selection.
func (sel selection) check(cmd *cobra.Command) error {
	for _, name := range []string{"selector", "node"} {
		if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
			return usage("--%s is empty", name)
		}
	}
	if _, err := labels.Parse(sel.selector); err != nil {
		return usage("--selector: %w", err)
	}
	switch {
	case sel.node != "" && !isName(sel.node):
		return usage("--node: %q cannot be the name of a node", sel.node)
	case sel.container != "" && !isName(sel.container):
		return usage("--container: %q cannot be the name of a container", sel.container)
	case sel.selector != "" && len(sel.args) > 0:
		return usage("give names or --selector, not both")
	}
	return nil
}

// choice is a pod to work on, or one of its containers.
type choice struct {
	target
	spec *corev1.Pod
	// swept says that the operator has named neither the pod nor its owner.
	swept bool
}

func (c choice) node() string { return c.spec.Spec.NodeName }

// choose returns the pods of a selection, each once. It returns at least one.
func (s *session) choose(ctx context.Context, sel selection) ([]choice, error) {
	if len(sel.args) == 0 {
		pods, err := s.runningPods(ctx, sel)
		if err != nil {
			return nil, err
		}
		if len(pods) == 0 {
			return nil, noMatch("no pod%s runs %s", sel.traits(), s.place(sel.node))
		}
		return choicesOf(pods, sel.container, true), nil
	}
	var all []choice
	for _, arg := range sel.args {
		found, err := s.resolve(ctx, arg, sel)
		if err != nil {
			return nil, err
		}
		for _, c := range found {
			if slices.ContainsFunc(all, func(other choice) bool { return other.covers(c.target) }) {
				continue
			}
			all = slices.DeleteFunc(all, func(other choice) bool { return c.covers(other.target) })
			all = append(all, c)
		}
	}
	return all, nil
}

// resolve returns the pods that one argument stands for. deploy/web may be a
// Deployment, or the pod web in a namespace called deploy. It is the pod if there
// is one, unless -n names another namespace.
func (s *session) resolve(ctx context.Context, arg string, sel selection) ([]choice, error) {
	wanted, mayBeOwner := parseOwner(arg)
	t, err := parseTarget(arg, s.namespace, s.plugin)
	if err == nil {
		err = s.checkNamespace(arg, t)
	}
	switch {
	case err != nil && mayBeOwner:
		return s.ownedBy(ctx, wanted, sel)
	case err != nil:
		return nil, err
	case t.pod == "":
		return nil, usage("%q is a whole namespace: name pods or their owner, or give --selector or --node", arg)
	}

	pod, err := s.client.findPod(ctx, t)
	switch {
	case mayBeOwner && (exitcode.Of(err) == exitcode.NoMatch || apierrors.IsForbidden(err)):
		return s.ownedBy(ctx, wanted, sel)
	case err != nil:
		return nil, err
	case pod.Spec.NodeName == "":
		return nil, noMatch("the pod %q has not been given a node yet", t.pod)
	case sel.node != "" && sel.node != pod.Spec.NodeName:
		return nil, noMatch("the pod %q runs on %s, not on %s", t.pod, pod.Spec.NodeName, sel.node)
	case sel.container != "" && t.container != "" && sel.container != t.container:
		return nil, usage("%q and --container name two containers", arg)
	}
	if mayBeOwner {
		if _, err := s.ownedBy(ctx, wanted, sel); err == nil {
			s.say("%s is taken for the pod %s in the namespace %s. For the %s, write %s.", arg, t.pod, t.namespace, wanted.Kind, wanted)
		}
	}
	return choicesOf([]*corev1.Pod{pod}, cmp.Or(t.container, sel.container), false), nil
}

// checkNamespace refuses an argument that names another namespace than -n does.
func (s *session) checkNamespace(arg string, t target) error {
	if given := s.overrides.Context.Namespace; given != "" && t.namespace != "" && t.namespace != given {
		return usage("%q is in the namespace %s, but -n says %s: leave out one of the two", arg, t.namespace, given)
	}
	return nil
}

func (s *session) ownedBy(ctx context.Context, wanted owner, sel selection) ([]choice, error) {
	pods, err := s.runningPods(ctx, sel)
	if err != nil {
		return nil, err
	}
	pods, err = s.owners.filter(ctx, pods, wanted)
	if err != nil {
		return nil, fmt.Errorf("find the pods of %s: %w", wanted, explainRefusal(err, "read"))
	}
	if len(pods) == 0 {
		return nil, noMatch("no pod of %s%s runs %s", wanted, sel.traits(), s.place(sel.node))
	}
	for _, pod := range pods {
		if pod.Namespace != pods[0].Namespace {
			return nil, noMatch("%s is ambiguous: the namespaces %s and %s both have one", wanted, pods[0].Namespace, pod.Namespace)
		}
	}
	return choicesOf(pods, sel.container, false), nil
}

// runningPods lists the pods of the session's namespace that fit a selection's flags.
func (s *session) runningPods(ctx context.Context, sel selection) (pods []*corev1.Pod, err error) {
	options := metav1.ListOptions{LabelSelector: sel.selector, FieldSelector: placedOn(sel.node)}
	err = s.client.eachPod(ctx, s.namespace, options, func(pod *corev1.Pod) {
		if hasStarted(pod) && (sel.container == "" || slices.Contains(containerNames(pod), sel.container)) {
			pods = append(pods, pod)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", explainRefusal(err, "read"))
	}
	return pods, nil
}

func choicesOf(pods []*corev1.Pod, container string, swept bool) []choice {
	choices := make([]choice, len(pods))
	for i, pod := range pods {
		choices[i] = choice{target{pod.Namespace, pod.Name, container}, pod, swept}
	}
	return choices
}

// traits describes the pods that were looked for.
func (sel selection) traits() string {
	var traits []string
	if sel.selector != "" {
		traits = append(traits, " with the labels "+sel.selector)
	}
	if sel.container != "" {
		traits = append(traits, " with a container "+sel.container)
	}
	return strings.Join(traits, " and")
}

// place says where pods were looked for.
func (s *session) place(node string) string {
	place := "in any namespace"
	if s.namespace != "" {
		place = fmt.Sprintf("in the namespace %q", s.namespace)
	}
	if node != "" {
		place += " on the node " + node
	}
	return place
}

var errNoTarget = errors.New("name a pod (POD, NAMESPACE/POD or NAMESPACE/POD/CONTAINER) or its owner (deploy/NAME), or give --selector or --node")

func usage(format string, args ...any) error {
	return exitcode.With(exitcode.Usage, fmt.Errorf(format, args...))
}

func noMatch(format string, args ...any) error {
	return exitcode.With(exitcode.NoMatch, fmt.Errorf(format, args...))
}
