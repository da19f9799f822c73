package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Metadata is what the tests read of any object's metadata.
type Metadata struct {
	Name, Namespace, UID string
	DeletionTimestamp    string
	Labels               map[string]string
}

// Conditions is the list in a pod's or a node's status.
type Conditions []struct{ Type, Status, Message string }

// Ready reports whether the Ready condition is true.
func (conditions Conditions) Ready() bool {
	for _, c := range conditions {
		if c.Type == "Ready" {
			return c.Status == "True"
		}
	}
	return false
}

// Node is what the tests read of a node.
type Node struct {
	Metadata Metadata
	Spec     struct{ Taints []struct{ Key string } }
	Status   struct{ Conditions Conditions }
}

// Pod is what the tests read of a pod.
type Pod struct {
	Metadata Metadata
	Spec     struct{ NodeName string }
	Status   struct {
		Phase, Reason, PodIP string
		Conditions           Conditions

		InitContainerStatuses, ContainerStatuses, EphemeralContainerStatuses []Container
	}
}

// Container is the status of one container.
type Container struct {
	Name, ContainerID string
	RestartCount      int
	State, LastState  struct {
		Waiting    struct{ Reason, Message string }
		Running    struct{ StartedAt string }
		Terminated Termination
	}
}

// Termination says how a container ended. Reason is empty if it has not.
type Termination struct {
	Reason, Message string
	ExitCode        int
}

// Ready reports whether the pod is Ready.
func (p Pod) Ready() bool { return p.Status.Conditions.Ready() }

// Ended reports whether the pod has succeeded or failed.
func (p Pod) Ended() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

// Container returns a container of any kind, or the zero value.
func (p Pod) Container(name string) Container {
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses) {
		if c.Name == name {
			return c
		}
	}
	return Container{}
}

// ID returns containerd's name for the container.
func (c Container) ID() string { return strings.TrimPrefix(c.ContainerID, "containerd://") }

// Running reports whether the container runs.
func (c Container) Running() bool { return c.State.Running.StartedAt != "" }

// Processes returns the container's living processes and their dead children.
// It walks the whole of /proc, so as to share no method with the census.
func (c Container) Processes(t node.T) (living, zombies []procfs.Stat) {
	t.Helper()
	if living = node.Living(t, c.ID()); c.ID() == "" || len(living) == 0 {
		t.Fatalf("container %q has no process: %+v", c.Name, c)
	}
	return living, slices.DeleteFunc(node.Processes(t), func(p procfs.Stat) bool {
		return !p.Zombie() || !slices.ContainsFunc(living, func(parent procfs.Stat) bool { return parent.PID == p.PPID })
	})
}

// Zombies counts the zombies of a container, which must be running.
func (c Container) Zombies(t node.T) int {
	t.Helper()
	_, zombies := c.Processes(t)
	return len(zombies)
}

// PodPath returns a pod's path on the API server.
func PodPath(namespace, name string) string {
	return "/api/v1/namespaces/" + namespace + "/pods/" + name
}

// AwaitPod returns a pod once done holds for it.
func (c *Cluster) AwaitPod(t node.T, namespace, name, what string, done func(Pod) bool) Pod {
	t.Helper()
	var pod Pod
	Await(t, fmt.Sprintf("pod %s/%s to be %s", namespace, name, what), func() (err error) {
		if pod, err = Get[Pod](c, PodPath(namespace, name)); err == nil && !done(pod) {
			err = fmt.Errorf("its status is %+v\n%s", pod.Status, strings.Join(c.Events(namespace, name), "\n"))
		}
		return err
	})
	return pod
}

// AwaitGone waits until there is no object at a path.
func (c *Cluster) AwaitGone(t node.T, path string) {
	t.Helper()
	Await(t, path+" to go", func() error {
		if body, err := c.Read(path); !errors.Is(err, ErrNotFound) {
			return errors.Join(errors.New(body), err)
		}
		return nil
	})
}

// AwaitLog returns a container's log once it contains want.
func (c *Cluster) AwaitLog(t node.T, pod Pod, container, want string) string {
	t.Helper()
	var log string
	Await(t, fmt.Sprintf("%q in the log of %s/%s", want, pod.Metadata.Name, container), func() (err error) {
		log, err = c.Read(PodPath(pod.Metadata.Namespace, pod.Metadata.Name) + "/log?container=" + container)
		if err == nil && !strings.Contains(log, want) {
			err = fmt.Errorf("it has %q", log)
		}
		return err
	})
	return log
}

// Events returns the events of an object, each as "Type Reason: message".
func (c *Cluster) Events(namespace, name string) []string {
	list, err := Get[struct {
		Items []struct{ Type, Reason, Message string }
	}](c, "/api/v1/namespaces/"+namespace+"/events?fieldSelector=involvedObject.name="+name)
	if err != nil {
		return []string{err.Error()}
	}
	var events []string
	for _, e := range list.Items {
		events = append(events, e.Type+" "+e.Reason+": "+e.Message)
	}
	return events
}
