package install

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/internal/shimname"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	recordPath = host.RecordPath
	maxRecord  = 64 << 20

	// recordFormat is the format that save writes. parseRecord reads every format
	// up to it.
	recordFormat = 2
)

// A record is what one run leaves for the next. The installer recognises its
// settings in a config file without the record, so it can still upgrade or
// uninstall a node that has lost the record.
type record struct {
	// Version is 0 until the node has a record, and then recordFormat.
	Version int `json:"version"`
	// Goal is the last one that containerd was seen to have reached.
	Goal plan.Goal `json:"goal"`

	// How to reach and restart containerd, for when it is down and cannot say.
	Address string    `json:"address"`
	Config  string    `json:"config"`
	Unit    host.Unit `json:"unit,omitempty"`

	// BinDirGiven says that the user chose the shim's place, so it never moves.
	BinDirGiven bool `json:"binDirGiven,omitempty"`

	// Dirs are the directories that we created.
	Dirs    []string       `json:"dirs,omitempty"`
	Pending *unfinishedRun `json:"pending,omitempty"`
}

// An unfinishedRun is recorded before the first change, and dropped once containerd
// has proved that it runs with the last.
type unfinishedRun struct {
	Changes []plan.Change `json:"changes"`
	// Mixed says that the user edited a file between two unfinished runs. Its Before
	// then holds the first run's settings, so a rollback must also take those out.
	Mixed bool `json:"mixed,omitempty"`
	// InitChosen says that the run knew of --init and chose for or against it. If
	// it is false, a default handler in these changes gives every pod the init.
	InitChosen bool `json:"initChosen,omitempty"`
	// Naming lists the files that named our shim before the first change.
	Naming  []string     `json:"naming,omitempty"`
	Release plan.Release `json:"release"`
	// What containerd had before, and must still have afterwards.
	Handlers []string `json:"handlers"`
	CNI      string   `json:"cni"`
}

func loadRecord() (*record, error) {
	text, err := host.Read(recordPath, maxRecord)
	if err != nil {
		return nil, fmt.Errorf("reading the install record: %w", err)
	}
	return parseRecord(text)
}

// parseRecord returns a record with Version 0 if there is no file.
func parseRecord(text *string) (*record, error) {
	r := &record{Goal: plan.Goal{Handler: plan.Absent}}
	if text == nil {
		return r, nil
	}
	// The version alone, as other fields may have other types in a later one.
	var head struct{ Version int }
	if err := json.Unmarshal([]byte(*text), &head); err == nil && head.Version > recordFormat {
		return nil, fmt.Errorf("%s has format %d, and this reapctl reads %d: use the newer reapctl that wrote it", recordPath, head.Version, recordFormat)
	}
	if err := json.Unmarshal([]byte(*text), r); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): remove it and run this again", recordPath, err)
	}
	if r.Version < 1 || filepath.Base(r.Goal.Shim) != shimname.Binary {
		return nil, fmt.Errorf("%s is not an install record: remove it and run this again", recordPath)
	}
	r.migrate()
	return r, nil
}

// migrate brings the record of an earlier release up to date, so that no other
// code has to know which release wrote it. The next save stores the result.
func (r *record) migrate() {
	// Format 2 only added fields, and a missing field means what format 1 meant.
	r.Version = recordFormat

	// Records of both formats may lack binDirGiven although --bin-dir was given.
	// Only that flag can have put the shim outside the usual directories.
	if !isUsualBinDir(filepath.Dir(r.Goal.Shim)) {
		r.BinDirGiven = true
	}
}

// save writes nothing if nothing has changed.
func (r *record) save() error {
	r.Version = recordFormat
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	text := string(data) + "\n"
	if old, _ := host.Read(recordPath, maxRecord); plan.Same(old, &text) {
		return nil
	}
	// Private, because an unfinished run quotes containerd's config.
	if err := host.Write(recordPath, text, 0o600, nil); err != nil {
		return fmt.Errorf("saving the install record: %w", err)
	}
	return nil
}

// willWrite notes the directories that writing path will create.
func (r *record) willWrite(path string) {
	r.Dirs = append(r.Dirs, host.MissingDirs(path)...)
	slices.Sort(r.Dirs)
	r.Dirs = slices.Compact(r.Dirs)
}

// remove removes the record last, and before it those of our directories that
// nobody has put anything into.
func (r *record) remove() error {
	for _, dir := range slices.Backward(r.Dirs) {
		_ = os.Remove(dir)
	}
	err := host.Remove(recordPath)
	_ = os.Remove(filepath.Dir(recordPath))
	return err
}

func (u *unfinishedRun) index(path string) int {
	return slices.IndexFunc(u.Changes, func(c plan.Change) bool { return c.Path == path })
}

// isCopy reports whether a file that names our shim after the restore did not
// before. Someone has then copied an unfinished run's handler there.
func (u *unfinishedRun) isCopy(path string) bool { return !slices.Contains(u.Naming, path) }

// add joins a run's changes to those of an unfinished one. For a file that both
// change it keeps the text from before the first: that is the last one that
// containerd is known to start with.
func (u *unfinishedRun) add(changes []plan.Change) {
	for _, c := range changes {
		switch i := u.index(c.Path); {
		case i < 0:
			u.Changes = append(u.Changes, c)
		case plan.Same(u.Changes[i].After, c.Before) || c.Path == settings.DefaultPath:
			u.Changes[i].After = c.After
		default:
			u.Mixed = u.Mixed || !plan.Same(u.Changes[i].Before, c.Before)
			u.Changes[i] = c
		}
	}
}

// close removes what a killed run may have left beside the files that it changed.
func (u *unfinishedRun) close() {
	if u == nil {
		return
	}
	for _, c := range u.Changes {
		host.Discard(c.Path)
	}
}
