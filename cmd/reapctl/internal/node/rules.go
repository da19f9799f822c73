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
	timeout time.Duration

	file   *settings.Follower
	config *settings.Config // the default one while broken is set
	broken *model.Skip
	// latest is config again, for Exempt.
	latest atomic.Pointer[settings.Config]

	answers map[question]*answer
}

// question asks a containerd for what its bundles lack: the annotations of its pods,
// or the labels of nerdctl's containers in one namespace.
type question struct{ address, namespace string }

// answer holds them by id. They never change, so containerd is asked only when a new
// id turns up, and at most once between two loads.
type answer struct {
	byID  map[string]map[string]string
	asked bool
	err   error
}

// Load reads the node config at path, at first or again. timeout is how long to wait
// for containerd.
func (r *Rules) Load(path string, timeout time.Duration) {
	r.timeout = timeout
	for _, a := range r.answers {
		a.asked = false
	}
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
		return s, refuse(AnnotationsUnknown, "its annotations or labels cannot be read, and may opt out: %v", err)
	}
	s = r.resolve(b, annotations)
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

// inUnknownPod reports whether a kubelet runs the container, in a pod that has no name for us.
func inUnknownPod(b Bundle) bool {
	return b.Pod.Name == "" && b.SandboxID == "" && (b.Engine == record.CRIO || strings.Contains(b.CgroupsPath, "kubepods"))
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
		return settings.Settings{}, refuse(Protected, "it is in a pod whose name is not known, so neither the node's rules nor the pod's annotations can be applied to it")
	}
	names := maps.Clone(b.Annotations)
	maps.DeleteFunc(names, func(name, _ string) bool { return strings.HasPrefix(name, settings.AnnotationPrefix) })
	return unlessDisabled(r.resolve(b, names))
}

func (r *Rules) resolve(b Bundle, annotations map[string]string) settings.Settings {
	// RKE1 and others run etcd and the API server outside pods, under those names.
	if b.Pod.Name == "" && r.protects(b.Name) {
		return r.config.ForProcess(b.Name)
	}
	s := r.config.Resolve(annotations)
	s.LendPids = s.LendPids && !b.sharesCgroup // that limit is somebody else's
	return s
}

func unlessDisabled(s settings.Settings) (settings.Settings, *model.Skip) {
	if s.Disabled {
		return s, refuse(Disabled, "the node's config disables reapshim for it")
	}
	return s, nil
}

func (r *Rules) annotationsOf(ctx context.Context, b Bundle) (map[string]string, error) {
	q := question{address: b.address}
	id := b.SandboxID
	switch {
	case b.Engine == record.Nerdctl && b.UID != 0:
		return nil, errors.New("only the user's own containerd has them")
	case b.Engine == record.Nerdctl:
		q.namespace = b.Namespace
		id = b.ID
	case b.Engine != record.Containerd || id == "":
		return b.Annotations, b.labelsErr
	}
	if r.answers == nil {
		r.answers = map[question]*answer{}
	}
	if r.answers[q] == nil {
		r.answers[q] = &answer{}
	}
	a := r.answers[q]
	if _, known := a.byID[id]; !known && !a.asked {
		ctx, cancel := context.WithTimeout(ctx, r.timeout)
		defer cancel()
		a.ask(ctx, b.view.socket(q.address), q.namespace)
	}
	asked, known := a.byID[id]
	if !known {
		return nil, cmp.Or(a.err, errors.New("containerd does not list it"))
	}
	// If the handler passes ours on, the bundle has them as of the container's start.
	annotations := map[string]string{}
	maps.Copy(annotations, asked)
	maps.Copy(annotations, b.Annotations)
	return annotations, nil
}

func (a *answer) ask(ctx context.Context, address, namespace string) {
	var byID map[string]map[string]string
	if namespace == "" {
		byID, a.err = podAnnotations(ctx, address)
	} else {
		byID, a.err = nerdctlLabels(ctx, address, namespace)
	}
	a.asked = true
	if a.err == nil {
		a.byID = byID
	}
}

// Process returns the settings of a process that an operator has named. In a
// container the node's rules hold, but annotations are not read: none of them
// could forbid what an operator asks for.
func (r *Rules) Process(p Process, program record.Program) (settings.Settings, *model.Skip) {
	// Outside a pod, only its name shows that a process is etcd.
	if b := p.Bundle; b != nil && !inUnknownPod(*b) && !isShim(p.Name) && (b.Pod.Name != "" || !r.protects(p.Name)) {
		return r.byNode(*b)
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
		return settings.Settings{}, refuse(Protected, "it is in a container that no engine here has named, so a rule of the node's config may be meant to protect it")
	}
	return unlessDisabled(r.config.ForProcess(p.Name))
}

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
	return r.protects(p.Name) || p.PID == 1 || isShim(p.Name) || InContainer(p.Cgroup)
}

// protects reports whether the node config spares a program of that name as part of the control plane.
func (r *Rules) protects(name string) bool {
	config := r.latest.Load()
	return config.ForProcess(name).LeftAlone != config.ForProcess("").LeftAlone
}
