package nodeconfig

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/reapshim/reapshim/runtime/settings"
)

// A file of ours begins with this and a checksum of the rest, which shows whether
// someone has edited it since.
const header = "# Written by the reapshim chart from its values. Checksum: "

func checksum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:16] }

func stamp(text string) string { return header + checksum(text) + "\n" + text }

// action is what becomes of a file on the node.
type action int

const (
	keep      action = iota // the node's file holds, if it has one
	keepEdits               // the same, although the values have a text for it
	write
	replace // write, after saving what an operator wrote
	remove
)

var errByHand = errors.New("was written or edited by hand, and the chart's values would take its place: " +
	"move its settings into the values and delete it, or set replaceNodeFiles=true")

// decide compares a file on the node, or nil, with the text that the values ask
// for, which is empty if they ask for none.
func decide(file *string, wanted string, mayReplace bool) (action, error) {
	ours := false
	if file != nil {
		_, rest, _ := strings.Cut(*file, "\n")
		ours = *file == stamp(rest)
	}
	switch {
	case wanted == "" && ours:
		return remove, nil
	case wanted == "":
		return keep, nil
	case file == nil || ours || strings.TrimSpace(*file) == "":
		return write, nil
	case saysDisabled(*file):
		// That is for emergencies, so only a person takes it out.
		return keepEdits, nil
	case strings.Contains(*file, header+checksum(wanted)):
		// A pod that only restarts must not undo an edit.
		return keepEdits, nil
	case mayReplace:
		return replace, nil
	}
	return keep, errByHand
}

func saysDisabled(text string) bool {
	config, err := settings.Parse([]byte(text))
	return err == nil && config.Disabled()
}
