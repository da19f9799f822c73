package inject

import (
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/runtime/pid1"
)

// surelyAllows reports whether filter lets call through, whatever the arguments
// that we do not know and whichever of two matching rules wins.
func surelyAllows(filter *specs.LinuxSeccomp, call pid1.Syscall) bool {
	// runc takes an empty section for none.
	if filter == nil || filter.DefaultAction == "" && len(filter.Syscalls) == 0 {
		return true
	}
	allowed := permits(filter.DefaultAction)
	for _, rule := range filter.Syscalls {
		if !slices.Contains(rule.Names, call.Name) {
			continue
		}
		holds := 0
		fails := 0
		for _, condition := range rule.Args {
			switch result, known := evaluate(condition, call.Args); {
			case known && result:
				holds++
			case known:
				fails++
			}
		}
		switch {
		case permits(rule.Action):
			allowed = allowed || holds == len(rule.Args)
		case fails == 0, fails < len(rule.Args) && repeatsAnArgument(rule.Args):
			return false
		}
	}
	return allowed
}

func permits(action specs.LinuxSeccompAction) bool {
	return action == specs.ActAllow || action == specs.ActLog
}

// repeatsAnArgument spots the rules whose conditions runc joins with "or".
func repeatsAnArgument(conditions []specs.LinuxSeccompArg) bool {
	seen := map[uint]bool{}
	for _, condition := range conditions {
		seen[condition.Index] = true
	}
	return len(seen) < len(conditions)
}

func evaluate(condition specs.LinuxSeccompArg, args []uint64) (result, known bool) {
	if condition.Index >= uint(len(args)) {
		return false, false
	}
	arg := args[condition.Index]
	switch condition.Op {
	case specs.OpEqualTo:
		return arg == condition.Value, true
	case specs.OpNotEqual:
		return arg != condition.Value, true
	case specs.OpLessThan:
		return arg < condition.Value, true
	case specs.OpLessEqual:
		return arg <= condition.Value, true
	case specs.OpGreaterThan:
		return arg > condition.Value, true
	case specs.OpGreaterEqual:
		return arg >= condition.Value, true
	case specs.OpMaskedEqual:
		return arg&condition.Value == condition.ValueTwo&condition.Value, true
	}
	return false, false
}
