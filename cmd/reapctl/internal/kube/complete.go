package kube

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

// completionPatience keeps a cluster that is out of reach from hanging the shell.
const completionPatience = 5 * time.Second

// candidates returns words that may begin with prefix. What cannot be read is left out.
type candidates func(ctx context.Context, s *session, args []string, prefix string) []string

func (o *options) completer(find candidates) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		s, err := o.connect(cmd)
		if err != nil {
			return offer(nil, prefix)
		}
		words, _ := within(cmd.Context(), "", completionPatience, func(ctx context.Context) ([]string, error) {
			return find(ctx, s, args, prefix), nil
		})
		return offer(slices.DeleteFunc(words, func(word string) bool { return slices.Contains(args, word) }), prefix)
	}
}

func offer(words []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, prefix) || word != report.Clean(word) })
	slices.Sort(words)
	words = slices.Compact(words)
	directive := cobra.ShellCompDirectiveNoFileComp
	// The operator goes on typing after "deploy/".
	if len(words) == 1 && strings.HasSuffix(words[0], "/") {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return words, directive
}

// completeGlobalFlags is for the flags that every command has.
func (o *options) completeGlobalFlags(root *cobra.Command) {
	fromKubeconfig := func(names func(*api.Config) []string) cobra.CompletionFunc {
		return func(_ *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			config, err := o.rules.Load()
			if err != nil {
				return offer(nil, prefix)
			}
			return offer(names(config), prefix)
		}
	}
	completers := map[string]cobra.CompletionFunc{
		"output":          cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp),
		"context":         fromKubeconfig(func(c *api.Config) []string { return slices.Collect(maps.Keys(c.Contexts)) }),
		"user":            fromKubeconfig(func(c *api.Config) []string { return slices.Collect(maps.Keys(c.AuthInfos)) }),
		"agent-namespace": o.completer(completeNamespaces),
		"debug-namespace": o.completer(completeNamespaces),
	}
	if o.plugin {
		completers["cluster"] = fromKubeconfig(func(c *api.Config) []string { return slices.Collect(maps.Keys(c.Clusters)) })
		completers["namespace"] = o.completer(completeNamespaces)
	}
	for flag, complete := range completers {
		_ = root.RegisterFlagCompletionFunc(flag, complete)
	}
}

func completeTargets(ctx context.Context, s *session, _ []string, prefix string) (words []string) {
	first, _, hasSlash := strings.Cut(prefix, "/")
	if !hasSlash {
		pods, _ := s.runningPods(ctx, selection{})
		for _, pod := range pods {
			if s.namespace == "" {
				words = append(words, pod.Namespace+"/"+pod.Name)
			} else {
				words = append(words, pod.Name)
			}
		}
		// The kinds would crowd the list of pods.
		if prefix != "" {
			for _, names := range ownerKinds {
				words = append(words, names[0]+"/")
			}
		}
		return words
	}

	if wanted, ok := parseOwner(first + "/name"); ok {
		pods, _ := s.runningPods(ctx, selection{})
		found, _ := s.owners.ofKind(ctx, pods, wanted.Kind)
		for _, name := range found {
			if name != "" {
				words = append(words, first+"/"+name)
			}
		}
	}
	t, err := parseTarget(first+"/name", s.namespace, s.plugin)
	if err != nil || s.checkNamespace(prefix, t) != nil {
		return words
	}
	_ = s.client.eachPod(ctx, t.namespace, metav1.ListOptions{FieldSelector: placedOn("")}, func(pod *corev1.Pod) {
		if strings.Count(prefix, "/") == 1 {
			words = append(words, first+"/"+pod.Name)
			return
		}
		for _, container := range containerNames(pod) {
			words = append(words, target{pod.Namespace, pod.Name, container}.String())
		}
	})
	return words
}

func completeContainers(ctx context.Context, s *session, args []string, _ string) (words []string) {
	choices, _ := s.choose(ctx, selection{args: args})
	for _, c := range choices {
		words = append(words, containerNames(c.spec)...)
	}
	return words
}

func completeLabels(ctx context.Context, s *session, _ []string, _ string) (words []string) {
	pods, _ := s.runningPods(ctx, selection{})
	for _, pod := range pods {
		for key, value := range pod.Labels {
			words = append(words, key+"="+value)
		}
	}
	return words
}

func completeNodes(ctx context.Context, s *session, _ []string, _ string) []string {
	words, _ := s.client.names(ctx, "nodes", "")
	return words
}

func completeNamespaces(ctx context.Context, s *session, _ []string, _ string) []string {
	words, err := s.client.names(ctx, "namespaces", "")
	if err != nil {
		// The chart's readers may list only pods.
		_ = s.client.eachPod(ctx, "", metav1.ListOptions{}, func(pod *corev1.Pod) { words = append(words, pod.Namespace) })
	}
	return words
}
