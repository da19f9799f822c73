package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/shimname"
)

func TestRunningShimsAreJudged(t *testing.T) {
	const inside = "/r/data/reapshim/bin/" + shimname.Binary
	files := []string{"/r/bin", "/r/bin/runc", "/r/data/v2/bin/runc", "/usr/sbin/runc"}
	exists := func(path string) bool { return slices.Contains(files, path) }
	for _, c := range []struct {
		binary, path string
		status       status
		want         string
	}{
		{inside, "/r/data/v1/bin:/r/bin:/usr/bin", statusOK, "outlive"},
		{inside, "/r/data/v1/bin:/usr/sbin", statusOK, "outlive"},
		{inside, "/usr/bin", statusOK, "outlive"},
		{inside, "/r/data/v2/bin:/usr/bin", statusWarning, "ln -s /r/bin/runc"},
		{inside, "/r/data/v1/bin:/usr/bin", statusFailed, "ln -s /r/bin/runc"},
		{defaultShim, "/r/data/v2/bin:/r/bin", statusWarning, "killall"},
	} {
		got := judgeShims("/r", []host.RunningShim{{Pod: "a/b", Binary: c.binary, Path: strings.Split(c.path, ":")}}, exists)
		if len(got) != 1 || got[0].Status != c.status || !strings.Contains(got[0].Detail+got[0].Advice, c.want) ||
			strings.Contains(got[0].Detail, "a/b") == (c.status == statusOK) {
			t.Errorf("%s with PATH=%s: got %+v, want %s with %q", c.binary, c.path, got, c.status, c.want)
		}
	}
}
