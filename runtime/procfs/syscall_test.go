package procfs

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/testwait"
)

func TestReadsARealSyscall(t *testing.T) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pipe[1])
	tids := make(chan int)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer unix.Close(pipe[0])
		tids <- unix.Gettid()
		_, _ = unix.Read(pipe[0], make([]byte, 77))
	}()
	tid := <-tids
	testwait.Eventually(t, "the thread to be seen in read", func() bool {
		got, err := ReadSyscall(os.Getpid(), tid)
		if err != nil {
			t.Fatal(err)
		}
		return got.Number == unix.SYS_READ && got.Args[0] == uint64(pipe[0]) && got.Args[2] == 77 && got.SP != 0 && got.PC != 0
	})
	if got, err := ReadSyscall(os.Getppid(), tid); !Gone(err) {
		t.Errorf("as a thread of another process: %+v, %v", got, err)
	}
}

// syscallLine prints s as the kernel does.
func syscallLine(s Syscall) []byte {
	if s.Number == Running {
		return []byte("running\n")
	}
	line := fmt.Append(nil, s.Number)
	if s.Number >= 0 {
		for _, arg := range s.Args {
			line = fmt.Appendf(line, " %#x", arg)
		}
	}
	return fmt.Appendf(line, " %#x %#x\n", s.SP, s.PC)
}

func checkRoundTrip(t *testing.T, want Syscall) {
	t.Helper()
	if got, err := ParseSyscall(syscallLine(want)); err != nil || got != want {
		t.Fatalf("%q: got %+v, %v", syscallLine(want), got, err)
	}
}

func TestSyscallRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() uint64 { return random.Uint64() >> random.IntN(65) }
	checkRoundTrip(t, Syscall{Number: Running})
	for range 2000 {
		checkRoundTrip(t, Syscall{Number: NoSyscall, SP: word(), PC: word()})
		checkRoundTrip(t, Syscall{int(word() & math.MaxInt32), [6]uint64{word(), word(), word(), word(), word(), word()}, word(), word()})
	}
}

// A program chooses the number, and must not be able to pass for running.
func TestAnyNegativeNumberIsNoSyscall(t *testing.T) {
	if got, err := ParseSyscall([]byte("-2 0x1 0x2\n")); err != nil || got.Number != NoSyscall {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusesMalformedSyscalls(t *testing.T) {
	for _, in := range []string{"", "run", "running 1", "0 0x1 0x2", "-1 0x1 zz", "x 0x1 0x2", "-1 0 0 0 0 0 0 0 0", "1 0 0 0 0 0 0 0", "2147483648 0 0 0 0 0 0 0 0"} {
		if got, err := ParseSyscall([]byte(in)); err == nil {
			t.Errorf("ParseSyscall(%q) = %+v", in, got)
		}
	}
}

func FuzzParseSyscall(f *testing.F) {
	f.Add([]byte("202 0x7f0 0x80 0x0 0x0 0x0 0x0 0x7ffd 0x46e8a3\n"))
	f.Add([]byte("-1 0x7ffd 0x46e8a3\n"))
	f.Add([]byte("running\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := ParseSyscall(data); err == nil {
			checkRoundTrip(t, s)
		}
	})
}
