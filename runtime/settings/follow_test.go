package settings

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFollowerTakesAChangeButNotAFileThatIsBeingSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "config.toml")
		save := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Error(err)
			}
		}
		f := Follow(path)
		save("")
		_ = os.Chtimes(path, time.Now(), time.Now()) // by the test's own clock
		time.AfterFunc(settleTime/2, func() { save("report-only = true") })
		first, _ := f.Load()
		if again, err := f.Load(); again != first || err != nil || !first.ReportOnly() {
			t.Fatalf("an unchanged file gave %p and then %p, %v", first, again, err)
		}

		save("")
		time.AfterFunc(settleTime/2, func() { save("report-only = true\ngrace = '1m'") })
		if c, err := f.Load(); err != nil || !c.ReportOnly() || c.Resolve(nil).Grace != time.Minute {
			t.Errorf("while it was saved: %+v, %v", c, err)
		}
		save("collect = 'sometimes'")
		if _, err := f.Load(); err == nil {
			t.Error("a broken file gave no error")
		}
		_ = os.Remove(path)
		if c, err := f.Load(); err != nil || c.Resolve(nil) != Default() {
			t.Errorf("without a file: %+v, %v", c, err)
		}
	})
}

func TestARehearsalGoesByWhatWouldHoldWithoutReportOnly(t *testing.T) {
	const rules = "grace = '1m'\npod-overrides = ['collect', 'max-zombies']\n[[rule]]\nnamespace = 'ci'\ncollect = 'eager'\n"
	plain, _ := Parse([]byte(rules))
	rehearsing, _ := Parse([]byte("report-only = true\n" + rules))
	for _, annotations := range []map[string]string{
		nil,
		{NamespaceAnnotation: "ci"},
		{NamespaceAnnotation: "ci", "reapshim/collect": "off"},
		{"reapshim/collect": "bounded", "reapshim/max-zombies": "7"},
		{"reapshim/collect": "sometimes"},
		{"reapshim/grace": "1s"},
		{NamespaceAnnotation: "kube-system", ContainerAnnotation: "etcd", "reapshim/collect": "eager"},
	} {
		inForce := rehearsing.Resolve(annotations)
		if inForce.LeftAlone == "" || inForce.Collect != CollectOff || inForce.Init != InitNever {
			t.Errorf("%v may change the container: %+v", annotations, inForce)
		}
		got, want := inForce.Rehearsed(), plain.Resolve(annotations)
		if got.Collect != want.Collect || got.Grace != want.Grace || got.MaxZombies != want.MaxZombies {
			t.Errorf("%v rehearses %+v, want %+v", annotations, got, want)
		}
	}
}
