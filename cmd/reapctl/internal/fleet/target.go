package fleet

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
)

// target is what an argument names: a namespace, a pod, or one of its containers.
type target struct{ namespace, pod, container string }

// String spells a pod or a container as reapctl takes it on the node.
func (t target) String() string {
	return strings.TrimSuffix(t.namespace+"/"+t.pod+"/"+t.container, "/")
}

// parseTarget reads an argument. A bare name is that of a pod in namespace.
func parseTarget(arg, namespace string, plugin bool) (target, error) {
	parts := strings.Split(arg, "/")
	if plugin && len(parts) == 2 && slices.Contains([]string{"pod", "pods", "po"}, parts[0]) {
		parts = parts[1:]
	}
	var t target
	valid := false
	switch len(parts) {
	case 1:
		t, valid = target{namespace, parts[0], ""}, isName(parts[0]) && (namespace == "" || isName(namespace))
	case 2:
		t, valid = target{parts[0], parts[1], ""}, isName(parts[0]) && (parts[1] == "" || isName(parts[1]))
	case 3:
		t, valid = target{parts[0], parts[1], parts[2]}, isName(parts[0]) && isName(parts[1]) && isName(parts[2])
	}
	if !valid {
		return target{}, exitcode.With(exitcode.Usage,
			fmt.Errorf("%q is not POD, NAMESPACE/POD or NAMESPACE/POD/CONTAINER: names are in lower case", arg))
	}
	return t, nil
}

// isName reports whether Kubernetes allows a name, which is then safe in a URL.
func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// object is what we read of any object.
type object struct {
	Metadata struct {
		Name, Namespace   string
		DeletionTimestamp string
		OwnerReferences   []struct {
			Kind, Name string
			Controller bool
		}
	}
}

// pod is what we read of a pod.
type pod struct {
	object
	Spec struct {
		NodeName   string
		Containers []struct {
			Name string
			Args []string
		}
	}
	Status struct {
		Phase             string
		Conditions        []struct{ Type, Status string }
		ContainerStatuses []struct {
			Name  string
			State struct {
				Running *struct{}
				Waiting struct{ Reason string }
			}
		}
	}
}

func podsPath(namespace string) string {
	if namespace == "" {
		return "/api/v1/pods"
	}
	return "/api/v1/namespaces/" + url.PathEscape(namespace) + "/pods"
}

func podPath(namespace, name string) string { return podsPath(namespace) + "/" + url.PathEscape(name) }

// locate finds a target's pod, and fills in the target's namespace.
func (s *session) locate(ctx context.Context, t *target) (pod, error) {
	noMatch := func(format string, args ...any) (pod, error) {
		return pod{}, exitcode.With(exitcode.NoMatch, fmt.Errorf(format, args...))
	}
	var found []pod
	var err error
	if t.namespace == "" {
		found, err = cluster.List[pod](ctx, s.client, podsPath(""), url.Values{"fieldSelector": {"metadata.name=" + t.pod}}, cluster.Whole)
	} else {
		found = make([]pod, 1)
		found[0], err = cluster.Get[pod](ctx, s.client, podPath(t.namespace, t.pod), cluster.Whole)
	}
	switch {
	case cluster.Refused(err, http.StatusNotFound):
		return noMatch("there is no pod %q in the namespace %q", t.pod, t.namespace)
	case err != nil:
		return pod{}, fmt.Errorf("look up the pod %q: %w", t.pod, err)
	case len(found) == 0:
		return noMatch("there is no pod %q in any namespace", t.pod)
	case len(found) > 1:
		return noMatch("%q is ambiguous: %d namespaces have such a pod, among them %s and %s",
			t.pod, len(found), found[0].Metadata.Namespace, found[1].Metadata.Namespace)
	case found[0].Spec.NodeName == "":
		return noMatch("the pod %q has not been given a node yet", t.pod)
	}
	t.namespace = found[0].Metadata.Namespace
	return found[0], nil
}
