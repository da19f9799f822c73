package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// A file that is being saved is missing, empty or cut short for a moment, and
	// may then lack a rule that protects a container. So a change counts only once
	// it has stood for settleTime.
	settleTime = 250 * time.Millisecond
	// maxRereads bounds the wait for a file that keeps changing.
	maxRereads = 4
)

// Follower reads the node config again and again. It is safe for concurrent use.
type Follower struct {
	path string

	mu     sync.Mutex
	read   bool
	last   content
	config *Config
	err    error
}

// Follow returns a Follower of the file at path.
func Follow(path string) *Follower { return &Follower{path: path} }

// Load is like the function of that name. For as long as the file stays the same,
// so does the pointer that it returns.
func (f *Follower) Load() (*Config, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := readContent(f.path)
	if !f.read && !justChanged(f.path) {
		f.take(now)
	}
	for rereads := 0; (!f.read || now != f.last) && rereads < maxRereads; rereads++ {
		time.Sleep(settleTime)
		before := now
		now = readContent(f.path)
		if now == before {
			f.take(now)
		}
	}
	if !f.read {
		f.take(now)
	}
	return f.config, f.err
}

// justChanged reports whether the file was written, or removed, within settleTime.
func justChanged(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		info, err = os.Stat(filepath.Dir(path))
	}
	return err == nil && time.Since(info.ModTime()).Abs() < settleTime
}

func (f *Follower) take(c content) {
	f.read = true
	f.last = c
	f.config, f.err = parseContent(f.path, c, Parse)
}

// Stamp returns a value that changes whenever the node config or the file of units does.
func Stamp() string { return fmt.Sprint(readContent(DefaultPath), readContent(UnitsPath)) }
