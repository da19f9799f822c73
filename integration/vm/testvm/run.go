package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/integration/vm/qemu"
)

const (
	// slowdown stretches the suites' deadlines for an emulated machine.
	slowdown = "5"
	// suiteTimeout lets the test binary report a hang, with its stacks, before
	// the guest is ended from outside.
	suiteTimeout = 3 * time.Hour
)

type runner struct {
	root, tools string
	pattern     string
}

// tally counts tests and subtests.
type tally struct{ passed, failed, skipped int }

var verdictLine = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): `)

func count(output []byte) tally {
	seen := map[string]int{}
	for _, match := range verdictLine.FindAllSubmatch(output, -1) {
		seen[string(match[1])]++
	}
	return tally{seen["PASS"], seen["FAIL"], seen["SKIP"]}
}

func (r runner) run(ctx context.Context, arch string, s suite, skip []string) (tally, error) {
	built, err := os.MkdirTemp("", "reapshim-testvm-")
	if err != nil {
		return tally{}, err
	}
	defer os.RemoveAll(built)
	if err := r.build(ctx, arch, s, built); err != nil {
		return tally{}, err
	}

	var output bytes.Buffer
	job := qemu.Job{
		Arch: arch, Tools: r.tools, CPUs: 2, SVE: s.sve, Node: s.selinux, SELinux: s.selinux,
		Dir: filepath.Join(r.root, s.pkg),
		Env: []string{"REAPSHIM_TEST_TOOLS=/tools", "REAPSHIM_TEST_PREBUILT=/opt/built/bin", "REAPSHIM_TEST_SLOWDOWN=" + slowdown},
		Args: []string{"/opt/built/bin/suite.test", "-test.v", "-test.parallel=3", "-test.timeout=" + suiteTimeout.String(),
			"-test.run=" + r.pattern, "-test.skip=" + strings.Join(skip, "|")},
		Output: io.MultiWriter(os.Stdout, &output),
	}
	if job.Files, err = qemu.Checkout(r.root); err != nil {
		return tally{}, err
	}
	job.Files["/opt/built/bin"] = built
	for _, dir := range s.tools {
		job.Files["/tools/"+dir] = filepath.Join(r.tools, dir)
	}
	job.Args = append(job.Args, s.args...)
	if s.sampled != "" {
		job.Args = append(job.Args, "-test.short")
	}
	if s.selinux {
		// The private node's overlays would hide the labels that the suite is about.
		job.Env = append(job.Env, node.Disposable)
	} else if s.node {
		job.Files["/tools/containerd"] = filepath.Join(r.tools, "vm", arch, "containerd")
	}

	if s.prelude != "" {
		job.Args = append([]string{"sh", "-c", s.prelude + ` && exec "$@"`, "sh"}, job.Args...)
	}

	ctx, cancel := context.WithTimeout(ctx, suiteTimeout+2*time.Minute)
	defer cancel()
	status, err := qemu.Run(ctx, job)
	t := count(output.Bytes())
	switch {
	case err != nil:
		return t, err
	case status != 0:
		return t, fmt.Errorf("the suite exited with status %d", status)
	case t.skipped > 0:
		return t, fmt.Errorf("%d tests skipped themselves; what the guest cannot run belongs in the list of omissions", t.skipped)
	case t.passed == 0 && r.pattern == "":
		return t, fmt.Errorf("%s has no tests", s.pkg)
	}
	return t, nil
}

func (r runner) build(ctx context.Context, arch string, s suite, dir string) error {
	builds := [][]string{{"test", "-c", "-vet=off", "-tags", s.tags, "-o", dir + "/suite.test", s.pkg}}
	programs := s.programs
	if s.node {
		builds = append(builds, []string{"build", "-ldflags=-s -w", "-tags", "no_grpc", "-o", dir + "/", "./cmd/containerd-shim-reap-v2"})
		programs = append(programs, "./integration/fixture")
	}
	if len(programs) > 0 {
		builds = append(builds, append([]string{"build", "-ldflags=-s -w", "-o", dir + "/"}, programs...))
	}
	for _, args := range builds {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir = r.root
		cmd.Env = append(cmd.Environ(), "GOARCH="+arch, "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, out)
		}
	}
	// Containers that run as other users reach their programs through it.
	return os.Chmod(dir, 0o755)
}
