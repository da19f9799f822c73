package pid1

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

func encode(reports ...wire.Report) []byte {
	for i := range reports {
		reports[i].Mark = wire.ReportMark
	}
	data, _ := binary.Append(nil, binary.LittleEndian, reports)
	return data
}

func parse(data []byte, total uint64) (orphans []Orphan, after uint64) {
	after = parseReports(data, total, func(o Orphan) { orphans = append(orphans, o) })
	return orphans, after
}

func (o Orphan) count() uint64 { return uint64(min(o.PID, 1)) + o.Unlisted }

func TestParseReports(t *testing.T) {
	ssh := [16]byte{'s', 's', 'h'}
	for name, c := range map[string]struct {
		data []byte
		want []Orphan
	}{
		"the next one":      {encode(wire.Report{Total: 11, PID: 9, WaitStatus: 512, Name: ssh}), []Orphan{{9, "ssh", 512, 0}}},
		"after lost ones":   {encode(wire.Report{Total: 15, PID: 9, Name: ssh}), []Orphan{{9, "ssh", 0, 4}}},
		"after junk":        {append([]byte("junk\n"), encode(wire.Report{Total: 11, PID: 9, Name: ssh})...), []Orphan{{9, "ssh", 0, 0}}},
		"only totals":       {encode(wire.Report{Total: 12}, wire.Report{Total: 19}), []Orphan{{Unlisted: 9}}},
		"a replay":          {encode(wire.Report{Total: 10, PID: 9}), nil},
		"an absurd total":   {encode(wire.Report{Total: 1 << 60, PID: 9}), nil},
		"an impossible pid": {encode(wire.Report{Total: 11, PID: -1}), nil},
		"half a report":     {encode(wire.Report{Total: 11, PID: 9})[:20], nil},
	} {
		if got, _ := parse(c.data, 10); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func checkReports(t *testing.T, data []byte) uint64 {
	t.Helper()
	orphans, total := parse(data, 0)
	var counted uint64
	for _, o := range orphans {
		if counted += o.count(); o.PID < 0 || len(o.Name) > 15 {
			t.Fatalf("impossible orphan %+v", o)
		}
	}
	if counted != total || len(orphans) > len(data)/reportSize {
		t.Fatalf("%d orphans in %d bytes add up to %d, but the total is %d", len(orphans), len(data), counted, total)
	}
	return total
}

func TestLostReportsLoseNoCount(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var kept []wire.Report
		last := 1 + random.Uint64N(300)
		for total := uint64(1); total <= last; total++ {
			if total == last || random.IntN(3) == 0 {
				kept = append(kept, wire.Report{Total: total, PID: random.Int32N(4), WaitStatus: uint16(random.Uint32())})
			}
		}
		if got := checkReports(t, encode(kept...)); got != last {
			t.Fatalf("counted %d of %d", got, last)
		}
	}
}

func FuzzReports(f *testing.F) {
	f.Add(encode(wire.Report{Total: 1, PID: 7}, wire.Report{Total: 9, PID: 8}))
	f.Fuzz(func(t *testing.T, data []byte) { checkReports(t, data) })
}
