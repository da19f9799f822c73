package report

import (
	"fmt"
	"io"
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
	var write func(p record.Process, own, indent string)
	write = func(p record.Process, own, indent string) {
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
			left--
			if left == 0 {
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
