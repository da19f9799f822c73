package install

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/shim/api"
)

// parsed returns nil for a broken config.
func parsed(text string) *settings.Config {
	config, _ := settings.Parse([]byte(text))
	return config
}

func TestStrays(t *testing.T) {
	says := func(set *api.Settings) *api.StatusResponse {
		return &api.StatusResponse{Containers: []*api.Container{{Id: "other"}, {Id: "c", Settings: set}}}
	}
	collects := says(&api.Settings{Collect: "auto"})
	holdsBack := says(&api.Settings{Collect: "off", LeftAlone: "the node config says report-only"})
	const brake = "report-only = true\n"
	for _, c := range []struct {
		config string
		answer *api.StatusResponse
		want   string
	}{
		{"", collects, "{[] [] []}"},
		{"", nil, "{[] [] []}"},
		{"", holdsBack, "{[] [c] []}"},
		{brake, holdsBack, "{[] [] []}"},
		{brake, collects, "{[c] [] []}"},
		{brake, says(&api.Settings{Collect: "off"}), "{[] [] []}"},
		{brake, nil, "{[] [] [c]}"},
		{brake + "[[rule]]\ncontainer = 'app'\nreport-only = false", collects, "{[] [] []}"},
		{"disabled = true", collects, "{[c] [] []}"},
		{"broken", collects, "{[c] [] []}"},
	} {
		b := node.Bundle{Annotations: map[string]string{settings.ContainerAnnotation: "app"}}
		b.ID = "c"
		var s strays
		s.add(b, c.answer, parsed(c.config))
		if got := fmt.Sprint(s); got != c.want {
			t.Errorf("with %q and the answer %v: got %s, want %s", c.config, c.answer, got, c.want)
		}
		if len(s.collecting) > 0 && (!strings.Contains(s.nothingCollected(), "except") || !strings.Contains(s.findings()[0].Detail, "still collects from c")) {
			t.Errorf("it says %q, and %v", s.nothingCollected(), s.findings())
		}
	}
}

func TestJudgeAgent(t *testing.T) {
	for _, c := range []struct {
		container            *api.Container
		config, capabilities string
		want                 string
	}{
		{&api.Container{}, "", "284004", "ok it watches 1 container"},
		{&api.Container{}, "", "204004", "failed it lacks CAP_SYS_PTRACE"},
		{&api.Container{}, "", "084004", "failed it lacks CAP_SYS_ADMIN"},
		{&api.Container{}, "", "284000", "failed it lacks CAP_DAC_READ_SEARCH"},
		{&api.Container{}, "report-only = true", "284004", "warning it rehearses"},
		{&api.Container{}, "disabled = true", "284004", "warning it collects nothing"},
		{&api.Container{Census: &api.Census{LoanError: "read-only"}}, "", "284004", "warning it has trouble with a container: read-only"},
	} {
		root := fstest.MapFS{"proc/7/status": {Data: []byte("CapEff:\t" + c.capabilities + "\n")}}
		answer := &api.StatusResponse{ShimVersion: version.String(), Containers: []*api.Container{c.container}}
		if f := judgeAgent("it", answer, parsed(c.config), lackedRight(root, 7)); !strings.HasPrefix(string(f.Status)+" "+f.Detail, c.want) {
			t.Errorf("got %+v, want %q", f, c.want)
		}
	}
}
