package pods

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/typos"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Mistyped returns, for each running pod that has any, the annotations that were
// meant for reapshim and that it ignores. Most never reach a bundle.
func Mistyped(ctx context.Context, address string) (map[bundle.Pod][]string, error) {
	config, err := settings.Load(settings.DefaultPath)
	if err != nil {
		config = &settings.Config{} // which is reported elsewhere
	}
	all := map[bundle.Pod][]string{}
	return all, ask(address, func(client cri.RuntimeServiceClient) error {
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
			found := typos.Unusable(config, m.GetNamespace(), pod.Annotations, names[pod.Id])
			if found = append(found, typos.Find(pod.Annotations, names[pod.Id])...); found != nil {
				all[bundle.Pod{Namespace: m.GetNamespace(), Name: m.GetName(), UID: m.GetUid()}] = found
			}
		}
		return err
	})
}

// Of picks one pod's out of what Mistyped returned. Bundles of containerd 1.6 do
// not record a pod's UID.
func Of(mistyped map[bundle.Pod][]string, pod bundle.Pod) []string {
	for other, found := range mistyped {
		if other.Namespace == pod.Namespace && other.Name == pod.Name {
			return found
		}
	}
	return nil
}
