package plan

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
	"github.com/reapshim/reapshim/internal/shimname"
)

// Handlers is the CRI handlers of a config file or of a running daemon, in one
// form so that they can be compared.
type Handlers struct {
	Default string
	ByName  map[string]Handler
}

// Handler is one entry of containerd's table "runtimes".
type Handler struct {
	Path           string
	PodAnnotations []string
	// settings holds the other keys that differ from their defaults.
	settings map[string]string
}

// NewHandlers takes the table "runtimes" with TOML's keys (runtime_path) or
// with those of CRI's status (runtimePath).
func NewHandlers(defaultName string, runtimes tomltext.Table) Handlers {
	h := Handlers{Default: defaultName, ByName: map[string]Handler{}}
	for name := range runtimes {
		h.ByName[name] = newHandler(tomltext.At(runtimes, name))
	}
	return h
}

func newHandler(t tomltext.Table) Handler {
	h := Handler{settings: map[string]string{}}
	for name, value := range t {
		name = fold(name)
		switch name {
		case "runtimepath":
			h.Path, _ = value.(string)
		case "podannotations":
			h.PodAnnotations = tomltext.Strings(value)
		case "options":
			options, _ := value.(tomltext.Table)
			for option, value := range options {
				h.note("options."+fold(option), value)
			}
		default:
			h.note(name, value)
		}
	}
	return h
}

func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// unset lists the spellings of "not set", and what containerd then fills in.
var unset = []string{`""`, "false", "0", "[]", "null", `"podsandbox"`, `"fifo"`}

func (h Handler) note(name string, value any) {
	if spelled := tomltext.Value(value); !slices.Contains(unset, spelled) {
		h.settings[name] = spelled
	}
}

// SystemdCgroup reports whether runc is told to use the systemd cgroup driver.
func (h Handler) SystemdCgroup() bool { return h.settings["options.systemdcgroup"] == "true" }

// differs names the first of the chosen settings in which two handlers differ.
func (h Handler) differs(other Handler, chosen func(name string) bool) string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(h.settings)), maps.Keys(other.settings))
	slices.Sort(names)
	for _, name := range names {
		if chosen(name) && h.settings[name] != other.settings[name] {
			return name
		}
	}
	return ""
}

// Ours reports whether reapctl wrote the handler. A retired one is known by
// having our pattern and the stock shim.
func (h Handler) Ours(goal Goal) bool {
	return goal.Owns(h.Path) || slices.Contains(h.PodAnnotations, Annotations) && isStockShim(h.Path)
}

func isStockShim(path string) bool {
	return path == "" || strings.HasSuffix(path, "/containerd-shim-runc-v2")
}

// using lists the handlers that run one of the goal's shims.
func (h Handlers) using(goal Goal) []string {
	return slices.DeleteFunc(h.Names(), func(name string) bool { return !goal.Owns(h.ByName[name].Path) })
}

// WithOurShim lists the handlers that run our shim from any directory.
func (h Handlers) WithOurShim() []string {
	return slices.DeleteFunc(h.Names(), func(name string) bool {
		file := filepath.Base(h.ByName[name].Path)
		return file != shimname.Binary && file != shimname.Default
	})
}

// Runs reports whether any handler runs the shim at path.
func (h Handlers) Runs(path string) bool {
	return slices.ContainsFunc(h.Names(), func(name string) bool { return h.ByName[name].Path == path })
}

// DefaultPath returns the runtime_path of the default handler.
func (h Handlers) DefaultPath() string { return h.ByName[h.Default].Path }

// Names lists the handlers in order.
func (h Handlers) Names() []string { return slices.Sorted(maps.Keys(h.ByName)) }

// Check returns nil if the handlers are as the goal wants them, or else why not.
func (h Handlers) Check(goal Goal) error {
	reap, present := h.ByName[HandlerName]
	stock := h.ByName[stockHandler]
	if goal.Handler != Active {
		switch using := h.using(goal); {
		case len(using) > 0:
			return fmt.Errorf("the handler %s still runs %s", using[0], h.ByName[using[0]].Path)
		case goal.Handler == Absent && present && reap.Ours(goal):
			return errors.New("the handler reap is still there")
		case goal.Handler == Retired && !present:
			return errors.New("the handler reap, which pods still use, is missing")
		}
		return nil
	}

	switch isDefault := h.DefaultPath() == goal.DefaultShim(); {
	case !present:
		return errors.New("the handler reap is missing")
	case reap.Path != goal.Shim:
		return fmt.Errorf("the handler reap does not run %s", goal.Shim)
	case goal.Default && !isDefault:
		return fmt.Errorf("the default handler, %s, does not run %s", h.Default, goal.DefaultShim())
	case !goal.Default && (goal.Owns(h.DefaultPath()) || goal.Owns(stock.Path)):
		return fmt.Errorf("the default handler still runs %s", goal.Shim)
	case goal.Default && !slices.Contains(h.ByName[h.Default].PodAnnotations, Annotations):
		return fmt.Errorf("the default handler's pod_annotations lack %q", Annotations)
	}
	if h.Default == DefaultHandlerName {
		if err := h.CheckCopy(DefaultHandlerName); err != nil {
			return err
		}
	}
	return h.CheckCopy(HandlerName)
}

// CheckCopy returns nil if a handler is like runc and lets our annotations through.
func (h Handlers) CheckCopy(name string) error {
	handler := h.ByName[name]
	stock := h.ByName[stockHandler]
	for _, pattern := range append([]string{Annotations}, stock.PodAnnotations...) {
		if !slices.Contains(handler.PodAnnotations, pattern) {
			return fmt.Errorf("the handler %s's pod_annotations lack %q", name, pattern)
		}
	}
	if setting := handler.differs(stock, func(string) bool { return true }); setting != "" {
		return fmt.Errorf("the handlers %s and runc differ in %s", name, setting)
	}
	return nil
}

// Agree returns nil if the running daemon has the runc handler that the files
// describe. If not, either the files have changed since it started or we
// misread them, and a clone made from them could split the node's pods between
// two cgroup drivers.
func Agree(files, running Handlers) error {
	stock, ok := running.ByName[stockHandler]
	if !ok {
		return errors.New("containerd has no handler named runc to clone")
	}
	name := stock.differs(files.ByName[stockHandler], func(name string) bool {
		// Compare only these keys, because the others differ between containerd's releases.
		return strings.HasPrefix(name, "options.") || name == "baseruntimespec" || name == "runtimetype"
	})
	if name != "" {
		return fmt.Errorf("the running containerd and its config file differ in the runc handler's %s", name)
	}
	return nil
}
