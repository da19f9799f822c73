//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// comparison is one line of the results.
type comparison struct {
	what, unit string
	ours, peer series
	name       string // of ours, if not "reapshim"
	peerName   string
	// summary makes one figure of a series. It is the median if nil.
	summary func(series) float64
}

func (c comparison) print() {
	if c.summary == nil {
		c.summary = series.median
	}
	ratio := bootstrap(c.ours, c.peer, func(a, b series) float64 { return c.summary(a) / c.summary(b) })
	fmt.Printf("\n%s (n=%d)\n", c.what, len(c.ours))
	c.printSide(cmp.Or(c.name, "reapshim"), c.ours)
	c.printSide(c.peerName, c.peer)
	fmt.Printf("  %-14s %9s %-9s 95%% within %s to %s\n", "ratio", figure(ratio.value), "×", figure(ratio.low), figure(ratio.high))
}

func (c comparison) printSide(name string, s series) {
	fmt.Printf("  %-14s %9s %-9s quartiles %s to %s\n", name, figure(c.summary(s)), c.unit, figure(s.quantile(0.25)), figure(s.quantile(0.75)))
}

// figure shows four significant digits, and never an exponent.
func figure(v float64) string {
	if v == 0 {
		return "0"
	}
	return fmt.Sprintf("%.*f", min(5, max(0, 3-int(math.Floor(math.Log10(math.Abs(v)))))), v)
}

func describeMachine(t *testing.T) {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(cpuinfo), "model name\t: ")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	runc, err := exec.Command(node.Program(t, "runc"), "--version").Output()
	node.Must(t, err)
	cgroups := map[bool]string{false: "v1", true: "v2"}[node.CgroupV2()]
	fmt.Printf("%d cores, %s %s\n", runtime.NumCPU(), runtime.GOARCH, firstLine(model))
	fmt.Printf("Linux %s, cgroup %s, containerd %s, %s, %s\n",
		firstLine(string(kernel)), cgroups, node.Versions[0], firstLine(string(runc)), runtime.Version())
	fmt.Println("load average at the start:", loadAverage(t))
	fmt.Printf("shim binary: reapshim %d kB, stock %d kB\n", sizeOf(t, node.ShimPath(t)), sizeOf(t, stockShim(t)))
}

func sizeOf(t *testing.T, file string) (kB int64) {
	info, err := os.Stat(file)
	node.Must(t, err)
	return info.Size() >> 10
}

func loadAverage(t *testing.T) string {
	return strings.Fields(node.ReadFile(t, "/proc/loadavg"))[0]
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
