package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/settings"
)

// This file asks containerd's CRI service for the little that bundles do not tell
// about pods.

// maxMessage is what the kubelet allows.
const maxMessage = 16 << 20

func askCRI(address string, call func(cri.RuntimeServiceClient) error) error {
	conn, err := grpc.NewClient("unix://"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
	if err == nil {
		defer conn.Close()
		err = call(cri.NewRuntimeServiceClient(conn))
	}
	if err != nil {
		return fmt.Errorf("ask containerd at %s: %s", address, status.Convert(err).Message())
	}
	return nil
}

// podAnnotations returns reapshim's annotations of every pod, by the id of its
// sandbox. containerd copies them into a bundle only for a runtime handler that
// lists them in pod_annotations, and the stock handler does not.
func podAnnotations(ctx context.Context, address string) (map[string]map[string]string, error) {
	all := map[string]map[string]string{}
	return all, askCRI(address, func(client cri.RuntimeServiceClient) error {
		list, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
		for _, pod := range list.GetItems() {
			maps.DeleteFunc(pod.Annotations, func(name, _ string) bool { return !strings.HasPrefix(name, settings.AnnotationPrefix) })
			all[pod.Id] = pod.Annotations
		}
		return err
	})
}

// failedInPod returns those of a pod's containers whose last run has failed. The text
// is raw.
func failedInPod(ctx context.Context, address, sandboxID string) (failed []record.Ended, err error) {
	err = askCRI(address, func(client cri.RuntimeServiceClient) error {
		list, err := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: sandboxID}})
		if err != nil {
			return err
		}
		last := map[string]*cri.Container{}
		for _, c := range list.GetContainers() {
			if name := c.GetMetadata().GetName(); c.CreatedAt > last[name].GetCreatedAt() {
				last[name] = c
			}
		}
		for _, name := range slices.Sorted(maps.Keys(last)) {
			if last[name].State != cri.ContainerState_CONTAINER_EXITED {
				continue
			}
			// The kubelet may have removed it meanwhile.
			answer, _ := client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: last[name].Id})
			if s := answer.GetStatus(); s.GetExitCode() != 0 {
				failed = append(failed, record.Ended{Name: name, ExitCode: int(s.ExitCode), Reason: s.Reason, Message: s.Message})
			}
		}
		return nil
	})
	return failed, err
}
