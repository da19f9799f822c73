// Package collect makes a live parent call wait4 for dead children that it
// neglects. The work is done with ptrace, in a short-lived helper process that
// may be killed at any instruction without harm to the parent.
package collect

import (
	"context"
	"os"
	"os/exec"
)

// HelperArg is the first argument of the helper process. A program that calls
// Run must call HelperMain when it is started with it.
const HelperArg = "collect-helper"

// Process names a process in a way that survives the reuse of its pid.
type Process struct {
	PID       int    `json:"pid"`   // in the caller's PID namespace
	StartTime uint64 `json:"start"` // clock ticks since boot
}

// Request names the dead children to collect from one parent.
type Request struct {
	Parent Process `json:"parent"`
	// Cgroup is the content of the parent's /proc/PID/cgroup, as the census saw it.
	Cgroup string `json:"cgroup"`
	// Children are collected in this order.
	Children []Process `json:"children"`
}

// Reason is a stable code that says why not every child was collected.
type Reason string

// Result says what became of a Request.
type Result struct {
	Collected []int  // pids, as in the Request
	Reason    Reason // empty if none of the children is left
	Detail    string // a sentence for the operator
	Retry     bool   // a better moment may come
}

// Spawner starts a command. Its wait function returns once the process has ended.
type Spawner func(*exec.Cmd) (wait func() error, err error)

// Run collects the children of req.
func Run(ctx context.Context, spawn Spawner, req Request) (Result, error) {
	return Result{Reason: "unsupported", Detail: "collection is not built yet"}, nil
}

// HelperMain is the helper process. It does not return.
func HelperMain() { os.Exit(1) }
