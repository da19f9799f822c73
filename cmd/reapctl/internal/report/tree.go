package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

// maxTreeLines bounds the text of a tree, whose size a container chooses.
const maxTreeLines = 200

func writeTree(out io.Writer, roots []record.Process) {
	lines := 0
	line := func(pid, hostPID, rest string) {
		lines++
		if lines <= maxTreeLines {
			fmt.Fprintf(out, "  %7s %8s  %s\n", pid, hostPID, Clean(rest))
		}
	}
	var write func(p group, own, indent string)
	write = func(p group, own, indent string) {
		if p.count > 1 {
			line("", "", fmt.Sprintf("%s%d x %s", own, p.count, p.Name))
		} else {
			line(strconv.Itoa(p.PID), strconv.Itoa(p.HostPID), own+p.Name)
		}
		var dead []string
		for _, z := range p.Zombies {
			dead = append(dead, fmt.Sprintf("%d x %s <defunct> (%s)", z.Count, z.Name, model.Describe(z.Status, z.Signal)))
		}
		if p.OtherZombies > 0 {
			dead = append(dead, fmt.Sprintf("%d more <defunct>", p.OtherZombies))
		}
		children := fold(p.Children)
		left := len(dead) + len(children)
		branch := func() (string, string) {
			left--
			if left == 0 {
				return indent + "└─ ", indent + "   "
			}
			return indent + "├─ ", indent + "│  "
		}
		for _, zombies := range dead {
			own, _ := branch()
			line("", "", own+zombies)
		}
		for _, child := range children {
			own, indent := branch()
			write(child, own, indent)
		}
	}

	line("PID", "HOST PID", "PROCESS")
	for _, root := range fold(roots) {
		write(root, "", "")
	}
	if lines > maxTreeLines {
		fmt.Fprintf(out, "  ... %d more lines; -o json has them all\n", lines-maxTreeLines)
	}
}

// group is one process, or several of one name with all their children and zombies.
type group struct {
	record.Process
	count int
}

// fold joins the siblings of one name, if they are enough to be a pool of workers.
func fold(siblings []record.Process) (groups []group) {
	const pool = 4
	const maxZombieGroups = 8
	counts := map[string]int{}
	for _, p := range siblings {
		counts[p.Name]++
	}
	index := map[string]int{}
	for _, p := range siblings {
		if counts[p.Name] < pool {
			groups = append(groups, group{p, 1})
			continue
		}
		if _, known := index[p.Name]; !known {
			index[p.Name] = len(groups)
			groups = append(groups, group{record.Process{Name: p.Name}, counts[p.Name]})
		}
		g := &groups[index[p.Name]]
		g.Children = append(g.Children, p.Children...)
		g.OtherZombies += p.OtherZombies
		for _, z := range p.Zombies {
			i := slices.IndexFunc(g.Zombies, func(other record.ZombieGroup) bool {
				return other.Name == z.Name && other.Status == z.Status && other.Signal == z.Signal
			})
			switch {
			case i >= 0:
				g.Zombies[i].Count += z.Count
			case len(g.Zombies) < maxZombieGroups:
				g.Zombies = append(g.Zombies, z)
			default:
				g.OtherZombies += z.Count
			}
		}
	}
	return groups
}
