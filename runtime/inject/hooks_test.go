package inject

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestHasHooks(t *testing.T) {
	for spec, want := range map[string]bool{
		`{}`: false, `{"hooks":null}`: false, `{"hooks":{"prestart":[]}}`: false,
		`{"hooks":{"poststop":[{"path":"/x"}]}}`: true, `{"hooks":{"future":[{}]}}`: true,
	} {
		dir := t.TempDir()
		must(0, os.WriteFile(filepath.Join(dir, configName), []byte(spec), 0o600))
		if got := must(ReadBundle(dir)).HasHooks(); got != want {
			t.Errorf("%s: got %v", spec, got)
		}
	}
}

func TestVerdictIsConfirmedOnlyByItsOwnCause(t *testing.T) {
	for _, c := range []struct {
		denied  bool
		refusal string
		want    bool
	}{
		{false, `exec: "app": executable file not found in $PATH`, true},
		{false, "executable file `app` not found in $PATH", true},
		{false, `chdir to cwd ("/app") set in config.json failed: no such file or directory`, false},
		{true, `exec: "app": permission denied`, true},
		{true, `exec: "app": is a directory`, true},
		// A hook supplies the command, and an ACL may allow it.
		{true, `exec: "app": executable file not found in $PATH`, false},
	} {
		if got := (Verdict{command: "app", denied: c.denied}).ConfirmedBy(errors.New(c.refusal)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
