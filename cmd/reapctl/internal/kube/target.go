package kube

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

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
		t = target{namespace, parts[0], ""}
		valid = isName(parts[0]) && (namespace == "" || isName(namespace))
	case 2:
		t = target{parts[0], parts[1], ""}
		valid = isName(parts[0]) && (parts[1] == "" || isName(parts[1]))
	case 3:
		t = target{parts[0], parts[1], parts[2]}
		valid = isName(parts[0]) && isName(parts[1]) && isName(parts[2])
	}
	if !valid {
		return target{}, exitcode.With(exitcode.Usage,
			fmt.Errorf("%q is not POD, NAMESPACE/POD or NAMESPACE/POD/CONTAINER: names are in lower case", arg))
	}
	return t, nil
}

// isName reports whether Kubernetes allows a name, which is then safe in a URL.
func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
