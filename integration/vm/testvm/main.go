// Command testvm runs the suites of `make test-vm`, one guest at a time, and
// ends with a table of what ran and what was left out.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/reapshim/reapshim/integration/vm/qemu"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "testvm:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var r runner
	arches := flag.String("arch", "amd64 arm64", "the architectures")
	names := flag.String("suite", "", "the suites; all if empty")
	flag.StringVar(&r.pattern, "run", "", "run only the tests that match this `pattern`")
	flag.StringVar(&r.tools, "tools", "", "the absolute path of the fetched programs")
	flag.Parse()
	chosen, err := choose(strings.Fields(*names))
	if err != nil {
		return err
	}
	if r.root, err = qemu.ModuleRoot(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// The table is held back until it is flushed, after all other output.
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	var omitted []string
	var passed, failures int
	for _, arch := range strings.Fields(*arches) {
		for _, s := range chosen {
			var skip []string
			for _, o := range s.leftOut {
				if o.arch == "" || o.arch == arch {
					skip = append(skip, o.pattern)
					omitted = append(omitted, fmt.Sprintf("left out on %s: %s: %s", arch, strings.TrimSpace(s.name+" "+o.pattern), o.reason))
				}
			}
			if slices.Contains(skip, "") || ctx.Err() != nil {
				continue
			}
			if s.sampled != "" {
				omitted = append(omitted, fmt.Sprintf("left out on %s: %s: %s", arch, s.name, s.sampled))
			}
			fmt.Printf("=== %s on %s\n", s.name, arch)
			start := time.Now()
			count, err := r.run(ctx, arch, s, skip)
			verdict := "ok"
			if err != nil {
				fmt.Println(err)
				verdict = "FAIL"
				failures++
			}
			passed += count.passed
			fmt.Fprintf(table, "%s\t%s\t%s\t%d passed, %d failed\t%v\n", verdict, arch, s.name, count.passed, count.failed, time.Since(start).Round(time.Second))
		}
	}
	fmt.Println()
	if err := table.Flush(); err != nil {
		return err
	}
	for _, line := range omitted {
		fmt.Println(line)
	}
	switch {
	case failures > 0:
		return fmt.Errorf("%d of the runs failed", failures)
	case passed == 0:
		return errors.New("no test ran")
	}
	return ctx.Err()
}

func choose(names []string) ([]suite, error) {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return s.tools != nil || s.selinux }), nil
	}
	var known []string
	for _, s := range suites {
		known = append(known, s.name)
	}
	var chosen []suite
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("no suite %q: choose among %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, suites[i])
	}
	return chosen, nil
}
