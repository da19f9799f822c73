package kube

import (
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
