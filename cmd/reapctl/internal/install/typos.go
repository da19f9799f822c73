package install

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// checkRules warns of likely mistakes in a valid node config, such as a rule that
// can match nothing.
func checkRules() (findings []finding) {
	if _, err := settings.Load(settings.DefaultPath); err != nil {
		return nil // checkSettings reports it
	}
	data, _ := os.ReadFile(settings.DefaultPath) // it may be missing
	for _, detail := range settings.Warnings(data) {
		findings = append(findings, warning("rules", detail, "Edit "+settings.DefaultPath+"; `reapctl check-config` shows the result."))
	}
	return findings
}

// checkAnnotations warns of each pod with annotations that reapshim ignores.
func checkAnnotations(ctx context.Context, address string) (findings []finding) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	mistyped, _ := node.FindMistyped(ctx, address) // the other checks report a CRI that does not answer
	for pod, found := range mistyped {
		detail := text.Clean(pod.String()+": "+strings.Join(found, " "), model.MaxSentence)
		findings = append(findings, warning("annotations", detail, "Correct it in the pod's manifest, and recreate the pod."))
	}
	slices.SortFunc(findings, func(a, b finding) int { return strings.Compare(a.Detail, b.Detail) })
	return findings
}
