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

// benchmarks builds a package's benchmarks. The function that it returns runs one, and
// gives its figures by their units.
func benchmarks(t *testing.T, pkg string) func(pattern, iterations string) map[string]float64 {
	binary := filepath.Join(t.TempDir(), "benchmarks")
	goTest := exec.Command("go", "test", "-c", "-o", binary, pkg)
	goTest.Dir = node.Root()
	goTest.Env = append(goTest.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	output(t, goTest)
	return func(pattern, iterations string) map[string]float64 {
		run := exec.Command(binary, "-test.run=^$", "-test.bench="+pattern, "-test.benchtime="+iterations)
		run.Dir = filepath.Join(node.Root(), pkg)
		out := output(t, run)
		figures := map[string]float64{}
		for _, match := range metric.FindAllStringSubmatch(out, -1) {
			figures[match[2]], _ = strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
		}
		if len(figures) == 0 {
			t.Fatalf("%s has no benchmark %s:\n%s", pkg, pattern, out)
		}
		return figures
	}
}

var metric = regexp.MustCompile(`([0-9]+(?:\.[0-9]+)?) ([nµ]s/\S+)`)

// measureStop times each stop of a parent's thread while 1,000 zombies are collected.
func measureStop(t *testing.T) {
	run := benchmarks(t, "./runtime/collect")
	for _, parent := range []string{"epoll", "spin", "epoll_threads=1000"} {
		var median, p99 series
		for range scaled(5) {
			figures := run("^BenchmarkStop$/^"+parent+"$", "5x")
			median = append(median, figures["µs/median-stop"])
			p99 = append(p99, figures["µs/p99-stop"])
		}
		comparison{what: "one stop of a parent's thread: " + parent, unit: "µs", ours: p99, name: "99th percentile", peer: median, peerName: "median"}.print()
	}
}

// measureScale runs the packages' own benchmarks, each size in turn.
func measureScale(t *testing.T) {
	sizes := []int{1000, 10000}
	for _, b := range []struct{ what, pkg, name, iterations string }{
		{"census", "./runtime/census", "Take", "5x"},
		{"collection", "./runtime/collect", "Collect", "1x"},
	} {
		run := benchmarks(t, b.pkg)
		costs := interleave(scaled(5), len(sizes), func(i int) float64 {
			only := fmt.Sprintf("^Benchmark%s$/^zombies=%d$", b.name, sizes[i])
			return run(only, b.iterations)["ns/op"] / 1000 / float64(sizes[i])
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
