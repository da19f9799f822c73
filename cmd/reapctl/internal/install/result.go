package install

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/runtime/text"
)

// result is what a run did, or with --dry-run would do. Its JSON is promised.
type result struct {
	Changed bool   `json:"changed"`
	Restart bool   `json:"restart"`
	Unit    string `json:"unit,omitempty"`
	// Shim is "install" or "remove" if the binary changes.
	Shim  string     `json:"shim,omitempty"`
	Files []fileDiff `json:"files"`

	// StockPods and Uncovered are install's.
	StockPods []stockPod `json:"stockPods"`
	Uncovered []string   `json:"uncoveredHandlers"`
	// Remaining is uninstall's: what pods still need.
	Remaining []string `json:"remaining"`
	// Warnings holds what the user should know or do after an install.
	Warnings []string `json:"warnings,omitempty"`

	goal      plan.Goal // install's
	strays    strays    // install's
	shimPaths []string  // the files that Shim speaks of
}

type fileDiff struct {
	Path string `json:"path"`
	Diff string `json:"diff"`
}

// stockPod is a running pod that another shim than ours started.
type stockPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Sandbox   string `json:"sandbox"`
	Static    bool   `json:"static"`
}

// newResult makes empty lists print as [], not as null.
func newResult() *result {
	return &result{Files: []fileDiff{}, StockPods: []stockPod{}, Uncovered: []string{}, Remaining: []string{}}
}

func (r *result) add(in *installer, st steps) {
	r.addChanges(slices.Concat(st.config, st.reportOnly))
	r.shimPaths = slices.Concat(st.shimPaths, st.links)
	if len(r.shimPaths) > 0 {
		r.Changed = true
		r.Shim = "install"
	}
	if st.restart && st.cannotRestart == nil {
		r.Changed = true
		r.Restart = true
		r.Unit = string(in.record.Unit)
	}
}

func (r *result) addChanges(changes []plan.Change) {
	for _, c := range changes {
		r.Changed = true
		r.Files = append(r.Files, fileDiff{c.Path, diff(c, udiff.DefaultContextLines)})
	}
}

