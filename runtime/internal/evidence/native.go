package evidence

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// baseLibraries start no process unless the program asks them to.
var baseLibraries = []string{
	"ld-", "libc.", "libc-", "libdl", "libgcc_s", "libm.", "libm-", "libnss_", "libpthread", "libresolv", "librt", "libstdc++", "libz.",
}

// hasNativeCode reports whether a program has loaded code that is not its
// runtime's. Such code can start a child behind the runtime's back,
// and wait for it whenever it likes.
func hasNativeCode(maps []byte, kind kind, exe string) bool {
	for line := range bytes.Lines(maps) {
		if start := bytes.IndexByte(line, '/'); start >= 0 && bytes.Contains(line[:start], []byte("xp ")) {
			if file := strings.TrimSpace(string(line[start:])); file != exe && isNative(kind, exe, file) {
				return true
			}
		}
	}
	return false
}

func isNative(kind kind, exe, file string) bool {
	name := path.Base(file)
	switch {
	case kind == node:
		return strings.Contains(name, ".node")
	case kind == jvm && strings.HasPrefix(file, path.Dir(path.Dir(exe))+"/"):
		return name == "libsyslookup.so" // Java's own way to call libc
	}
	return !slices.ContainsFunc(baseLibraries, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
