package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// ProbesOf returns the exec probes of one of a pod's containers. The text is raw.
func ProbesOf(pod *corev1.Pod, container string) (probes []record.Probe) {
	add := func(kind string, p *corev1.Probe) {
		if p != nil && p.Exec != nil {
			probes = append(probes, record.Probe{Kind: kind, Command: p.Exec.Command})
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if c.Name == container {
			add("liveness", c.LivenessProbe)
			add("readiness", c.ReadinessProbe)
			add("startup", c.StartupProbe)
		}
	}
	return probes
}

// Probes reads a container's exec probes from the API server.
func (c *Client) Probes(ctx context.Context, container record.Identity) ([]record.Probe, error) {
	var pod corev1.Pod
	if err := c.core.Get().Namespace(container.Pod.Namespace).Resource("pods").Name(container.Pod.Name).Do(ctx).Into(&pod); err != nil {
		return nil, fmt.Errorf("read the pod: %w", err)
	}
	return ProbesOf(&pod, container.Name), nil
}
