package settings

import (
	"slices"
	"strings"
)

// AsksForInit reports whether the node config or an annotation sets init or
// signals, to any value, for the container whose OCI spec has these annotations.
// An annotation that pod-overrides rules out does not count.
func (c *Config) AsksForInit(annotations map[string]string) bool {
	container := annotations[ContainerAnnotation]
	layers := []layer{c.node}
	for _, r := range c.rules {
		if r.matches(annotations[NamespaceAnnotation], container) {
			layers = append(layers, r.layer)
		}
	}
	return slices.ContainsFunc([]string{"init", "signals"}, func(key string) bool {
		byNode := slices.ContainsFunc(layers, func(l layer) bool { return l.values[key] != "" })
		byPod := slices.ContainsFunc(annotationsFor(annotations, container), func(name string) bool {
			name, _, _ = strings.Cut(name, ".")
			return name == AnnotationPrefix+key
		})
		return byNode || byPod && !slices.Contains(c.locked, key)
	})
}
