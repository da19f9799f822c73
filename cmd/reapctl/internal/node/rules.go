package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// The reasons why nothing may be collected. They are in the JSON output and in
// a metric's label.
const (
	BadNodeConfig      model.SkipReason = "bad-node-config"
	BadAnnotation      model.SkipReason = "bad-annotation"
	AnnotationsUnknown model.SkipReason = "annotations-unknown"
	Disabled           model.SkipReason = "disabled"
	Sandboxed          model.SkipReason = "sandboxed"
	Protected          model.SkipReason = "protected"
)

func refuse(reason model.SkipReason, format string, args ...any) *model.Skip {
	return &model.Skip{Reason: reason, Detail: text.Clean(fmt.Sprintf(format, args...), model.MaxSentence)}
}

func sandboxed(runtime string) *model.Skip {
	return refuse(Sandboxed, "it runs under the sandboxed runtime %s, whose processes the host's kernel does not see", runtime)
}

// Rules say what the node and the pods allow. Whatever cannot be read or
// understood may have been an order to keep away, and so is a refusal. Rules are
// not safe for concurrent use.
type Rules struct {
	address string // containerd's
	timeout time.Duration

	file   *settings.Follower
	config *settings.Config // the default one while broken is set
	broken *model.Skip
	// latest is config again, for Exempt.
	latest atomic.Pointer[settings.Config]

	// A pod's annotations never change, so containerd is asked only when a new
	// pod turns up, and at most once between two loads.
	annotations map[string]map[string]string
	asked       bool
	unanswered  error
}

// Load reads the node config at path, at first or again. The other arguments say
// how to ask containerd for a pod's annotations.
func (r *Rules) Load(path, address string, timeout time.Duration) {
	r.address = address
	r.timeout = timeout
	r.asked = false
	r.broken = nil
	if r.file == nil {
		r.file = settings.Follow(path)
	}
	var err error
	if r.config, err = r.file.Load(); err != nil {
		r.config = &settings.Config{}
		r.broken = refuse(BadNodeConfig, "the node's config is broken: %v", err)
	}
	r.latest.Store(r.config)
}

// Container returns a container's settings. With the refusal AnnotationsUnknown
// they are those of the node config alone.
func (r *Rules) Container(ctx context.Context, b Bundle) (settings.Settings, *model.Skip) {
	s, refusal := r.byNode(b)
	if refusal != nil || s.LeftAlone != "" && s.Rehearsal == "" {
		return s, refusal
	}
	annotations, err := r.annotationsOf(ctx, b)
	if err != nil && s.Rehearsal != "" {
		s.Rehearsal = settings.CollectOff // as the refusal would have it
		return s, nil
	} else if err != nil {
		return s, refuse(AnnotationsUnknown, "the pod's annotations cannot be read, and may opt out: %v", err)
	}
	s = r.config.Resolve(annotations)
	if s.BadAnnotation != "" && s.Collect == settings.CollectOff {
		return s, refuse(BadAnnotation, "%s", s.BadAnnotation)
	}
	return s, nil
}

// LeftAlone says why the node config, as it is now, forbids any change to a
// container. It is empty if the config does not, or cannot be applied.
func (r *Rules) LeftAlone(b Bundle) string {
	s, _ := r.byNode(b)
	return s.LeftAlone
}

// Origins says who has set each of the settings that Container returns.
func (r *Rules) Origins(ctx context.Context, b Bundle) []settings.Origin {
	annotations, err := r.annotationsOf(ctx, b)
	if err != nil || r.broken != nil {
		return nil
	}
	return r.config.Origins(annotations)
}

// inUnknownPod reports whether a kubelet runs the container through Docker, which
// puts neither the pod's names nor its annotations into the spec.
func inUnknownPod(b Bundle) bool {
	return b.SandboxID == "" && strings.Contains(b.CgroupsPath, "kubepods")
}

