// Package pods asks containerd's CRI service for the little that bundles do not
// tell about pods.
package pods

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

	"github.com/reapshim/reapshim/runtime/settings"
)

// maxMessage is what the kubelet allows.
const maxMessage = 16 << 20

func ask(address string, call func(cri.RuntimeServiceClient) error) error {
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

// Annotations returns reapshim's annotations of every pod, by the id of its
// sandbox. containerd copies them into a bundle only for a runtime handler that
// lists them in pod_annotations, and the stock handler does not.
func Annotations(ctx context.Context, address string) (map[string]map[string]string, error) {
	all := map[string]map[string]string{}
	return all, ask(address, func(client cri.RuntimeServiceClient) error {
		list, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
		for _, pod := range list.GetItems() {
			maps.DeleteFunc(pod.Annotations, func(name, _ string) bool { return !strings.HasPrefix(name, settings.AnnotationPrefix) })
			all[pod.Id] = pod.Annotations
		}
		return err
	})
}

// Ended is a container of a pod that has ended, or has failed to start. It is
// part of the JSON output.
type Ended struct {
	Name     string `json:"name"`
	ExitCode int    `json:"exit_code"`
	Reason   string `json:"reason"`
	Message  string `json:"message,omitempty"`
}

// Failed returns those of a pod's containers whose last run has failed. The text
// is raw.
func Failed(ctx context.Context, address, sandboxID string) (failed []Ended, err error) {
	err = ask(address, func(client cri.RuntimeServiceClient) error {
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
				failed = append(failed, Ended{name, int(s.ExitCode), s.Reason, s.Message})
			}
		}
		return nil
	})
	return failed, err
}
