package procfs

import (
	"bytes"
	"strconv"
)

// MaxProcesses returns a process's `ulimit -u`, or 0 if it has none.
func MaxProcesses(pid int) int {
	limits, _ := ReadFile(Path(pid, "limits"))
	return Field(limits, "Max processes")
}

// Field returns the number that follows a key at the start of a line, or 0.
func Field(data []byte, key string) int {
	for line := range bytes.Lines(data) {
		rest, found := bytes.CutPrefix(line, []byte(key))
		if words := bytes.Fields(rest); found && len(words) > 0 && (rest[0] == ' ' || rest[0] == '\t') {
			n, _ := strconv.Atoi(string(words[0]))
			return n
		}
	}
	return 0
}
