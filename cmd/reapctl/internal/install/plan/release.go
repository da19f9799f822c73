package plan

import (
	"fmt"
	"slices"
	"strings"
)

// Release is containerd's major, minor and patch number.
type Release [3]int

// ParseRelease reads a version such as "v2.1.5-k3s1" or "1.6.20~ds1".
func ParseRelease(version string) (Release, error) {
	var r Release
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &r[0], &r[1], &r[2]); err != nil {
		return r, fmt.Errorf("cannot read containerd's version %q", version)
	}
	if r.before(1, 6, 0) {
		return r, fmt.Errorf("containerd %s has no runtime_path: reapshim needs 1.6 or later", version)
	}
	return r, nil
}

func (r Release) String() string { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }

func (r Release) before(major, minor, patch int) bool {
	return slices.Compare(r[:], []int{major, minor, patch}) < 0
}

func (r Release) v1() bool { return r.before(2, 0, 0) }

// mergesImports is false where an imported file that has any CRI setting
// replaces all the CRI settings before it.
func (r Release) mergesImports() bool { return !r.before(2, 0, 3) }
