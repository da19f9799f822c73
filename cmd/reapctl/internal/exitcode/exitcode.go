// Package exitcode lets a command choose reapctl's exit code.
package exitcode

import "errors"

// Code is an exit code. Scripts depend on the numbers.
type Code int

// The codes, as docs/reapctl.md lists them.
const (
	OK         Code = 0
	Failed     Code = 1 // the command could not do its job
	Usage      Code = 2 // a bad flag or argument
	Found      Code = 3 // the command worked, and found or left something wrong
	Incomplete Code = 4 // a container could not be read; the rest of the answer stands
	NoMatch    Code = 5 // an argument names no container, or is ambiguous
)

type codedError struct {
	error
	code Code
}

func (e codedError) Unwrap() error { return e.error }

// With returns err with a code attached, or nil if err is nil.
func With(code Code, err error) error {
	if err == nil {
		return nil
	}
	return codedError{err, code}
}

// Of returns the code for what a command returned.
func Of(err error) Code {
	if err == nil {
		return OK
	}
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	return Failed
}
