package settings

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Origin says what a key is set to for a container, and by whom.
type Origin struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	From  string `json:"from"`
}

// Origins returns the five keys as Resolve would set them, given the same
// annotations.
func (c *Config) Origins(annotations map[string]string) []Origin {
	s := c.Resolve(annotations)
	from := map[string]string{}
	container := annotations[ContainerAnnotation]
	for key := range c.node.values {
		from[key] = "the node config"
	}
	for i, r := range c.rules {
		for key := range r.values {
			if r.matches(annotations[NamespaceAnnotation], container) {
				from[key] = fmt.Sprintf("rule %d of the node config", i+1)
			}
		}
	}
	if s.LeftAlone == "" || s.BadAnnotation != "" || s.Rehearsal != "" {
		for _, name := range annotationsFor(annotations, container) {
			key, _, _ := strings.Cut(strings.TrimPrefix(name, AnnotationPrefix), ".")
			scratch := s
			if !slices.Contains(c.locked, key) && c.annotate(&scratch, name, annotations[name]) == nil {
				from[key] = "the annotation " + name
			}
		}
	}
	for _, key := range []string{"init", "collect"} {
		if s.LeftAlone != "" {
			from[key] = s.LeftAlone
		} else if s.BadAnnotation != "" && !slices.Contains(c.locked, key) {
			from[key] = s.BadAnnotation
		}
	}
	origins := []Origin{
		{Key: "init", Value: string(s.Init)}, {Key: "signals", Value: string(s.Signals)}, {Key: "collect", Value: string(s.Collect)},
		{Key: "grace", Value: s.Grace.String()}, {Key: "max-zombies", Value: strconv.Itoa(s.MaxZombies)},
	}
	for i, o := range origins {
		origins[i].From = cmp.Or(from[o.Key], "the default")
	}
	if !s.MaxZombiesSet && s.Collect != CollectBounded {
		origins[len(origins)-1].From = "the default, which only collect=bounded uses"
	}
	return origins
}
