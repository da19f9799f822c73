package exits

import "github.com/reapshim/reapshim/internal/model"

// Summary stands for exits that a reader does not get one by one.
type Summary struct {
	// ContainerID is empty where a reader fell so far behind that the exits of
	// several containers had to share one sum.
	ContainerID string
	By          model.By
	Count       uint64
}

// Batch is what a reader gets at once. Every exit is in exactly one batch, as a
// record or in a summary's count.
type Batch struct {
	Records   []model.Exit
	Summaries []Summary
}

// Tally is what the hub knows of one container.
type Tally struct {
	model.Totals
	// Recent holds the last few records, oldest first.
	Recent []model.Exit
	// LastCollected is kept after it has left Recent, because it names the program
	// that leaks.
	LastCollected model.Exit
}
