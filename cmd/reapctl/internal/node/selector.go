package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// errNoMatch means that an argument names no container.
var errNoMatch = errors.New("no such container or pod")

// named reports whether arg is the container's whole id, its pod as NAMESPACE/POD,
// itself as NAMESPACE/POD/CONTAINER, or a user's container as NAME@UID.
func (b Bundle) named(arg string) bool {
	return arg != "" && (arg == b.ID || arg == b.Pod.String() || arg == b.Label() && arg != b.Name)
}

// bareName returns the name of the container's pod, or else its own.
func (b Bundle) bareName() string { return cmp.Or(b.Pod.Name, b.Name) }

// withoutScheme takes the engine off a container's id in a pod's status.
func withoutScheme(arg string) string {
	for _, engine := range []string{record.Containerd, record.Docker, record.CRIO} {
		arg = strings.TrimPrefix(arg, engine+"://")
	}
	return arg
}

// inNamespace reports whether arg is the namespace of the container's pod, as "NAMESPACE/".
func (b Bundle) inNamespace(arg string) bool { return b.Pod.Name != "" && arg == b.Pod.Namespace+"/" }

// Matches reports whether arg could stand for the container, or for its pod. It
// is for containers yet to come, where nothing can be ambiguous.
func (b Bundle) Matches(arg string) bool {
	arg = withoutScheme(arg)
	return arg != "" && (b.named(arg) || b.inNamespace(arg) || arg == b.bareName() || strings.HasPrefix(b.ID, arg) || strings.HasPrefix(b.SandboxID, arg))
}

// selectBundles returns the containers that arg stands for. It takes a full name,
// then a namespace, then a bare name, then the start of an id. The id of a sandbox stands
// for the whole pod, as it does for crictl.
//
// A user chooses the name and the id of a rootless container, so neither may win
// over anything of root's.
func selectBundles(bundles []Bundle, arg string) ([]Bundle, error) {
	arg = withoutScheme(arg)
	byID := func(b Bundle) string {
		if b.UID != 0 {
			return b.Label()
		}
		return b.Namespace + ":" + b.ID
	}
	byPod := func(b Bundle) string { return cmp.Or(b.Pod.String(), byID(b)) }
	for _, way := range []struct {
		matches func(Bundle) bool
		thing   func(Bundle) string // all matches must be of one thing
	}{
		{func(b Bundle) bool { return b.UID == 0 && arg == b.ID }, byID},
		{func(b Bundle) bool { return b.named(arg) && arg != b.ID }, byPod},
		{func(b Bundle) bool { return b.inNamespace(arg) }, func(Bundle) string { return arg }},
		{func(b Bundle) bool { return b.UID == 0 && arg == b.bareName() }, byPod},
		{func(b Bundle) bool { return strings.HasPrefix(b.ID, arg) || b.UID != 0 && arg == b.Name }, byID},
	} {
		var found []Bundle
		var things []string
		for _, b := range bundles {
			if arg != "" && way.matches(b) {
				found = append(found, b)
				things = append(things, way.thing(b))
			}
		}
		slices.Sort(things)
		things = slices.Compact(things)
		switch {
		case len(things) > 1:
			return nil, ambiguous(arg, things)
		case len(found) == 1 && found[0].Sandbox:
			return podOf(bundles, found[0]), nil
		case len(found) > 0:
			return found, nil
		}
	}
	return nil, fmt.Errorf("%w: %q", errNoMatch, arg)
}

func ambiguous(arg string, things []string) error {
	const shown = 5
	if len(things) > shown {
		things = append(things[:shown], fmt.Sprintf("and %d more", len(things)-shown))
	}
	return fmt.Errorf("%q is ambiguous: %s", arg, strings.Join(things, ", "))
}

func podOf(bundles []Bundle, sandbox Bundle) []Bundle {
	return slices.DeleteFunc(slices.Clone(bundles), func(b Bundle) bool {
		return b.Namespace != sandbox.Namespace || b.ID != sandbox.ID && b.SandboxID != sandbox.ID
	})
}
