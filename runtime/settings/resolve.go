package settings

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// AnnotationPrefix begins every annotation that Resolve reads.
const AnnotationPrefix = "reapshim/"

// What a CRI runtime writes into the spec of each container.
const (
	NamespaceAnnotation = "io.kubernetes.cri.sandbox-namespace"
	ContainerAnnotation = "io.kubernetes.cri.container-name"
)

// controlPlane names the containers of the static pods of kubeadm and rke2.
// They cannot be annotated, and a cluster that loses them cannot be repaired
// with kubectl.
var controlPlane = rule{
	namespaces: []string{"kube-system"},
	containers: []string{"etcd", "kube-apiserver"},
}

// Resolve returns the settings of the container whose OCI spec has these
// annotations. A bad annotation leaves the container alone: to fail it would take
// down what ran before, and to ignore it might do what its owner ruled out.
func (c *Config) Resolve(annotations map[string]string) Settings {
	container := annotations[ContainerAnnotation]
	node := c.forContainer(annotations[NamespaceAnnotation], container)
	if node.LeftAlone != "" {
		return node
	}
	s := node
	for _, name := range annotationsFor(annotations, container) {
		if err := c.annotate(&s, name, annotations[name]); err != nil {
			return c.withBadAnnotation(node, fmt.Sprintf("annotation %s: %v", quote(name), err))
		}
	}
	return s
}

// withBadAnnotation turns off what the pod could have turned off itself. Any more
// would make a bad annotation the way around pod-overrides.
func (c *Config) withBadAnnotation(s Settings, why string) Settings {
	initLocked, collectLocked := slices.Contains(c.locked, "init"), slices.Contains(c.locked, "collect")
	if !initLocked {
		s.Init = InitNever
	}
	if !collectLocked {
		s.Collect = CollectOff
	}
	if s.BadAnnotation = why; !initLocked && !collectLocked {
		s.LeftAlone = why
	}
	return s
}

// ReportOnly reports whether the top of the file says report-only.
func (c *Config) ReportOnly() bool { return isOn(c.node.reportOnly) }

// Disabled reports whether the top of the file says disabled.
func (c *Config) Disabled() bool { return isOn(c.node.disabled) }

func (c *Config) forContainer(namespace, container string) Settings {
	s := Default()
	s.LendPids = !c.noLoans
	c.node.apply(&s)
	disabled, reportOnly := c.node.disabled, c.node.reportOnly
	for _, r := range c.rules {
		if r.matches(namespace, container) {
			r.apply(&s)
			disabled, reportOnly = cmp.Or(r.disabled, disabled), cmp.Or(r.reportOnly, reportOnly)
		}
	}
	switch {
	case c.Disabled() || isOn(disabled):
		// The off switch is for emergencies: no rule may outvote it.
		s.Disabled, s.LeftAlone = true, "the node config says disabled"
	case isOn(reportOnly):
		s.LeftAlone = "the node config says report-only"
	case !c.touchControlPlane && controlPlane.matches(namespace, container):
		// After the rules, so that one meant for kube-proxy cannot reach etcd.
		s.LeftAlone = "etcd and the API server are left alone unless protect-control-plane is false"
	default:
		return s
	}
	s.Init, s.Collect = InitNever, CollectOff
	return s
}

// isOn and isOff are both false for a key that is not set.
func isOn(b *bool) bool  { return b != nil && *b }
func isOff(b *bool) bool { return b != nil && !*b }

func (l layer) apply(s *Settings) {
	for _, k := range keys {
		if value, ok := l.values[k.name]; ok {
			_ = k.apply(s, value) // Parse has checked it.
		}
	}
}

func (r rule) matches(namespace, container string) bool {
	return matchesAny(r.namespaces, namespace) && matchesAny(r.containers, container)
}

func matchesAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(p string) bool {
		ok, _ := path.Match(p, name) // Parse has checked the pattern.
		return ok
	})
}

// annotationsFor lists our annotations that concern a container. Sorting puts
// KEY before KEY.CONTAINER, so the container's own value is applied last.
func annotationsFor(annotations map[string]string, container string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(annotations)), func(name string) bool {
		rest, ours := strings.CutPrefix(name, AnnotationPrefix)
		_, target, scoped := strings.Cut(rest, ".")
		return !ours || scoped && (target != container || container == "")
	})
}

func (c *Config) annotate(s *Settings, annotation, value string) error {
	name, _, _ := strings.Cut(strings.TrimPrefix(annotation, AnnotationPrefix), ".")
	k, ok := findKey(name)
	if !ok {
		return fmt.Errorf("unknown key: use %s", strings.Join(keyNames(), ", "))
	}
	changed := *s
	if err := k.apply(&changed, value); err != nil {
		return err
	}
	// Asking for what the node gives anyway is no override.
	if !slices.Contains(c.locked, name) {
		*s = changed
	} else if changed.MaxZombiesSet = s.MaxZombiesSet; changed != *s {
		return fmt.Errorf("this node does not let pods change %s (see pod-overrides in %s)", name, DefaultPath)
	}
	return nil
}