// byNode leaves our annotations out.
func (r *Rules) byNode(b Bundle) (settings.Settings, *model.Skip) {
	if runtime := b.SandboxRuntime(); runtime != "" {
		return settings.Settings{}, sandboxed(runtime)
	}
	if r.broken != nil {
		return settings.Settings{}, r.broken
	}
	if b.Err != nil {
		return settings.Settings{}, refuse(Protected, "the node's rules cannot be applied to it: %v", b.Err)
	}
	if inUnknownPod(b) {
		return settings.Settings{}, refuse(Protected, "it is in a pod that containerd does not know, as under Docker, so neither the node's rules nor the pod's annotations can be applied to it")
	}
	names := maps.Clone(b.Annotations)
	maps.DeleteFunc(names, func(name, _ string) bool { return strings.HasPrefix(name, settings.AnnotationPrefix) })
	return unlessDisabled(r.config.Resolve(names))
}

func unlessDisabled(s settings.Settings) (settings.Settings, *model.Skip) {
	if s.Disabled {
		return s, refuse(Disabled, "the node's config disables reapshim for it")
	}
	return s, nil
}

func (r *Rules) annotationsOf(ctx context.Context, b Bundle) (map[string]string, error) {
	if b.SandboxID == "" {
		return b.Annotations, nil
	}
	if _, known := r.annotations[b.SandboxID]; !known && !r.asked {
		ctx, cancel := context.WithTimeout(ctx, r.timeout)
		defer cancel()
		all, err := podAnnotations(ctx, r.address)
		r.asked = true
		r.unanswered = err
		if err == nil {
			r.annotations = all
		}
	}
	ofPod, known := r.annotations[b.SandboxID]
	if !known {
		return nil, cmp.Or(r.unanswered, errors.New("containerd does not list the pod"))
	}
	// If the handler passes ours on, the bundle has them as of the container's start.
	annotations := map[string]string{}
	maps.Copy(annotations, ofPod)
	maps.Copy(annotations, b.Annotations)
	return annotations, nil
}

// Process returns the settings of a process that an operator has named. In a
// container the node's rules hold, but annotations are not read: none of them
// could forbid what an operator asks for.
func (r *Rules) Process(p Process, program record.Program) (settings.Settings, *model.Skip) {
	if p.Bundle != nil && !inUnknownPod(*p.Bundle) {
		return r.byNode(*p.Bundle)
	}
	first, _, _ := strings.Cut(program.Command, " ")
	switch runtime := SandboxRuntime(first); {
	case runtime != "":
		return settings.Settings{}, sandboxed(runtime)
	case r.broken != nil:
		return settings.Settings{}, r.broken
	case isShim(p.Name):
		return settings.Settings{}, refuse(Protected, "it is a shim, and its dead children are containers whose exit it has yet to report")
	case InContainer(p.Cgroups) && r.config.RulesLeaveAlone():
		return settings.Settings{}, refuse(Protected, "it is in a container whose pod no containerd here knows, so a rule of the node's config may be meant to protect it")
	}
	return unlessDisabled(r.config.ForProcess(p.Name))
}

func isShim(name string) bool { return strings.HasPrefix(name, "containerd-shim") || name == "conmon" }

// Unit returns the settings of a systemd unit, and whether units names it.
func (r *Rules) Unit(units settings.Units, name string) (s settings.Settings, refusal *model.Skip, named bool) {
	s, named = r.config.ForUnit(units, name)
	s, refusal = unlessDisabled(s)
	return s, cmp.Or(r.broken, refusal), named
}

// Exempt reports whether a parent stays untouched even in a unit that is named,
// for a pattern may take in more than its author had in mind. Any goroutine may
// call it.
func (r *Rules) Exempt(p model.Parent) bool {
	config := r.latest.Load()
	controlPlane := config.ForProcess(p.Name).LeftAlone != config.ForProcess("").LeftAlone
	return controlPlane || p.PID == 1 || isShim(p.Name) || InContainer(p.Cgroup)
}
