package inject

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/runtime/settings"
)

const specWithNews = `{"future":{"big":18446744073709551615},
	"process":{"args":["app","<a>"],"user":{"uid":7},"novel":1,"capabilities":{"bounding":["CAP_KILL"],"permitted":["CAP_KILL"]}},
	"mounts":[{"destination":"/dev","type":"tmpfs","unheard":true}]}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newBundle(t *testing.T) *Bundle {
	t.Helper()
	dir := t.TempDir()
	must(0, os.Mkdir(filepath.Join(dir, "work"), 0o711))
	must(0, os.WriteFile(filepath.Join(dir, configName), []byte(specWithNews), 0o644))
	return must(ReadBundle(dir))
}

func (b *Bundle) onDisk() string { return string(must(ReadBundle(b.Dir)).raw) }

func TestPutKeepsUnknownFieldsAndRevertTheBytes(t *testing.T) {
	b := newBundle(t)
	must(Put(b, settings.Default()))
	for _, want := range []string{`18446744073709551615`, `"novel":1`, `"unheard":true`, `["/dev/reapshim-init","app",`, `"ambient":["CAP_KILL"]`} {
		if !strings.Contains(b.onDisk(), want) {
			t.Errorf("the spec lacks %s: %s", want, b.onDisk())
		}
	}
	if err := Revert(b.Dir); err != nil || b.onDisk() != specWithNews {
		t.Errorf("after Revert (%v): %s", err, b.onDisk())
	}
}

func TestAFailedPutChangesNothing(t *testing.T) {
	b := newBundle(t)
	must(0, os.Symlink("/dev/full", filepath.Join(b.Dir, configName+".next")))
	if _, err := Put(b, settings.Default()); err == nil || b.onDisk() != specWithNews {
		t.Errorf("error %v, spec %s", err, b.onDisk())
	}
	if left := must(os.ReadDir(filepath.Join(b.Dir, "work"))); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestAnExecDoesNotInheritLentCapabilities(t *testing.T) {
	i := must(Put(newBundle(t), settings.Default()))
	for in, want := range map[string]string{
		`{"args":["sh"]}`:      `{"args":["sh"],"capabilities":{"bounding":["CAP_KILL"],"permitted":["CAP_KILL"]}}`,
		`{"capabilities": {}}`: `{"capabilities": {}}`,
	} {
		if got := string(must(i.ExecProcess([]byte(in)))); got != want {
			t.Errorf("%s became %s", in, got)
		}
	}
}

func TestRestore(t *testing.T) {
	image := t.TempDir()
	restore := func() (*Bundle, *Init, Decision, error) {
		b := newBundle(t)
		i, decision, err := Restore(b, image)
		return b, i, decision, err
	}
	if b, i, decision, err := restore(); i != nil || decision.Injected || err != nil || b.onDisk() != specWithNews {
		t.Errorf("a stock checkpoint: %v, %+v, %v", i, decision, err)
	}

	saved := must(Put(newBundle(t), settings.Default()))
	must(0, saved.Save(image, Decision{Injected: true}))
	b, i, decision, err := restore()
	if err != nil || !decision.Injected || !strings.Contains(b.onDisk(), i.source) || !bytes.Equal(must(os.ReadFile(i.source)), saved.executable()) {
		t.Errorf("our checkpoint: %+v, %v, %s", decision, err, b.onDisk())
	}

	for content, want := range map[string]string{
		`{"version":1,"path":"/.reapshim-init","executable":"f0VMRg==","init":{"injected":true}}`: "",
		`{"version":2}`: "newer reapshim",
		`{"version":1,"path":"/etc/passwd","executable":"AA=="}`: "does not describe",
		`{"version":`: checkpointName,
	} {
		must(0, os.WriteFile(filepath.Join(image, checkpointName), []byte(content), 0o600))
		if _, _, _, err := restore(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v, want %q", content, err, want)
		}
	}
}
