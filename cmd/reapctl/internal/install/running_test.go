package install

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/shimname"
)

func TestPodsThatKillallMissesAreNamed(t *testing.T) {
	found := host.RunningShim{Pod: "a/found", Binary: "/r/data/reapshim/bin/" + shimname.Binary}
	missed := host.RunningShim{Pod: "a/missed", Binary: defaultShim}
	if got := judgeShims("/r", []host.RunningShim{found}); got.Status != statusOK {
		t.Errorf("with the shim in the data directory: %+v", got)
	}
	got := judgeShims("/r", []host.RunningShim{found, missed})
	if got.Status != statusWarning || !strings.HasSuffix(got.Detail, "running: a/missed") {
		t.Errorf("with one shim outside it: %+v", got)
	}
}
