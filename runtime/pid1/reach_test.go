package pid1

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

func TestVerdictOnSamples(t *testing.T) {
	always := func(s sample) func(uint64) sample { return func(uint64) sample { return s } }
	napping := func(i uint64) sample { return sample{sleeps: i} }
	for name, test := range map[string]struct {
		sample     func(i uint64) sample
		stopSignal bool
		want       verdict
		after      time.Duration
	}{
		"a handler":                {sample: always(sample{takes: true}), want: send},
		"asleep and unblocked":     {sample: always(sample{asleep: true}), stopSignal: true, want: drop},
		"busy":                     {sample: func(i uint64) sample { return sample{ticks: i} }, stopSignal: true, want: drop, after: 30 * time.Millisecond},
		"busy and throttled":       {sample: func(i uint64) sample { return sample{preemptions: i / 10} }, want: drop, after: 300 * time.Millisecond},
		"idle and blocked":         {sample: always(sample{blocks: true, asleep: true, idle: true}), want: send, after: 190 * time.Millisecond},
		"blocked between fsyncs":   {sample: func(i uint64) sample { return sample{blocks: true, sleeps: i} }, want: send, after: 200 * time.Millisecond},
		"blocked in a long vfork":  {sample: always(sample{blocks: true, asleep: true}), want: send, after: blockedLimit},
		"blocked in a short vfork": {sample: func(i uint64) sample { return sample{blocks: i < 50, asleep: true} }, want: drop, after: 500 * time.Millisecond},
		"mostly just woken":        {sample: func(i uint64) sample { return sample{blocks: i == 7, sleeps: i} }, want: send, after: blockedLimit},
		"still on the run queue":   {sample: func(i uint64) sample { return sample{unreadable: i < 7, asleep: i >= 7} }, stopSignal: true, want: drop, after: 70 * time.Millisecond},
		"no wchan":                 {sample: always(sample{unreadable: true}), want: send, after: unreadableLimit},
		"no proof":                 {sample: napping, want: drop, after: time.Second},
		"no proof, a stop signal":  {sample: napping, stopSignal: true, want: send, after: time.Second},
		"starved, a stop signal":   {sample: always(sample{}), stopSignal: true, want: send, after: doubtLimit},
	} {
		history := sampleHistory{stopSignal: test.stopSignal}
		var got verdict
		var held time.Duration
		for i := uint64(0); got == undecided && held < time.Minute; i++ {
			held = time.Duration(i) * sampleEvery
			got = history.add(test.sample(i), held)
		}
		if got != test.want || held != test.after {
			t.Errorf("%s: verdict %d after %v, want %d after %v", name, got, held, test.want, test.after)
		}
	}
}

// checkDecoding wants a queued signal read back whole, whatever came before it.
func checkDecoding(t *testing.T, junk []byte, value uint64) {
	t.Helper()
	var decoder signalDecoder
	for _, b := range junk {
		if sig, _ := decoder.next(b); sig < 0 || sig > maxSignal || sig == unix.SIGKILL || sig == unix.SIGSTOP {
			t.Fatalf("%x gave the signal %d", junk, sig)
		}
	}
	for shift := 60; shift >= 0; shift -= 4 {
		decoder.next(wire.ValueDigit | byte(value>>shift&0xf))
	}
	if sig, info := decoder.next(40); sig != 40 || info == nil || *info != *queuedInfo(40, value) {
		t.Fatalf("after %x the value %#x came back as signal %d with %v", junk, value, sig, info)
	}
	if sig, info := decoder.next(41); sig != 41 || info != nil {
		t.Fatalf("a plain signal came back as %d with %v", sig, info)
	}
}

func FuzzSignalDecoder(f *testing.F) {
	f.Add([]byte{9, 0x80, 0, 19, 0x8f}, uint64(1))
	f.Add([]byte{}, ^uint64(0))
	f.Add([]byte{0xff, 65, wire.ValueDigit | 7}, uint64(0x0123456789abcdef))
	f.Fuzz(checkDecoding)
}
