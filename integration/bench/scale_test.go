//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

var nanosecondsPerOp = regexp.MustCompile(`([0-9.]+) ns/op`)

// measureScale runs the packages' own benchmarks, each size in turn.
func measureScale(t *testing.T) {
	sizes := []int{1000, 10000}
	for _, b := range []struct{ what, pkg, name, iterations string }{
		{"census", "./runtime/census", "Take", "5x"},
		{"collection", "./runtime/collect", "Collect", "1x"},
	} {
		binary := filepath.Join(t.TempDir(), "benchmarks")
		goTest := exec.Command("go", "test", "-c", "-o", binary, b.pkg)
		goTest.Dir, goTest.Env = node.Root(), append(goTest.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
		output(t, goTest)

		costs := interleave(scaled(5), len(sizes), func(i int) float64 {
			only := fmt.Sprintf("^Benchmark%s$/^zombies=%d$", b.name, sizes[i])
			run := exec.Command(binary, "-test.run=^$", "-test.bench="+only, "-test.benchtime="+b.iterations)
			run.Dir = filepath.Join(node.Root(), b.pkg)
			out := output(t, run)
			match := nanosecondsPerOp.FindStringSubmatch(out)
			if match == nil {
				t.Fatalf("%s has no benchmark %s:\n%s", b.pkg, only, out)
			}
			nanoseconds, err := strconv.ParseFloat(match[1], 64)
			node.Must(t, err)
			return nanoseconds / 1000 / float64(sizes[i])
		})
		// Linear is 1 and quadratic is 10. Caches account for a little.
		comparison{
			what: b.what + ", time per zombie", unit: "µs",
			ours: costs[1], name: "among 10,000", peer: costs[0], peerName: "among 1,000",
		}.print()
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}