func diff(c plan.Change, contextLines int) string {
	side := func(content *string) (name, text string) {
		if content == nil {
			return "/dev/null", ""
		}
		return c.Path, *content
	}
	oldName, before := side(c.Before)
	newName, after := side(c.After)
	// It fails only for edits that overlap, and Lines makes none.
	text, _ := udiff.ToUnified(oldName, newName, before, udiff.Lines(before, after), contextLines)
	return text
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

func (r *result) keep(format string, args ...any) {
	r.Remaining = append(r.Remaining, fmt.Sprintf(format, args...))
}

func (r *result) addWarnings(findings []finding) {
	for _, f := range findings {
		if f.Status != statusOK {
			r.Warnings = append(r.Warnings, f.Detail+". "+f.Advice)
		}
	}
}

// describePods lists what an install does not reach.
func (r *result) describePods(in *installer) error {
	handlers := in.containerd.Handlers
	for _, name := range in.foreignHandlers() {
		// k3s defines the runhcs handler on Linux too, where it cannot run.
		if name != "runc" && !strings.HasPrefix(name, "runhcs") && !r.goal.Owns(handlers.ByName[name].Path) {
			r.Uncovered = append(r.Uncovered, name)
		}
	}
	shims, err := host.Shims(in.containerd.State)
	for _, p := range in.containerd.Pods {
		if p.Ready && !r.goal.Owns(shims[p.ID]) && !slices.Contains(r.Uncovered, cmp.Or(p.Handler, handlers.Default)) {
			r.StockPods = append(r.StockPods, stockPod{p.Namespace, p.Name, p.ID, p.Static})
		}
	}
	slices.SortFunc(r.StockPods, func(a, b stockPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return err
}

func podName(namespace, name string) string { return text.Clean(namespace+"/"+name, 320) }

func podNames(pods []cri.Pod) string {
	var names []string
	for _, p := range pods {
		name := podName(p.Namespace, p.Name)
		if !p.Ready {
			// kubectl may have stopped showing it a while ago.
			name += " (stopped, until the kubelet removes it)"
		}
		names = append(names, name)
	}
	return joinNames(names)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// preview says what --dry-run left undone.
func (r *result) preview(in *installer) string {
	var out strings.Builder
	for _, f := range r.Files {
		out.WriteString(f.Diff + "\n")
	}
	for _, path := range r.shimPaths {
		fmt.Fprintf(&out, "Would %s %s\n", r.Shim, path)
	}
	if r.Restart && !in.noRestart {
		fmt.Fprintf(&out, "Would restart %s\n", r.Unit)
	}
	return out.String()
}

// outcome is the start of what both commands print.
func (r *result) outcome(in *installer, done string) string {
	switch {
	case !r.Changed:
		return "Nothing to change.\n"
	case in.dryRun:
		return r.preview(in)
	case r.Restart && in.noRestart:
		return "Restart containerd (on k3s and rke2, their service), then run this again to check the result.\n"
	}
	return done
}

func (r *result) afterUninstall(in *installer) string {
	if len(r.Remaining) == 0 {
		return r.outcome(in, "reapshim is uninstalled.\n")
	}
	return r.outcome(in, "New pods get the stock shim.\n") +
		"\nStill needed, and so kept:\n  " + strings.Join(r.Remaining, "\n  ") +
		"\nRecreate those pods, without runtimeClassName: reap, and run `reapctl uninstall` again.\n"
}

func (r *result) afterInstall(in *installer) string {
	var out strings.Builder
	reach := "Pods with runtimeClassName: reap get it; --default would add those with no RuntimeClass."
	if r.goal.UsesLink() {
		reach = "Pods with no RuntimeClass keep their own PID 1, and have their zombies collected. Those with runtimeClassName: reap get the init too."
	} else if in.makeDefault {
		reach = "Pods with no RuntimeClass get it with its init, as do those with runtimeClassName: reap."
	}
	out.WriteString(r.outcome(in, "reapshim is installed. "+reach+"\n"))
	if !in.dryRun {
		if note := settingsNote(r.strays); note != "" {
			out.WriteString(note + "\n")
		}
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&out, "\nWarning: %s\n", warning)
	}
	if len(r.Uncovered) > 0 {
		fmt.Fprintf(&out, "\nPods of these handlers are not covered: %s\n", strings.Join(r.Uncovered, ", "))
	}
	if len(r.StockPods) == 0 {
		return out.String()
	}

	fmt.Fprintf(&out, "\nThe stock shim runs %s, and will until each is recreated:\n", count(len(r.StockPods), "pod"))
	for _, p := range r.StockPods {
		fmt.Fprintf(&out, "  %s", podName(p.Namespace, p.Name))
		if p.Static {
			fmt.Fprintf(&out, " (static, sandbox %.13s)", p.Sandbox)
		}
		out.WriteString("\n")
	}
	if in.makeDefault {
		out.WriteString("To recreate them: kubectl rollout restart, or kubectl delete pod.\n")
	} else {
		out.WriteString("To move one: set runtimeClassName: reap in its pod template.\n")
	}
	if slices.ContainsFunc(r.StockPods, func(p stockPod) bool { return p.Static }) {
		if !in.makeDefault {
			out.WriteString("Only --default reaches static pods whose manifest is not yours to edit.\n")
		}
		fmt.Fprintf(&out, "kubectl does not recreate a static pod. Stop its sandbox, and the kubelet starts a new one:\n"+
			"  crictl --runtime-endpoint unix://%s stopp SANDBOX\n"+
			"etcd and the API server need not move: reapshim leaves them alone by default.\n", in.record.Address)
	}
	return out.String()
}
