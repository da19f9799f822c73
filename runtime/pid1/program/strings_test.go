package program

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestSignalFieldReadsAnySetAndNoCutOne(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		set := signalSet(random.Uint64())
		status := fmt.Sprintf("Name:\t\\nSigCgt:\t1\nSigIgn:\t%016x\nSigCgt:\t%016x", random.Uint64(), set)
		if got := signalField(status, "\nSigCgt:\t"); got != set {
			t.Fatalf("read %x from %q", got, status)
		}
		if cut := status[:random.IntN(len(status))]; signalField(cut, "\nSigCgt:\t") != 0 {
			t.Fatalf("read a set from %q", cut)
		}
	}
}

// A panic here would be the end of a container.
func FuzzStrings(f *testing.F) {
	f.Add("\nSigCgt:\t0000000000004002\n", uint32(4021))
	f.Add(strings.Repeat("x", 5000), uint32(0))
	f.Fuzz(func(t *testing.T, text string, number uint32) {
		if set := signalField(text, "\nSigCgt:\t"); set != 0 && !strings.Contains(text, fmt.Sprintf("%016x", set)) {
			t.Fatalf("made up the set %x", set)
		}
		p := path{bytes: make([]byte, shortPath)}
		p.add(text)
		p.addNumber(int(number))
		want := text + strconv.Itoa(int(number))
		if want = want[:min(len(want), len(p.bytes)-1)]; p.text() != want || p.bytes[p.length] != 0 {
			t.Fatalf("built %q, want %q", p.text(), want)
		}
	})
}
