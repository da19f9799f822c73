// Package program is the source of the init: a PID 1 that starts the workload,
// reaps orphans, passes signals on and exits as the workload does.
//
// It runs without the Go runtime. The package link turns it into an executable
// of a few kilobytes, and refuses code that would need the runtime: there is no
// heap, no goroutine, no global variable and no copy or append. A failed bounds
// check would end the container, so all input is cut to fit.
//
// Every system call made here is listed in pid1.Syscalls.
package program

import (
	"syscall"
	"unsafe"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// planAddress reaches the assembly through go_asm.h.
const planAddress = wire.LoadAddress + wire.PlanOffset

// entry is the executable's first instruction. It calls run.
func entry()

// Only the linker and the assembly refer to these.
var (
	_ = entry
	_ = run
	_ = planAddress
)

// run gets the stack as the kernel laid it out: argc, the arguments, nil, the
// environment, nil. Our own name is followed by the workload's command line.
func run(stack *unsafe.Pointer, plan *wire.Plan) {
	argc := *(*int)(unsafe.Pointer(stack))
	if argc < 2 {
		printError("reapshim-init: no command given\n")
		exit(2)
	}
	words := vector{(**byte)(unsafe.Pointer(stack))}
	workload := command{argv: words.from(2), envp: words.from(argc + 2)}
	if plan.InPlace {
		workload.exec(plan)
	}

	if plan.Terminal {
		// The kernel answers with SIGHUP and SIGCONT. Nothing is blocked yet,
		// so it also drops them, as it does for any PID 1.
		ioctl(0, syscall.TIOCNOTTY)
	}
	mask := setSignalMask(allSignals)
	pid := start(&workload, plan, mask)
	supervise(pid, plan)
}

// start runs the workload as our child and returns its pid. If it cannot, the
// workload takes our place instead: better zombies than no container.
func start(workload *command, plan *wire.Plan, mask signalSet) int {
	var ready [2]int32
	pid := -1
	if openChannels() && pipe(&ready, syscall.O_CLOEXEC) == 0 {
		pid = forkAsWorkload()
	}
	if pid > 0 {
		dropInherited(workload, plan)
		closeFD(int(ready[0]))
		closeFD(int(ready[1]))
		return pid
	}

	if pid == 0 {
		// Wait for the parent to finish dropInherited, which it signals by closing the pipe.
		var nothing [1]byte
		closeFD(int(ready[1]))
		read(int(ready[0]), nothing[:])
	}
	if plan.Terminal {
		ioctl(0, syscall.TIOCSCTTY)
	}
	setSignalMask(mask)
	workload.exec(plan)
	return 0
}

// forkAsWorkload gives the workload the same pid at every start. runc's threads have
// used up a number of pids that varies, and a program that finds another pid than
// its own in last time's lock file may refuse to start.
func forkAsWorkload() int {
	for used := 1; used > 0 && used < wire.WorkloadPID-1; {
		used = useUpPID()
	}
	pid := fork()
	if pid == 0 {
		// Under runc the workload leads its own session. This also keeps us
		// out of reach of the signals that it sends to its group.
		setsid()
	}
	return pid
}

// dropInherited drops the capabilities, streams and arguments that only the workload needs.
func dropInherited(workload *command, plan *wire.Plan) {
	if plan.Lent {
		// Keep what a plain exec would have left. With more, the workload
		// would be refused /proc/1/fd.
		setCapabilities(plan.Ambient, plan.Ambient, plan.Inheritable, plan.Ambient)
	}

	releaseStdio(false)

	// Otherwise "pkill -f app" would find us too, and signal the app twice.
	workload.argv.erase()
}

// supervise sleeps until a signal comes, and does not return.
func supervise(workload int, plan *wire.Plan) {
	report := wire.Report{Mark: wire.ReportMark}
	for {
		var info signalInfo
		sig := waitForSignal(&info)
		switch ordered := sig == wire.OrderSignal && info.code == siQueue; {
		case sig <= 0: // we were stopped or frozen, and woke up again
		case ordered && info.value == wire.OpenStdio:
			openStdio(plan.Terminal)
			reportOrderDone()
		case ordered && info.value == wire.ReleaseStdio:
			releaseStdio(plan.Terminal)
			reportOrderDone()
		case sig != int(syscall.SIGCHLD):
			forward(workload, &info, plan)
		default:
			if info.code <= 0 { // somebody sent it: it is not about a child of ours
				forward(workload, &info, plan)
			}
			reap(workload, &report)
		}
	}
}

// reap collects every dead child. If the workload is one, we exit as it did,
// and the kernel ends the rest of the container.
func reap(workload int, report *wire.Report) {
	// Reading a name costs more than reaping. So once the shim has enough reports
	// waiting, the remaining orphans are only counted.
	for room := roomForNames(); room > 0; room-- {
		// Look before collecting: afterwards the name is gone.
		pid := peekDeadChild()
		if pid <= 0 {
			return
		}
		if pid == workload {
			break
		}
		readName(pid, &report.Name)
		_, status := collect(pid)
		report.PID = int32(pid)
		report.WaitStatus = uint16(status)
		report.Total++
		send(report)
	}

	reported := report.Total
	pid, status := collect(anyChild)
	for ; pid > 0 && pid != workload; pid, status = collect(anyChild) {
		report.Total++
	}
	if report.Total > reported {
		report.PID = 0
		send(report)
	}
	if pid == workload {
		exit(exitCode(status))
	}
}

// exitCode maps a wait status as containerd does. PID 1 cannot die of a signal
// that it sends itself, but 128+N is what containerd would report for one.
func exitCode(status uint32) int {
	if sig := status & 0x7f; sig != 0 {
		return 128 + int(sig)
	}
	return int(status >> 8 & 0xff)
}
