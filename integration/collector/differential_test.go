package collector_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

var seeds = flag.Int("seeds", 2, "how many random programs to run in each language")

// language spells the steps of a random program. The file has the functions that
// they call, and a line "STEPS".
type language struct {
	file, step string
	// threads is how many pids the runtime may need for itself.
	threads int
	program func(source string) program
}

var languages = map[string]language{
	"C": {"random.c", "\t%s(%d, %d);\n", 1, func(source string) program {
		return program{command: programs + "/" + source + ".out", build: building("cd $OUT && musl-gcc -static", source, "-o", source+".out")}
	}},
	"Python": {"random.py", "%s(%d, %d)\n", 1, func(source string) program {
		return program{command: programs + "/neglect-py " + programs + "/" + source, hostRoot: true, build: python.build}
	}},
	"Go": {"random.go", "\t%s(%d, %d)\n", 12, func(source string) program {
		return program{command: programs + "/" + source + ".out", build: building("cd $OUT && GO111MODULE=off CGO_ENABLED=0 go build -o", source+".out", source)}
	}},
}

// plan is a random program that is correct and stays within its limit.
type plan struct {
	language
	steps strings.Builder
	want  []string

	started      int
	held         map[int]int // the status of each child that it may yet wait for
	others       []int       // the statuses of forgotten children and of orphans
	orphans, top int         // top is the most pids that it ever needs
}

func (p *plan) do(function string, a, b int) {
	fmt.Fprintf(&p.steps, p.step, function, a, b)
	// An orphan takes three pids while it is being made.
	p.top = max(p.top, p.threads+len(p.held)+len(p.others)+2*p.orphans)
}

func (p *plan) start(status int) {
	p.held[p.started] = status
	p.do("start", p.started, status)
	p.started++
}

func (p *plan) wait(child int) {
	if status, held := p.held[child]; held {
		p.want = append(p.want, fmt.Sprint(status))
		p.do("finish", child, 0)
		delete(p.held, child)
	}
}

// reap waits for any child until there is none.
func (p *plan) reap() {
	count, sum := len(p.held)+len(p.others), 0
	for _, status := range p.held {
		sum += status
	}
	for _, status := range p.others {
		sum += status
	}
	p.want = append(p.want, fmt.Sprintf("%d/%d", count, sum))
	p.do("reap", 0, 0)
	p.held, p.others, p.orphans = map[int]int{}, nil, 0
}

func newPlan(l language, seed int) *plan {
	const steps, longSleep = 30, 9500 // longer than a zombie with evidence is left
	p, random := &plan{language: l, held: map[int]int{}}, rand.New(rand.NewPCG(uint64(seed), uint64(len(l.file))))
	status := func() int { return random.IntN(2) * random.IntN(100) }
	reaps, pauses := seed%2 == 0, []int{5 + random.IntN(10), 15 + random.IntN(15)}
	for step := range steps {
		switch choice := random.IntN(10); {
		case slices.Contains(pauses, step):
			p.do("rest", longSleep, random.IntN(2))
		case choice < 3:
			for range 1 + random.IntN(40) {
				p.start(status())
			}
		case choice < 4:
			p.others = append(p.others, status())
			p.do("forget", p.others[len(p.others)-1], 0)
		case choice < 6:
			p.others, p.orphans = append(p.others, status()), p.orphans+1
			p.do("daemonise", p.others[len(p.others)-1], random.IntN(2))
		case choice < 7 && reaps:
			p.reap()
		case choice < 8:
			for range random.IntN(20) {
				p.wait(random.IntN(p.started + 1))
			}
		default:
			p.do("rest", random.IntN(500), random.IntN(2))
		}
	}
	for _, child := range random.Perm(p.started) {
		p.wait(child)
	}
	if reaps {
		p.reap()
	}
	return p
}

func TestRandomProgramsGetTheSameStatusesEverywhere(t *testing.T) {
	t.Parallel()
	const together = 2
	agents := withAgents(t)
	node.Must(t, os.MkdirAll(programDir(), 0o755))
	for first := 0; first < *seeds; first += together {
		cases := map[string]correct{}
		for seed := first; seed < min(first+together, *seeds); seed++ {
			for name, l := range languages {
				p, source := newPlan(l, seed), fmt.Sprint("seed", seed, "-", l.file)
				frame := node.ReadFile(t, "testdata/"+l.file+".in")
				node.WriteFile(t, filepath.Join(programDir(), source), strings.Replace(frame, "STEPS\n", p.steps.String(), 1))
				cases[fmt.Sprint(name, " ", seed)] = correct{program: l.program(source), script: "exec @", pids: int64(p.top + 2), want: strings.Join(p.want, " ")}
			}
		}
		atOnce(t, cases, func(t *testing.T, c correct) { c.check(t, agents) })
	}
}
