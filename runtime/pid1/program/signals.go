package program

import (
	"syscall"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// signalSet has bit N-1 set for signal N.
type signalSet uint64

const allSignals = ^signalSet(0)

// forward passes a signal on to the workload.
//
// The kernel drops a signal to PID 1 that PID 1 does not ask for, and programs
// rely on that. So we send only what the workload has a handler for. It may
// also take the signal through sigtimedwait or a signalfd, or run as a user that
// we may not signal: the shim has the rights to find out and to deliver, and
// gets those cases.
func forward(workload int, info *signalInfo, plan *wire.Plan) {
	sig := int(info.number)
	if plan.ForwardAll || sig == int(syscall.SIGCONT) || handles(workload, sig) {
		if kill(workload, info) == 0 {
			return
		}
	}
	var message [wire.ValueDigits + 1]byte
	length := 0
	for ; info.code == siQueue && length < wire.ValueDigits; length++ {
		message[length] = wire.ValueDigit | byte(info.value<<uint(4*length)>>60)
	}
	message[length] = byte(sig)
	write(wire.SignalsFD+1, message[:length+1])
}

func reportOrderDone() {
	done := [1]byte{wire.OrderDone}
	write(wire.SignalsFD+1, done[:])
}

func handles(pid, sig int) bool {
	var buffer [2048]byte
	status := readProc(pid, "/status", buffer[:])
	return signalField(status, "\nSigCgt:\t")>>uint(sig-1)&1 != 0
}

// signalField returns the set that follows label, as in "SigCgt:\t0000000000004002",
// or an empty one.
func signalField(status, label string) signalSet {
	const digits = 16
	for ; len(status) >= len(label)+digits; status = status[1:] {
		if !hasPrefix(status, label) {
			continue
		}
		var set signalSet
		for i := range digits {
			digit := indexByte("0123456789abcdef", status[len(label)+i])
			if digit == 16 {
				return 0
			}
			set = set<<4 | signalSet(digit)
		}
		return set
	}
	return 0
}
