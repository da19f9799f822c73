package kube

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// target is what an argument names: a namespace, a pod, or one of its containers.
type target struct{ namespace, pod, container string }

// String spells a pod or a container as reapctl takes it on the node.
func (t target) String() string {
	return strings.TrimSuffix(t.namespace+"/"+t.pod+"/"+t.container, "/")
}

// covers reports whether other is the same target, or a container of this pod.
func (t target) covers(other target) bool {
	return t.namespace == other.namespace && t.pod == other.pod && (t.container == "" || t.container == other.container)
}

// parseTarget reads an argument. A bare name is that of a pod in namespace.
func parseTarget(arg, namespace string, plugin bool) (target, error) {
	parts := strings.Split(arg, "/")
	if plugin && len(parts) == 2 && slices.Contains([]string{"pod", "pods", "po", "Pod"}, parts[0]) {
		parts = parts[1:]
	}
	var t target
	valid := false
	switch len(parts) {
	case 1:
		t = target{namespace, parts[0], ""}
		valid = isName(parts[0]) && (namespace == "" || isNamespace(namespace))
	case 2:
		t = target{parts[0], parts[1], ""}
		valid = isNamespace(parts[0]) && (parts[1] == "" || isName(parts[1]))
	case 3:
		t = target{parts[0], parts[1], parts[2]}
		valid = isNamespace(parts[0]) && isName(parts[1]) && isName(parts[2])
	}
	if !valid {
		return target{}, usage("%q is not POD, KIND/NAME, NAMESPACE/POD or NAMESPACE/POD/CONTAINER: names are in lower case", arg)
	}
	return t, nil
}

// ownerKinds are the built-in owners of pods, with kubectl's names for them.
var ownerKinds = map[string][]string{
	"Deployment":            {"deployment", "deployments", "deploy"},
	"StatefulSet":           {"statefulset", "statefulsets", "sts"},
	"DaemonSet":             {"daemonset", "daemonsets", "ds"},
	"ReplicaSet":            {"replicaset", "replicasets", "rs"},
	"ReplicationController": {"replicationcontroller", "replicationcontrollers", "rc"},
	"Job":                   {"job", "jobs"},
	"CronJob":               {"cronjob", "cronjobs", "cj"},
}

// kindPattern is a kind, which may be followed by its API group.
var kindPattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9]*)(\.[a-z0-9.-]+)?$`)

// parseOwner reads KIND/NAME. A kind that is not built in must be spelled as no
// namespace can be: Rollout, as status shows it, or rollout.argoproj.io.
func parseOwner(arg string) (_ owner, ok bool) {
	first, name, _ := strings.Cut(arg, "/")
	match := kindPattern.FindStringSubmatch(first)
	if match == nil || !isName(name) || first == "Pod" {
		return owner{}, false
	}
	for kind, names := range ownerKinds {
		if slices.Contains(names, strings.ToLower(match[1])) {
			return owner{kind, name}, true
		}
	}
	return owner{match[1], name}, !isNamespace(first)
}

func isNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// isName reports whether Kubernetes allows a name, which is then safe in a URL.
func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
