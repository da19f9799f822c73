package evidence

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

// integration/reapctl has the kernel's own records.

const shimPID = 50

// play applies a script such as "1 forks 2; 2 execs git" to a container that runs
// server[1] and worker[7], and returns the origin of the zombie 9, which is named ssh.
func play(script string, lossy bool) model.Origin {
	var l Lineage
	l.Begin([]Living{{PID: 1, PPID: shimPID, Name: "server"}, {PID: 7, PPID: 1, Name: "worker"}}, 1)
	l.lossy = lossy
	at := time.Hour
	for step := range strings.SplitSeq(script, ";") {
		var pid, other int32
		var verb, object string
		_, _ = fmt.Sscan(step, &pid, &verb, &object)
		_, _ = fmt.Sscan(object, &other)
		at += time.Millisecond
		switch verb {
		case "forks":
			l.apply(change{kind: unix.PERF_RECORD_FORK, at: at, pid: other, other: pid})
		case "execs", "becomes":
			l.apply(change{kind: unix.PERF_RECORD_COMM, at: at, pid: pid, name: object, exec: verb == "execs"})
		case "leaves":
			l.apply(change{kind: unix.PERF_RECORD_EXIT, at: at, pid: pid, other: other})
		default:
			at += time.Minute
		}
	}
	return l.Origin(model.Parent{PID: 1, Name: "server"}, model.Zombie{PID: 9, Name: "ssh", StartTime: uint64(time.Hour / model.Tick), Died: at})
}

func TestWhoStartedAZombie(t *testing.T) {
	const probe = "2 execs sh; 2 execs timeout; 2 forks 3; 3 forks 9; 2 execs redis-cli"
	for _, test := range []struct {
		script string
		lossy  bool
		want   string
	}{
		{"1 forks 9; 9 execs ssh", false, "{own-children []}"},
		{"1 forks 9; 1 execs java", false, "{entrypoint []}"},
		{"1 forks 2; 2 execs git; 2 forks 3; 3 execs ssh; 3 forks 9", false, "{helpers [{[server git ssh] []}]}"},
		{"7 forks 2; 2 becomes title; 2 forks 9; 2 execs later", false, "{helpers [{[server worker ssh] []}]}"},
		{"1 forks 2; 2 execs sh; 2 execs exe; 2 becomes wget; 2 forks 9", false, "{helpers [{[server sh wget ssh] []}]}"},
		{probe, false, "{exec [{[sh timeout ssh] [sh timeout redis-cli]}]}"},
		{"4 execs 6; 4 becomes runc:[0:PARENT]; 4 forks 2; 2 becomes runc:[2:INIT]; 2 execs sh; 2 forks 9", false, "{exec [{[sh ssh] [sh]}]}"},
		{"1 forks 2; 2 execs git; 2 leaves 1; later; 2 execs sh; 2 forks 9", false, "{exec [{[sh ssh] [sh]}]}"},
		{"1 forks 2; 2 leaves 1; 2 execs sudo; 2 forks 9", false, "{helpers [{[server sudo ssh] []}]}"},
		// A lost fork must not make a helper look like a probe.
		{probe + "; 2 leaves 1", true, "{ []}"},
		{probe + "; 2 leaves 50", true, "{exec [{[sh timeout ssh] [sh timeout redis-cli]}]}"},
		{"2 forks 9", false, "{ []}"},
		{"1 forks 8", false, "{ []}"},
		{
			"1 forks 2; 2 execs a; 2 execs b; 2 execs c; 2 execs d; 2 forks 9; 9 execs e; 9 execs f; 9 execs g; 9 execs h", false,
			"{helpers [{[server a b c ... g h ssh] []}]}",
		},
	} {
		if got := fmt.Sprint(play(test.script, test.lossy)); got != test.want {
			t.Errorf("%s: got %s, want %s", test.script, got, test.want)
		}
	}
}

// staysBounded feeds a lineage any bytes as a ring's, again and again.
func staysBounded(t *testing.T, data []byte) {
	var l Lineage
	l.Begin([]Living{{PID: 2, PPID: 3}, {PID: 3, PPID: 2}}, 1)
	ring := append(data, make([]byte, 64)...)
	for range 1 + 2*maxLineage/len(ring) {
		eachRecord(ring, 0, uint64(len(data)), func(record []byte) {
			if c, ok := parseChange(record); ok {
				l.apply(c)
			}
		})
	}
	for pid := range l.processes {
		for _, chain := range l.Origin(model.Parent{PID: 1}, model.Zombie{PID: int(pid), Died: 1 << 62}).Chains {
			if len(chain.Names) > maxNames || len(chain.Exec) > maxNames {
				t.Fatalf("a chain is %q", chain)
			}
		}
	}
	if len(l.processes) > maxLineage+1 {
		t.Fatalf("%d processes", len(l.processes))
	}
}

func TestALineageStaysBounded(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	kinds := []uint32{unix.PERF_RECORD_FORK, unix.PERF_RECORD_COMM, unix.PERF_RECORD_EXIT}
	for _, pids := range []uint32{5, 50, 50_000} {
		var data []byte
		for i := range uint32(4 * maxLineage) {
			pid := 1 + random.Uint32N(pids)
			words := []uint32{kinds[random.IntN(len(kinds))], 40<<16 | unix.PERF_RECORD_MISC_COMM_EXEC, pid, 1 + random.Uint32N(pids), pid, 0, 0, 0, i, 0}
			if words[0] == unix.PERF_RECORD_COMM {
				words[3] = pid
			}
			data, _ = binary.Append(data, binary.NativeEndian, words)
		}
		staysBounded(t, data)
	}
}

func FuzzLineage(f *testing.F) {
	fork, _ := binary.Append(nil, binary.NativeEndian, []uint32{unix.PERF_RECORD_FORK, 40 << 16, 9, 2, 9, 2, 0, 0, 1, 0})
	f.Add(fork)
	f.Add(fork[:20])
	f.Fuzz(staysBounded)
}
