package evidence

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAReadThatHangsIsLeftBehind(t *testing.T) {
	t.Parallel()
	fifo := filepath.Join(t.TempDir(), "cmdline")
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	writer, err := os.OpenFile(fifo, os.O_RDWR, 0) // closing it ends the read
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	if _, err := readInTime(fifo, t.Name()); !errors.Is(err, errHangs) {
		t.Errorf("got %v", err)
	}
}
