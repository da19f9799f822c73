package procfs

import (
	"os"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/internal/model"
)

// Signal 0 only asks whether a signal could be sent.
func TestASignalReachesOnlyTheOneProcess(t *testing.T) {
	self, err := Identify(os.Getpid())
	if err != nil || !Alive(self) || Signal(self, 0, nil) != nil || signalByPID(self.PID, 0, nil) != nil {
		t.Fatalf("cannot signal %+v: %v", self, err)
	}
	for _, pid := range []int{0, -1, -self.PID} {
		if err := Signal(model.Process{PID: pid, StartTime: self.StartTime}, 0, nil); err == nil || !strings.Contains(err.Error(), "refusing") {
			t.Errorf("pid %d: %v", pid, err)
		}
	}
	earlier := model.Process{PID: self.PID, StartTime: self.StartTime - 1}
	if err := Signal(earlier, 0, nil); !Gone(err) || Alive(earlier) {
		t.Errorf("an earlier process with our pid: %v, alive %v", err, Alive(earlier))
	}
}
