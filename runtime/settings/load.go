package settings

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// DefaultPath is where the shim looks for the node's config.
const DefaultPath = "/etc/reapshim/config.toml"

// MaxSize bounds the config file, which is read at every container's creation, and
// every few seconds after that.
const MaxSize = 64 << 10

// Load reads the config file at path. A missing file is the default config; an
// error means that the node's config is bad.
func Load(path string) (*Config, error) { return load(path, Parse) }

func load[T any](path string, parse func([]byte) (T, error)) (T, error) {
	return parseContent(path, readContent(path), parse)
}

// content is what one reading of a file gave. A missing file is an empty one.
type content struct{ text, problem string }

func readContent(path string) content {
	// Lstat makes a dangling symlink an error. Its target may have said to leave
	// containers alone, so the defaults are not safe.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return content{}
	}
	data, err := readRegular(path)
	if err != nil {
		return content{problem: err.Error()}
	}
	return content{text: string(data)}
}

func parseContent[T any](path string, c content, parse func([]byte) (T, error)) (none T, _ error) {
	if c.problem != "" {
		return none, errors.New("node config: " + c.problem)
	}
	parsed, err := parse([]byte(c.text))
	if err != nil {
		return none, fmt.Errorf("node config %s: %w", path, err)
	}
	return parsed, nil
}

// readRegular reads at most one byte past MaxSize, and waits for no writer
// when path is a FIFO.
func readRegular(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}
