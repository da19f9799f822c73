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
	return r, nil
}

// CheckRuntimePath returns an error for a release that lists a handler's
// runtime_path in its status, and starts the stock shim all the same.
func (r Release) CheckRuntimePath() error {
	if r.before(1, 6, 21) || r == (Release{1, 7, 0}) {
		return fmt.Errorf("containerd %s ignores a handler's runtime_path, so pods would get the stock shim: upgrade to 1.6.21, 1.7.1 or later", r)
	}
	return nil
}

func (r Release) String() string { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }

func (r Release) before(major, minor, patch int) bool {
	return slices.Compare(r[:], []int{major, minor, patch}) < 0
}

// v1 is true for containerd 1.x, which does not merge the CRI settings of
// imported files.
func (r Release) v1() bool { return r.before(2, 0, 0) }

// migratesEachFile is false where containerd first merges its files, and then
// moves the result to the newest config version.
func (r Release) migratesEachFile() bool { return !r.before(2, 3, 0) }
