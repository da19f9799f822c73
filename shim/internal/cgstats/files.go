package cgstats

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxFile is below the longest line that upstream accepts.
const maxFile = 32 << 10

type file struct{ dir, name string }

// files keeps cgroup files open. The kernel writes such a file anew for each read
// from its start, and fails the read once the cgroup or its controller has gone.
//
// The methods accept only the plain form that the kernel writes. On anything else
// they set err, and the caller discards all that it has read.
type files struct {
	open map[file]int
	buf  []byte
	last file // for errors
	err  error
}

func (f *files) close() {
	for _, fd := range f.open {
		unix.Close(fd)
	}
	*f = files{}
}

func (f *files) fail(err error) {
	if f.err == nil {
		f.err = &fs.PathError{Op: "read", Path: f.last.dir + "/" + f.last.name, Err: err}
	}
}

func (f *files) unexpected(text []byte) { f.fail(fmt.Errorf("unexpected %.40q", string(text))) }

// read returns a file's content, which is good until the next read. A missing
// file is no error, and is looked for each time: a controller can be added.
func (f *files) read(dir, name string) (data []byte, found bool) {
	f.last = file{dir, name}
	fd, isOpen := f.open[f.last]
	if !isOpen {
		var err error
		if fd, err = unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			if !errors.Is(err, unix.ENOENT) {
				f.fail(err)
			}
			return nil, false
		}
		if f.open == nil {
			f.open = map[file]int{}
			f.buf = make([]byte, 2048)
		}
		f.open[f.last] = fd
	}
	// A cgroup file is one record, so a read that leaves room has all of it.
	n, err := unix.Pread(fd, f.buf, 0)
	for n == len(f.buf) && n < maxFile {
		f.buf = make([]byte, 2*n)
		n, err = unix.Pread(fd, f.buf, 0)
	}
	switch {
	case errors.Is(err, unix.EOPNOTSUPP) && slices.Contains(pressureFiles, name):
		return nil, false // the kernel was booted without PSI
	case err != nil:
		f.fail(err)
		return nil, false
	}
	data = f.buf[:n]
	if n == maxFile || slices.ContainsFunc(data, func(b byte) bool { return b > '~' || b < ' ' && b != '\n' }) {
		f.unexpected(data)
	}
	return data, true
}

func lines(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(data) > 0 {
			var line []byte
			line, data = cut(data, '\n')
			if !yield(line) {
				return
			}
		}
	}
}

func cut(text []byte, separator byte) (before, after []byte) {
	if i := bytes.IndexByte(text, separator); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, nil
}

func (f *files) parse(digits []byte) uint64 {
	const maxDigits = 20
	value, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil || len(digits) > maxDigits {
		f.unexpected(digits)
	}
	return value
}

// number reads a file that holds one number, or the word "max" for unlimited.
func (f *files) number(dir, name string, unlimited uint64) (value uint64, found bool) {
	data, found := f.read(dir, name)
	data = bytes.TrimSuffix(data, []byte("\n"))
	switch {
	case !found:
		return 0, false
	case string(data) == "max":
		return unlimited, true
	}
	return f.parse(data), true
}

// field says where the value of a key goes.
type field struct {
	key   string
	value *uint64
}

// store parses the value of a key that is among fields, and reports whether it is.
func (f *files) store(fields []field, key, digits []byte) bool {
	for _, field := range fields {
		if field.key == string(key) {
			*field.value = f.parse(digits)
			return true
		}
	}
	return false
}

// keyed reads a file of lines such as "nr_periods 12".
func (f *files) keyed(dir, name string, fields []field) (found bool) {
	data, found := f.read(dir, name)
	for line := range lines(data) {
		if key, digits := cut(line, ' '); len(key) == 0 {
			f.unexpected(line)
		} else if !f.store(fields, key, digits) {
			f.parse(digits) // upstream refuses a bad value of any key
		}
	}
	return found
}

// rdma reads lines such as "mlx5_0 hca_handle=2 hca_object=max ".
func (f *files) rdma(dir, name string, each func(device string, handles, objects uint32)) (found bool) {
	data, found := f.read(dir, name)
	count := func(word []byte, key string) uint32 {
		digits, ok := bytes.CutPrefix(word, []byte(key))
		if ok && string(digits) == "max" {
			return math.MaxUint32
		}
		value := f.parse(digits)
		if !ok || value > math.MaxUint32 {
			f.unexpected(word)
		}
		return uint32(value)
	}
	for line := range lines(data) {
		if words := bytes.Fields(line); len(words) == 3 && bytes.HasSuffix(data, []byte("\n")) {
			each(string(words[0]), count(words[1], "hca_handle="), count(words[2], "hca_object="))
		} else {
			f.unexpected(line)
		}
	}
	return found
}
