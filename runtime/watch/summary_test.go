package watch

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
)

func TestShape(t *testing.T) {
	own, other, adopted := model.Zombie{Session: 1}, model.Zombie{Session: 2}, model.Zombie{Session: 1, Evidence: model.Adopted}
	for _, test := range []struct {
		innerPID int
		zombies  []model.Zombie
		want     string
	}{
		{7, []model.Zombie{other, other}, model.Neglected},
		{7, []model.Zombie{adopted}, model.Orphans},
		{1, []model.Zombie{own, other, adopted}, model.Orphans},
		{1, []model.Zombie{own, own, other}, model.Either},
	} {
		if got := shape(model.Parent{InnerPID: test.innerPID, Session: 1, Zombies: test.zombies}); got != test.want {
			t.Errorf("pid %d holding %v: %s, want %s", test.innerPID, test.zombies, got, test.want)
		}
	}
}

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
		if got := perMinute(zombies, now); got != test.want {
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
