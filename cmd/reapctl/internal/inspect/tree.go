package inspect

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/text"
)

// A container chooses how wide and how deep its tree is, and so would choose
// how much is printed.
const (
	maxZombieGroups = 10
	maxDepth        = 32
	maxTreeLines    = 200
)

// process is a live process. It is part of the JSON output.
type process struct {
	PID     int           `json:"pid"`
	HostPID int           `json:"host_pid"`
	Name    string        `json:"name"`
	State   string        `json:"state"`
	Zombies []zombieGroup `json:"zombies,omitempty"`
	// OtherZombies counts those beyond the largest groups.
	OtherZombies int        `json:"other_zombies,omitempty"`
	Children     []*process `json:"children,omitempty"`

	below int // zombies here and in all descendants
}

// zombieGroup is a parent's zombies of one name and status.
type zombieGroup struct {
	Name   string `json:"name"`
	Status int    `json:"status"`
	Signal int    `json:"signal,omitempty"`
	Count  int    `json:"count"`
}

// buildTree returns the roots: the first process, the execs, and whatever lies
// deeper than maxDepth. Branches with zombies come first.
func buildTree(processes []census.Process) []*process {
	live := map[int]bool{}
	byParent := map[int][]census.Process{}
	for _, p := range processes {
		live[p.PID] = !p.Zombie
		byParent[p.PPID] = append(byParent[p.PPID], p)
	}
	tops := slices.DeleteFunc(slices.Clone(processes), func(p census.Process) bool { return p.Zombie || live[p.PPID] })

	var build func(p census.Process, depth int) *process
	build = func(p census.Process, depth int) *process {
		node := &process{PID: p.InnerPID, HostPID: p.PID, Name: text.Clean(p.Name, model.MaxName), State: string(p.State)}
		var dead []census.Process
		for _, child := range byParent[p.PID] {
			switch {
			case child.Zombie:
				dead = append(dead, child)
			case depth == maxDepth:
				tops = append(tops, child)
			default:
				branch := build(child, depth+1)
				node.Children = append(node.Children, branch)
				node.below += branch.below
			}
		}
		node.below += len(dead)
		node.Zombies, node.OtherZombies = groupZombies(dead)
		zombiesFirst(node.Children)
		return node
	}

	roots := []*process{}
	for i := 0; i < len(tops); i++ { // build appends to tops
		roots = append(roots, build(tops[i], 1))
	}
	zombiesFirst(roots)
	return roots
}

func zombiesFirst(branches []*process) {
	slices.SortStableFunc(branches, func(a, b *process) int { return cmp.Compare(b.below, a.below) })
}

func groupZombies(dead []census.Process) (groups []zombieGroup, others int) {
	index := map[zombieGroup]int{}
	for _, z := range dead {
		key := zombieGroup{Name: text.Clean(z.Name, model.MaxName)}
		key.Status, key.Signal = model.Decode(z.Status)
		if _, ok := index[key]; !ok {
			index[key] = len(groups)
			groups = append(groups, key)
		}
		groups[index[key]].Count++
	}
	slices.SortStableFunc(groups, func(a, b zombieGroup) int { return cmp.Compare(b.Count, a.Count) })
	shown := min(len(groups), maxZombieGroups)
	for _, group := range groups[shown:] {
		others += group.Count
	}
	return groups[:shown], others
}

func writeTree(out io.Writer, roots []*process) {
	lines := 0
	line := func(pid, hostPID, rest string) {
		if lines++; lines <= maxTreeLines {
			fmt.Fprintf(out, "  %7s %8s  %s\n", pid, hostPID, rest)
		}
	}
	var write func(p *process, own, indent string)
	write = func(p *process, own, indent string) {
		line(strconv.Itoa(p.PID), strconv.Itoa(p.HostPID), own+p.Name)
		var dead []string
		for _, z := range p.Zombies {
			dead = append(dead, fmt.Sprintf("%d x %s <defunct> (%s)", z.Count, z.Name, model.Describe(z.Status, z.Signal)))
		}
		if p.OtherZombies > 0 {
			dead = append(dead, fmt.Sprintf("%d more <defunct>", p.OtherZombies))
		}
		left := len(dead) + len(p.Children)
		branch := func() (string, string) {
			if left--; left == 0 {
				return indent + "└─ ", indent + "   "
			}
			return indent + "├─ ", indent + "│  "
		}
		for _, group := range dead {
			own, _ := branch()
			line("", "", own+group)
		}
		for _, child := range p.Children {
			own, indent := branch()
			write(child, own, indent)
		}
	}

	line("PID", "HOST PID", "PROCESS")
	for _, root := range roots {
		write(root, "", "")
	}
	if lines > maxTreeLines {
		fmt.Fprintf(out, "  ... %d more lines; -o json has them all\n", lines-maxTreeLines)
	}
}
