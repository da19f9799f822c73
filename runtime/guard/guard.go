// Package guard contains panics. containerd kills a shim's containers when the
// shim dies, so a bug in anything that we add must end only that one feature.
package guard

import (
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
)

var panics atomic.Uint64

// Do calls fn and turns a panic into an error. The stack goes to standard
// error, which in a shim is containerd's log.
func Do(name string, fn func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			panics.Add(1)
			err = fmt.Errorf("internal error in %s: %v", name, cause)
			fmt.Fprintf(os.Stderr, "reapshim: %v\n%s", err, debug.Stack())
		}
	}()
	Failpoint(name)
	fn()
	return nil
}

// Go runs fn in a new goroutine, under Do. Nobody may wait without a deadline
// for something that only fn does: it may never get that far.
func Go(name string, fn func()) {
	go func() { _ = Do(name, fn) }()
}

// Panics returns how many panics this process has contained.
func Panics() uint64 { return panics.Load() }
