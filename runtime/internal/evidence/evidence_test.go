package evidence

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// integration/collector has the real runtimes and the real record of forks.

const (
	now = time.Hour
	// dead is a pid that no process can have.
	dead = 1 << 30
)

func TestSignsOfAdoption(t *testing.T) {
	self := os.Getpid()
	stat, err := procfs.ReadStat(self)
	if err != nil {
		t.Fatal(err)
	}
	const pid = 500
	born := time.Duration(stat.StartTime)*model.Tick + time.Minute
	now := born + time.Minute
	pid1 := model.Parent{PID: self, InnerPID: 1, Session: self, First: true}
	leader, member := model.Parent{PID: self, InnerPID: 7, Session: self}, model.Parent{PID: self, InnerPID: 7, Session: 9}
	own, daemon := model.Zombie{Session: self}, model.Zombie{Session: pid, NeverExeced: true, Name: "timeout"}
	for _, test := range []struct {
		name   string
		parent model.Parent
		zombie model.Zombie
		fork   fork
		want   model.Evidence
	}{
		{"no record", pid1, own, fork{}, ""},
		{"started by another", pid1, own, fork{at: born, forker: dead}, model.Adopted},
		{"started by the parent", pid1, own, fork{at: born, forker: int32(self)}, ""},
		{"a record of an earlier holder of the pid", pid1, own, fork{at: born - time.Second, forker: dead}, ""},
		{"a record of a later one", pid1, own, fork{at: now, forker: dead}, ""},
		{"another session", pid1, model.Zombie{Session: dead}, fork{}, model.OtherSession},
		// These two are what CLONE_PARENT looks like.
		{"another session, started by one who lives", model.Parent{PID: dead, First: true, Session: 8}, model.Zombie{Session: dead}, fork{at: born, forker: int32(self)}, ""},
		{"the session of a live child", model.Parent{PID: os.Getppid(), First: true, Session: 8}, model.Zombie{Session: self}, fork{}, ""},
		{"another session than a subreaper's", member, model.Zombie{Session: dead}, fork{}, model.OtherSession},
		{"a session that the parent may have left", leader, model.Zombie{Session: dead}, fork{}, ""},
		{"an unknown session", pid1, model.Zombie{}, fork{}, ""},
		{"its own session, after exec", pid1, model.Zombie{Session: pid}, fork{}, ""},
		{"a daemon", pid1, daemon, fork{}, model.Daemonised},
		{"a daemon that the parent started", pid1, daemon, fork{at: born, forker: int32(self)}, ""},
		{"a name that the parent may have had", pid1, model.Zombie{Session: pid, NeverExeced: true, Name: "worker"}, fork{}, ""},
		{"a daemon below PID 1", leader, daemon, fork{}, ""},
		{"a daemon that failed", pid1, model.Zombie{Session: pid, NeverExeced: true, Status: 9}, fork{}, ""},
		{"a copy of the parent", pid1, model.Zombie{Session: pid, NeverExeced: true, Name: stat.Name}, fork{}, ""},
		{"too many threads to tell", model.Parent{PID: self, InnerPID: 1, Threads: 10_000}, daemon, fork{}, ""},
	} {
		var record ForkRecord
		if test.fork != (fork{}) {
			record.add(pid, test.fork.forker, test.fork.at)
		}
		z := test.zombie
		z.PID, z.StartTime, z.Died = pid, uint64(born/model.Tick), born+time.Second
		test.parent.Zombies = []model.Zombie{z}
		search := Search{Now: now, Forks: &record, ReadRuntime: func(model.Parent, File) (unknown Runtime, _ error) { return unknown, nil }}
		search.Mark(&test.parent, &Program{NoPidfds: true})
		if got := test.parent.Zombies[0].Evidence; got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestAParentThatMayReapStrangersGetsAWholeGraceOnce(t *testing.T) {
	const grace = time.Minute
	proven := func(tr *trial, now time.Duration, deaths ...time.Duration) (n int) {
		var zombies []model.Zombie
		for _, died := range deaths {
			zombies = append(zombies, model.Zombie{PID: int(died / time.Second), Died: died, Evidence: model.Adopted})
		}
		tr.weigh(zombies, now, grace)
		return len(slices.DeleteFunc(zombies, func(z model.Zombie) bool { return !z.Proven(now) }))
	}
	var neglectful, slow, helped trial
	got := []int{proven(&neglectful, now+grace-1, now), proven(&neglectful, now+grace, now, now+grace), proven(&neglectful, 2*now, 2*now)}
	proven(&slow, now, now)
	slow.reaped(int(now / time.Second))
	proven(&helped, now, now) // and an operator collects it
	got = append(got, proven(&slow, 3*now, 2*now), proven(&helped, 2*now, 2*now))
	if want := []int{0, 2, 1, 0, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAForkStormCostsBoundedMemory(t *testing.T) {
	var record ForkRecord
	self := int32(os.Getpid())
	record.add(self, 1, now)
	for pid := range int32(4 * maxForks) {
		record.add(dead+pid, 1, now)
	}
	full := len(record.forks)
	record.Read()
	if _, kept := record.forks[self]; full > maxForks || len(record.forks) != 1 || !kept {
		t.Errorf("%d records at most, and %d after a sweep", full, len(record.forks))
	}
}

func TestPidfdsAreFoundUpToABound(t *testing.T) {
	cmd := exec.Command("true")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Wait() }()
	var search Search
	if held, ok := heldPidfds(&search, os.Getpid()); !ok || !held[cmd.Process.Pid] {
		t.Fatalf("found %v, %v", held, ok)
	}
	for range maxDescriptors {
		fd, err := unix.Dup(0)
		if err != nil {
			t.Fatalf("this test needs a limit of more than %d open files: %v", maxDescriptors, err)
		}
		defer unix.Close(fd)
	}
	if _, ok := heldPidfds(&search, os.Getpid()); ok || search.Cost > 2*budget {
		t.Errorf("beyond the bound: ok %v, cost %v", ok, search.Cost)
	}
}

func TestRecordsSurviveTheEndOfTheRing(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		ring, tail := make([]byte, 512), 8*random.Uint64N(1000)
		head := tail
		var want, got []int32
		for range random.IntN(len(ring)/32 + 1) {
			// A new process, a new thread, or an exit.
			kind, pid := random.IntN(3), 1+random.Uint32N(1000)
			words := []uint32{unix.PERF_RECORD_FORK, 32 << 16, pid, 7, pid + uint32(kind&1), 7, 0, 0}
			switch kind {
			case 0:
				want = append(want, int32(pid))
			case 2:
				words[0] = unix.PERF_RECORD_EXIT
			}
			record, _ := binary.Append(nil, binary.NativeEndian, words)
			for _, b := range record {
				ring[head%uint64(len(ring))] = b
				head++
			}
		}
		eachRecord(ring, tail, head, onFork(func(child, _ int32, _ time.Duration) { got = append(got, child) }))
		if !slices.Equal(got, want) {
			t.Fatalf("from %d to %d: got %v, want %v", tail, head, got, want)
		}
	}
}

func FuzzRecords(f *testing.F) {
	fork := []byte("\x07\x00\x00\x00\x00\x00\x20\x00")
	f.Add(fork, uint64(0), uint64(32))
	f.Add(fork, uint64(0), uint64(16))                                       // cut short
	f.Add(fork, uint64(32), uint64(0))                                       // the head is behind the tail
	f.Add(fork, uint64(0), uint64(1<<20))                                    // more than the ring holds
	f.Add([]byte("\x07\x00\x00\x00\x00\x00\x00\x00"), uint64(0), uint64(32)) // a size of 0
	f.Fuzz(func(t *testing.T, data []byte, tail, head uint64) {
		ring, records := append(data, make([]byte, 64)...), 0
		eachRecord(ring, tail, head, onFork(func(int32, int32, time.Duration) { records++ }))
		if records > len(ring)/32 {
			t.Errorf("%d records in %d bytes", records, len(ring))
		}
	})
}
