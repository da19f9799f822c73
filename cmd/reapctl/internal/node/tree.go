package node

import (
	"cmp"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/text"
)

// maxZombieGroups bounds the names and statuses that are listed for one parent.
const maxZombieGroups = 10

// buildTree returns the roots: the first process, the execs, and whatever lies
// deeper than record.MaxTreeDepth. Branches with zombies come first.
func buildTree(processes []census.Process) []record.Process {
	live := map[int]bool{}
	byParent := map[int][]census.Process{}
	for _, p := range processes {
		live[p.PID] = !p.Zombie
		byParent[p.PPID] = append(byParent[p.PPID], p)
	}
	tops := slices.DeleteFunc(slices.Clone(processes), func(p census.Process) bool { return p.Zombie || live[p.PPID] })

	var build func(p census.Process, depth int) record.Process
	build = func(p census.Process, depth int) record.Process {
		tree := record.Process{PID: p.InnerPID, HostPID: p.PID, Name: text.Clean(p.Name, model.MaxName), State: string(p.State)}
		var dead []census.Process
		for _, child := range byParent[p.PID] {
			switch {
			case child.Zombie:
				dead = append(dead, child)
			case depth == record.MaxTreeDepth:
				tops = append(tops, child)
			default:
				branch := build(child, depth+1)
				tree.Children = append(tree.Children, branch)
				tree.Below += branch.Below
			}
		}
		tree.Below += len(dead)
		tree.Zombies, tree.OtherZombies = groupZombies(dead)
		zombiesFirst(tree.Children)
		return tree
	}

	roots := []record.Process{}
	for i := 0; i < len(tops); i++ { // build appends to tops
		roots = append(roots, build(tops[i], 1))
	}
	zombiesFirst(roots)
	return roots
}

func zombiesFirst(branches []record.Process) {
	slices.SortStableFunc(branches, func(a, b record.Process) int { return cmp.Compare(b.Below, a.Below) })
}

func groupZombies(dead []census.Process) (groups []record.ZombieGroup, others int) {
	index := map[record.ZombieGroup]int{}
	for _, z := range dead {
		key := record.ZombieGroup{Name: text.Clean(z.Name, model.MaxName)}
		key.Status, key.Signal = model.Decode(z.Status)
		if _, ok := index[key]; !ok {
			index[key] = len(groups)
			groups = append(groups, key)
		}
		groups[index[key]].Count++
	}
	slices.SortStableFunc(groups, func(a, b record.ZombieGroup) int { return cmp.Compare(b.Count, a.Count) })
	shown := min(len(groups), maxZombieGroups)
	for _, group := range groups[shown:] {
		others += group.Count
	}
	return groups[:shown], others
}
