package node

import (
	"strconv"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

func TestQueueSumsWhatItHasNoRoomFor(t *testing.T) {
	q := NewQueue()
	for range 2 { // a queue that was emptied is as good as new
		const containers, rounds = 3 * maxSums, 5
		for i := range containers * rounds {
			who := record.Identity{ID: strconv.Itoa(i % containers)}
			q.add(record.Event{Container: who, Exit: &model.Exit{By: "init"}})
			q.add(record.Event{Container: who, Summary: &record.Summary{By: "init", Count: 9}})
		}
		events, total := q.Take(), uint64(0)
		for _, e := range events {
			if total++; e.Summary != nil {
				total += e.Summary.Count - 1
			}
		}
		if total != 10*containers*rounds || len(events) > maxEvents+maxSums+1 {
			t.Errorf("%d exits in %d events, want %d in at most %d", total, len(events), 10*containers*rounds, maxEvents+maxSums+1)
		}
	}
}
