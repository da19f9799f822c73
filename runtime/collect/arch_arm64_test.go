package collect

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// Where the processor has no SVE, looking for it must not get in the way.
func TestLiveSVEStateIsLeftAlone(t *testing.T) {
	t.Parallel()
	p := start(t, 1, exec.Command(fixture(t, "sve", "gcc", "-O1", "testdata/sve.c")))
	if strings.Contains(string(must(os.ReadFile("/proc/cpuinfo"))), " sve") {
		p.checkSkippedOnceRunning(NoSafeMoment, "SVE")
	} else {
		p.collect(p.dead)
	}
	if p.settle(); must(procfs.ReadStat(p.pid)).State != 'R' {
		t.Error("the parent has ended")
	}
}
