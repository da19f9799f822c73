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

// Relevant returns those of a spec's annotations that Resolve reads.
func Relevant(annotations map[string]string) map[string]string {
	relevant := map[string]string{}
	for name, value := range annotations {
		if strings.HasPrefix(name, AnnotationPrefix) || name == NamespaceAnnotation || name == ContainerAnnotation {
			relevant[name] = value
		}
	}
	return relevant
}

// Resolve returns the settings of the container whose OCI spec has these
// annotations. A bad annotation leaves the container alone. Failing the container
// would stop a workload that ran before reapshim was installed. Ignoring the
// annotation could collect from a pod whose owner meant to write collect=off.
func (c *Config) Resolve(annotations map[string]string) Settings {
	container := annotations[ContainerAnnotation]
	node := c.forContainer(annotations[NamespaceAnnotation], container)
	switch {
	case node.Rehearsal != "" && !c.protects(annotations[NamespaceAnnotation], container):
		return c.withAnnotations(node.Rehearsed(), annotations).withReportOnly()
	case node.LeftAlone != "":
		return node
	}
	return c.withAnnotations(node, annotations)
}

func (c *Config) withAnnotations(s Settings, annotations map[string]string) Settings {
	for _, name := range annotationsFor(annotations, annotations[ContainerAnnotation]) {
		// The others still apply, because they may ask for more care than the node does.
		if err := c.annotate(&s, name, annotations[name]); err != nil && s.BadAnnotation == "" {
			s.BadAnnotation = fmt.Sprintf("annotation %s: %v", quote(name), err)
		}
	}
	if s.BadAnnotation != "" {
		return c.withBadAnnotation(s)
	}
	return s
}

// withBadAnnotation turns off init and collect, unless pod-overrides locks them.
// Otherwise a pod could escape a locked key by adding a bad annotation.
func (c *Config) withBadAnnotation(s Settings) Settings {
	initLocked := slices.Contains(c.locked, "init")
	collectLocked := slices.Contains(c.locked, "collect")
	if !initLocked {
		s.Init = InitNever
	}
	if !collectLocked {
		s.Collect = CollectOff
	}
	if !initLocked && !collectLocked {
		s.LeftAlone = s.BadAnnotation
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
	disabled := c.node.disabled
	reportOnly := c.node.reportOnly
	for _, r := range c.rules {
		if r.matches(namespace, container) {
			r.apply(&s)
			disabled = cmp.Or(r.disabled, disabled)
			reportOnly = cmp.Or(r.reportOnly, reportOnly)
		}
	}
	if c.Disabled() || isOn(disabled) {
		// disabled at the top of the file is for emergencies, so no rule overrides it.
		s.Disabled = true
		return s.leftAlone("the node config says disabled")
	}
	if c.protects(namespace, container) {
		// This overrides the rules, so that a rule for all of kube-system spares etcd.
		s = s.leftAlone("etcd and the API server are left alone unless protect-control-plane is false")
	}
	if isOn(reportOnly) {
		return s.withReportOnly()
	}
	return s
}

func (c *Config) protects(namespace, container string) bool {
	return !c.touchControlPlane && controlPlane.matches(namespace, container)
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
	if !slices.Contains(c.locked, name) {
		*s = changed
		return nil
	}
	// A pod may repeat the node's value of a locked key, and that has no effect.
	changed.MaxZombiesSet = s.MaxZombiesSet
	if changed != *s {
		return fmt.Errorf("this node does not let pods change %s (see pod-overrides in %s)", name, DefaultPath)
	}
	return nil
}
