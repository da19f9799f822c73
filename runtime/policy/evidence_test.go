package policy

import (
	"testing"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// marked gives evidence to the last n of a parent's zombies.
func marked(evidence model.Evidence, n int, p model.Parent) model.Parent {
	for i := len(p.Zombies) - n; i < len(p.Zombies); i++ {
		p.Zombies[i].Evidence = evidence
	}
	return p
}

func TestEvidence(t *testing.T) {
	mixed := func() model.Parent { return holding(1, group{2, minute, failure}, group{3, 10 * second, 0}) }
	for _, test := range []struct {
		name   string
		parent model.Parent
		mode   settings.CollectMode
		passed []model.Overrun
		want   string
	}{
		{name: "however few", parent: marked(model.Adopted, 1, holding(1, group{1, 7 * second, failure})), want: "evidence 0+1"},
		{name: "it may yet reap", parent: marked(model.Adopted, 1, holding(1, group{1, 6 * second, 0})), want: "evidence"},
		{name: "younger ones go along", parent: marked(model.Adopted, 6, holding(1, group{1, 8 * second, 0}, group{2, 3 * second, 0}, group{3, second, 0})), want: "evidence 3+0"},
		{name: "bounded", parent: marked(model.Adopted, 3, mixed()), mode: settings.CollectBounded, want: "few"},
		{name: "off", parent: marked(model.Adopted, 3, mixed()), mode: settings.CollectOff, want: "off"},
		{name: "eager does no less", parent: marked(model.Adopted, 3, mixed()), mode: settings.CollectEager, want: "evidence 3+0"},
		{name: "orphans are not held against its own child", parent: marked(model.Adopted, 500, holding(1, group{1, 60 * minute, 0}, group{500, 5 * second, 0})), want: "evidence"},
		{
			name: "evidence goes first past a limit", passed: passed(31), want: "pressure 0+31",
			parent: marked(model.Adopted, 40, holding(1, group{39, 5 * second, 0}, group{1, 2 * second, 0}, group{40, second, failure})),
		},
	} {
		in := Input{Snapshot: model.Snapshot{Now: now, Overruns: test.passed, Parents: []model.Parent{test.parent}}, Settings: settings.Default()}
		if test.mode != "" {
			in.Settings.Collect = test.mode
		}
		d := Decide(in)
		if got := brief(t, d); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
		if in.Snapshot.Now = d[0].Due; test.want == "evidence" && len(Decide(in)[0].Take) == 0 {
			t.Errorf("%s: nothing is taken when it is due", test.name)
		}
	}
}
