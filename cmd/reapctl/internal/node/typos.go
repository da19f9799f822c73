package node

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

const (
	product = "reapshim"
	// maxFound bounds the answer for a pod, whose author chooses its annotations.
	maxFound = 8
	maxName  = 320 // Kubernetes allows 317 bytes
)

var keys = []string{"init", "signals", "collect", "grace", "max-zombies"}

// FindTypos returns a clean sentence for each such annotation of a pod that has these
// containers.
func FindTypos(annotations map[string]string, containers []string) (found []string) {
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		if meant := meant(name, containers); meant != "" && meant != name && len(found) < maxFound {
			found = append(found, fmt.Sprintf("The annotation %s is ignored: write %s.", text.Clean(name, maxName), text.Clean(meant, maxName)))
		}
	}
	return found
}

// unusable returns a clean sentence for each of a pod's containers that has a
// bad annotation.
func unusable(config *settings.Config, namespace string, annotations map[string]string, containers []string) (found []string) {
	spec := map[string]string{}
	maps.Copy(spec, annotations)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(containers))) {
		spec[settings.NamespaceAnnotation] = namespace
		spec[settings.ContainerAnnotation] = name
		if s := config.Resolve(spec); s.BadAnnotation != "" && len(found) < maxFound {
			found = append(found, text.Clean(fmt.Sprintf("Container %s: %s.", name, BadAnnotationEffect(s)), 2*maxName))
		}
	}
	return found
}

// BadAnnotationEffect says what a container's bad annotation does.
func BadAnnotationEffect(s settings.Settings) string {
	if s.LeftAlone != "" {
		return "it is left alone because of the " + s.BadAnnotation
	}
	return fmt.Sprintf("it gets init=%s and collect=%s because of the %s", s.Init, s.Collect, s.BadAnnotation)
}

// meant returns the annotation that name was meant to be, or "" if none.
func meant(name string, containers []string) string {
	if len(name) > maxName {
		return ""
	}
	prefix, rest, ok := strings.Cut(strings.ToLower(name), "/")
	if !ok { // reapshim.collect, or reapshim-collect
		rest = strings.TrimLeft(strings.TrimPrefix(prefix, product), ".-_")
		prefix = product
		if !strings.HasPrefix(strings.ToLower(name), product) {
			return ""
		}
	}
	if !slices.ContainsFunc(strings.Split(prefix, "."), func(label string) bool { return levenshtein.ComputeDistance(label, product) <= 2 }) {
		return ""
	}
	first, container, scoped := strings.Cut(rest, ".")
	key := closest(first, keys)
	if second := closest(container, keys); scoped && key == "" && second != "" { // reapshim/app.init
		key = second
		container = first
	}
	switch {
	case key == "":
		return ""
	case !scoped && strings.HasPrefix(name, settings.AnnotationPrefix):
		return "" // unusable reports a wrong key
	case !scoped:
		return settings.AnnotationPrefix + key
	}
	// A name that is like none of the containers may be for other pods, or for a
	// container that has yet to be created.
	if near := closest(container, containers); near != "" {
		container = near
	}
	return settings.AnnotationPrefix + key + "." + container
}

// closest returns the name that word is, or else one that it is a slip away from.
func closest(word string, names []string) (best string) {
	least := min(2, (len(word)+1)/2) + 1
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(word, name); distance < least && distance < len(name) {
			best = name
			least = distance
		}
	}
	return best
}
