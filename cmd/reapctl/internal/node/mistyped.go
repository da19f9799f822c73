package node

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Mistyped holds, for each running pod that has any, a sentence for each annotation
// that was meant for reapshim and is not applied.
type Mistyped map[record.Pod][]string

// FindMistyped asks containerd, because most such annotations never reach a bundle.
func FindMistyped(ctx context.Context, address string) (Mistyped, error) {
	config, err := settings.Load(settings.DefaultPath)
	if err != nil {
		config = &settings.Config{} // which is reported elsewhere
	}
	all := Mistyped{}
	return all, askCRI(address, func(client cri.RuntimeServiceClient) error {
		containers, err := client.ListContainers(ctx, &cri.ListContainersRequest{})
		if err != nil {
			return err
		}
		names := map[string][]string{}
		for _, c := range containers.GetContainers() {
			names[c.PodSandboxId] = append(names[c.PodSandboxId], c.GetMetadata().GetName())
		}
		ready := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}
		list, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: ready})
		for _, pod := range list.GetItems() {
			m := pod.GetMetadata()
			found := unusable(config, m.GetNamespace(), pod.Annotations, names[pod.Id])
			found = append(found, FindTypos(pod.Annotations, names[pod.Id])...)
			if found != nil {
				all[record.Pod{Namespace: m.GetNamespace(), Name: m.GetName(), UID: m.GetUid()}] = found
			}
		}
		return err
	})
}

// Of picks one pod's. Bundles of containerd 1.6 do
// not record a pod's UID.
func (m Mistyped) Of(pod record.Pod) []string {
	for other, found := range m {
		if other.Namespace == pod.Namespace && other.Name == pod.Name {
			return found
		}
	}
	return nil
}
