package kube

import (
	"strconv"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

func TestReplicasAreOneFinding(t *testing.T) {
	var rows []row
	add := func(name string, replicas int, p model.Pile) {
		p.Name = "server"
		p.Shape = model.Neglected
		for i := range replicas {
			rows = append(rows, row{
				Target: record.Target{
					Identity: record.Identity{Name: "app", Pod: record.Pod{Namespace: "shop", Name: name + "-" + strconv.Itoa(i)}},
					Settings: &settings.Settings{Collect: settings.CollectOff, Rehearsal: settings.CollectAuto},
					Census:   &model.Census{Zombies: p.Zombies, Parents: []model.Pile{p}},
				},
				placement: placement{Node: "node-" + strconv.Itoa(i%3), Owner: owner{"Deployment", name}},
			})
		}
	}
	add("batch", 1, model.Pile{Zombies: 55, Forecast: &model.Forecast{Reason: "unproven"}})
	add("web", 28, model.Pile{Zombies: 10, Evidence: map[model.Evidence]uint64{model.NoPidfd: 10}, Forecast: &model.Forecast{WouldCollect: 10, Reason: "evidence"}})
	add("one", 1, model.Pile{Zombies: 1, Evidence: map[model.Evidence]uint64{model.NeverWaits: 1}})

	s := clusterStatus{session: &session{options: &options{plugin: true}}, nodes: []*node{{name: "n"}}}
	var out strings.Builder
	if err := s.writeText(&out, rows); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"shop web-0(+27) app Deployment/web node-0(+2) 280 server[0] - - leaking, would collect 280",
		"shop batch-0 app Deployment/batch node-0 55 server[0] - - holding, would collect 0",
		"would have collected 280 of 336 zombies, from 28 containers: 280 on evidence",
		"1 leaking (28 containers), 2 holding, 0 contained.", "explain -n shop web-0",
	} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}
