// Neglect holds the Go workloads of the collector's suite, which describes
// what leakers, parents and late waiters print.
//
// Usage: neglect MODE [NUMBER...]
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"
)

var modes = map[string]func(n [3]int){
	"forget": func(n [3]int) { leak(n, startAndForget) },
	"kill":   func(n [3]int) { leak(n, killAndForget) },
	"mixed":  mixed,
	"pipes":  func(n [3]int) { leak(n, findAndCount) },
	"linger": func(n [3]int) { leak(n, forgetSleeper) },

	"idle": func([3]int) { answer() },
	"busy": busy,

	"batch":    batch,
	"launch":   launch,
	"pipeline": pipeline,
	"threads":  threads,
	"keep":     keep,
}

func main() {
	if len(os.Args) < 2 || modes[os.Args[1]] == nil {
		check(fmt.Errorf("unknown mode in %q", os.Args))
	}
	var numbers [3]int
	for i, arg := range os.Args[2:] {
		var err error
		numbers[i], err = strconv.Atoi(arg)
		check(err)
	}
	modes[os.Args[1]](numbers)
}

func check(err error) {
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

func ms(n int) time.Duration { return time.Duration(n) * time.Millisecond }

func idle() {
	for {
		time.Sleep(time.Hour)
	}
}

// leak BURST INTERVAL MORE
func leak(n [3]int, one func() error) {
	for range n[0] {
		check(one())
	}
	fmt.Println("burst")
	for range n[2] {
		time.Sleep(ms(n[1]))
		check(one())
	}
	fmt.Println("done")
	idle()
}

func startAndForget() error { return forget(exec.Command("wc")) }
func forgetSleeper() error  { return forget(exec.Command("sleep", "3")) }

// forget closes the child's pidfd, as the next garbage collection would.
func forget(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	return cmd.Process.Release()
}

// findAndCount is cAdvisor's leak: it returns before the second Wait.
func findAndCount() (err error) {
	defer runtime.GC() // as a server's allocations would
	find, wc := exec.Command("find", "/dev"), exec.Command("wc", "-l")
	if wc.Stdin, err = find.StdoutPipe(); err != nil {
		return err
	}
	if err := errors.Join(find.Start(), wc.Start()); err != nil {
		return err
	}
	return find.Wait()
}

func killAndForget() error {
	cmd := exec.Command("sleep", "1000")
	if err := cmd.Start(); err != nil {
		return err
	}
	return errors.Join(cmd.Process.Kill(), cmd.Process.Release())
}

// mixed forgets some children, while it waits properly for others and is at all
// times blocked in a wait for one that never ends.
func mixed(n [3]int) {
	go func() { check(exec.Command("sleep", "100000").Run()) }()
	started := 0
	leak(n, func() error {
		if started++; started%10 == 0 {
			if err := exec.Command("true").Run(); err != nil {
				return err
			}
		}
		return startAndForget()
	})
}

// answer echoes its input.
func answer() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(lines.Text())
	}
	idle()
}

func busy([3]int) {
	go func() {
		for {
			sum := 0.0
			for i := range 1_000_000 {
				sum += float64(i)
			}
			if sum != 499_999_500_000 {
				check(fmt.Errorf("sum is %v", sum))
			}
		}
	}()
	answer()
}
