package inject

import (
	"slices"
	"strings"

	"github.com/moby/sys/capability"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// lend returns the capabilities that the init must be started with, or nil if
// the spec's own will do, and notes in plan what the init must go back to.
//
// Under runc a non-root process holds its permitted set up to the one exec of
// the workload. That decides which files it may run, and which file
// capabilities survive no_new_privs. An exec of the init would clear the set,
// so we carry it across as ambient capabilities. Root regains its own at every
// exec.
func lend(process *specs.Process, plan *wire.Plan) *specs.LinuxCapabilities {
	own := process.Capabilities
	if own == nil || process.User.UID == 0 {
		return nil
	}
	plan.Effective = bits(own.Effective)
	plan.Permitted = bits(own.Permitted)
	plan.Inheritable = bits(own.Inheritable)
	plan.Ambient = bits(own.Ambient) & plan.Permitted & plan.Inheritable

	lent := *own
	lent.Inheritable = slices.Clone(own.Inheritable)
	lent.Ambient = slices.Clone(own.Ambient)
	for _, name := range own.Permitted {
		if slices.Contains(own.Bounding, name) && bits([]string{name})&^plan.Ambient != 0 {
			plan.Lent = true
			lent.Inheritable = appendNew(lent.Inheritable, name)
			lent.Ambient = appendNew(lent.Ambient, name)
		}
	}
	if !plan.Lent {
		return nil
	}
	return &lent
}

func appendNew(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// bits leaves out names that it does not know, as runc does.
func bits(names []string) (set uint64) {
	known := capability.ListKnown()
	for _, name := range names {
		short, ok := strings.CutPrefix(name, "CAP_")
		if i := slices.IndexFunc(known, func(c capability.Cap) bool { return strings.EqualFold(c.String(), short) }); ok && i >= 0 {
			set |= 1 << uint(known[i])
		}
	}
	return set
}
