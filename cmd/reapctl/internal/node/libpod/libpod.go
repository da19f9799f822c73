// Package libpod reads a container's labels and health check from Podman's database.
// They are nowhere else, and Podman has no daemon to ask.
//
// A database library would take Podman's locks, and would trust a file that any user
// may have written. So this package only looks through the pages of the file for one
// record, within a budget. A record that was freed may be found too, which is
// harmless: a container's labels never change.
package libpod

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

const (
	maxRecord = 2 << 20
	maxRead   = 256 << 20

	minPageSize = 512
	maxPageSize = 64 << 10
)

// ErrNotFound means that the database has no such container.
var ErrNotFound = errors.New("the container is not in Podman's database")

// Config is the part of a container's record that we use. Its text is raw.
type Config struct {
	ID          string
	Labels      map[string]string
	Healthcheck struct{ Test []string }
}

// Find reads a BoltDB file, which Podman used up to 4.7, or an SQLite file.
func Find(database io.ReaderAt, id string) (Config, error) {
	f := &file{source: database, budget: maxRead}
	records := f.boltRecords
	if bytes.Equal(f.read(0, len(sqliteMagic)), []byte(sqliteMagic)) {
		records = func(yield func([]byte) bool) { f.sqliteRecords(id, yield) }
	}
	for record := range records {
		var c Config
		if bytes.Contains(record, []byte(`"id":"`+id+`"`)) && json.Unmarshal(record, &c) == nil && c.ID == id {
			return c, nil
		}
	}
	return Config{}, ErrNotFound
}

type file struct {
	source io.ReaderAt
	budget int
}

// read returns nil past the end of the file or of the budget.
func (f *file) read(offset int64, size int) []byte {
	f.budget -= max(size, minPageSize)
	if f.budget < 0 {
		return nil
	}
	data := make([]byte, size)
	if n, _ := f.source.ReadAt(data, offset); n < size {
		return nil
	}
	return data
}
