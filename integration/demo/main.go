// Demo runs the same leaking containers under the stock shim, under the stock
// shim with tini, and under reapshim with and without its init, and prints how
// many zombies each holds.
// It works on a private node, which leaves nothing behind.
package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/reapshim/reapshim/integration/node"
)

const (
	leaks = 20
	// drain is the time that every container gets to clear its zombies.
	drain = 15 * time.Second
)

type leak struct {
	name     string
	workload []string
	exec     []string // run in the container once for each leak
}

var cases = []leak{
	{name: "probes with busybox timeout", workload: []string{"/fixture", "idle"}, exec: []string{"timeout", "5", "true"}},
	{name: "daemonised helpers", workload: node.Sh("echo ready; exec sleep infinity"), exec: node.Sh("(setsid sleep 0.1 >&- 2>&- &)")},
	{name: "children never waited for", workload: []string{"env", "DROP=1", "/fixture", "forget", fmt.Sprint(leaks), "true"}},
}

var setups = []struct {
	name   string
	shim   node.Shim
	prefix []string
}{
	{"stock shim", node.Stock, nil},
	{"stock + tini", node.Stock, []string{"/tini", "--"}},
	{"reapshim", node.Ours, nil},
	{"reapshim, no init", node.Default, nil},
}

func main() { os.Exit(node.Enter(run)) }

func run() int {
	var t console
	fmt.Println("Starting a private containerd...")
	d := node.Shared(t)
	image := node.Image{Files: []node.File{{Path: "/tini", From: node.Program(t, "tini-static")}}}

	rows := make([][]*node.Container, len(cases))
	for i, leak := range cases {
		fmt.Printf("Leaking: %d %s\n", leaks, leak.name)
		for _, setup := range setups {
			c := d.Run(t, node.Spec{Shim: setup.shim, Image: image, Args: slices.Concat(setup.prefix, leak.workload)})
			c.Stdout.Await(t, "ready")
			for n := 0; n < leaks && leak.exec != nil; n++ {
				if r := c.Exec(t, leak.exec...); r.Code != 0 {
					t.Fatalf("%q: %+v", leak.exec, r)
				}
			}
			rows[i] = append(rows[i], c)
		}
	}
	fmt.Printf("Waiting %v...\n\n", drain)
	time.Sleep(node.Scale(drain))

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "Zombies left by")
	for _, setup := range setups {
		fmt.Fprint(table, "\t", setup.name)
	}
	left := 0
	for i, row := range rows {
		fmt.Fprintf(table, "\n%d %s", leaks, cases[i].name)
		for j, c := range row {
			zombies := len(c.Zombies(t))
			fmt.Fprint(table, "\t", zombies)
			if setups[j].shim != node.Stock {
				left += zombies
			}
		}
	}
	fmt.Fprintln(table)
	node.Must(t, table.Flush())
	if left > 0 {
		t.Fatalf("reapshim left zombies. containerd logged:\n%s", d.LogOf("reap-"))
	}
	return 0
}

// console stands in for a test. It need not clean up: the node ends with it.
type console struct{}

func (console) Helper()        {}
func (console) Cleanup(func()) {}
func (console) Failed() bool   { return false }

func (console) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (c console) Errorf(format string, args ...any) { c.Fatalf(format, args...) }

func (c console) Fatalf(format string, args ...any) {
	c.Logf("demo: "+format, args...)
	os.Exit(1)
}
