package node

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	prebuiltEnv = "REAPSHIM_TEST_PREBUILT"
	shimName    = "containerd-shim-reap-v2"
)

// Root returns the top of the checkout, or the working directory outside one.
var Root = sync.OnceValue(func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return start
})

// Tools returns the folder that hack/tools.sh fills.
func Tools() string {
	return cmp.Or(os.Getenv("REAPSHIM_TEST_TOOLS"), filepath.Join(Root(), ".tools"))
}

// Program finds one of the machine's programs, or a supervisor that
// hack/tools.sh has unpacked.
func Program(t T, name string) string {
	t.Helper()
	if found, err := exec.LookPath(name); err == nil {
		return found
	}
	for _, dir := range []string{"usr/bin", "usr/sbin", "bin", "sbin", "lib/runit", "usr/lib/runit"} {
		if found, err := exec.LookPath(filepath.Join(Tools(), "supervisors", dir, name)); err == nil {
			return found
		}
	}
	t.Fatalf("%s is missing: run hack/tools.sh", name)
	return ""
}

// Build compiles a main package of this module, such as "./cmd/reapctl", once
// for the node, and returns the program. Under REAPSHIM_TEST_PREBUILT it takes
// the file named like the package, followed by "-TAG" for each tag.
func Build(t T, pkg string, tags ...string) string {
	t.Helper()
	mustBeInside(t)
	if program := os.Getenv("REAPSHIM_TEST_REAPCTL"); program != "" && pkg == "./cmd/reapctl" && len(tags) == 0 {
		return program
	}
	program, err := build(pkg, tags)
	Must(t, err)
	return program
}

// ShimPath returns the shim under test. Extra build tags, such as "faults",
// give another build of it.
func ShimPath(t T, tags ...string) string {
	t.Helper()
	mustBeInside(t)
	program, err := buildShim(tags)
	Must(t, err)
	return program
}

func buildShim(tags []string) (string, error) {
	if program := os.Getenv("REAPSHIM_TEST_SHIM"); program != "" && len(tags) == 0 {
		return exec.LookPath(program)
	}
	return build("./cmd/"+shimName, tags, "no_grpc")
}

var builds sync.Map // of func() (string, error), by variant

// build leaves the tags in always out of the variant's name.
func build(pkg string, tags []string, always ...string) (string, error) {
	variant := strings.Join(append([]string{path.Base(pkg)}, tags...), "-")
	once, _ := builds.LoadOrStore(variant, sync.OnceValues(func() (string, error) {
		if dir := os.Getenv(prebuiltEnv); dir != "" {
			return exec.LookPath(filepath.Join(dir, variant))
		}
		program := filepath.Join(scratch, "build", variant, path.Base(pkg))
		return program, compile(pkg, append(always, tags...), filepath.Join(Tools(), "build", variant), program)
	}))
	return once.(func() (string, error))()
}

// compile builds into cached, which spares the linker when nothing has changed.
// Other nodes may rebuild that file at any time, so this one runs a copy.
func compile(pkg string, tags []string, cached, program string) error {
	for _, file := range []string{cached, program} {
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
	}
	lock, err := os.Create(cached + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"go", "build", "-buildvcs=false", "-ldflags=-s -w", "-tags=" + strings.Join(tags, ","), "-o", cached, pkg},
		// Not in this process: a descriptor caught by a fork gives ETXTBSY.
		{"cp", cached, program},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = Root()
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s (the node has no network; `go mod download` fetches modules): %w\n%s", pkg, err, out)
		}
	}
	return nil
}
