package watch

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

func TestOnlyAPileThatStillGrowsHasARate(t *testing.T) {
	const now = time.Hour
	for _, test := range []struct {
		every, lastAgo time.Duration
		want           float64
	}{{2 * time.Second, time.Second, 30}, {model.Tick, time.Second, 0}, {2 * time.Second, time.Minute, 0}} {
		var zombies []model.Zombie
		for i := range time.Duration(10) {
			zombies = append(zombies, model.Zombie{StartTime: uint64((now - test.lastAgo - i*test.every) / model.Tick)})
		}
		if got := pileOf(Outcome{Decision: policy.Decision{Parent: model.Parent{Zombies: zombies}}}, now).PerMinute; got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestTheSummaryOfAHostileContainerIsSmall(t *testing.T) {
	var s model.Snapshot
	for range 200 {
		p := model.Parent{Name: strings.Repeat("\xff", 15), InnerPID: 2}
		for i := range 200 {
			p.Zombies = append(p.Zombies, model.Zombie{Name: "\xff\x1b" + strconv.Itoa(min(i, 150)), Status: 9})
		}
		s.Parents = append(s.Parents, p)
	}
	c := Report{Snapshot: s}.Summary()
	if data, err := json.Marshal(c); err != nil || len(data) > 32<<10 || strings.Contains(string(data), `\ufffd`) {
		t.Errorf("%d bytes, error %v: %.200s", len(data), err, data)
	}
	if top := c.Parents[0].Children[0]; c.Zombies != 40_000 || top != (model.Children{Name: `\xff\x1b150`, Count: 50, Failed: 50, Killed: 50}) {
		t.Errorf("%d zombies, the most frequent being %v", c.Zombies, top)
	}
}
