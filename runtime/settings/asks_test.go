package settings

import "testing"

func TestAsksForInit(t *testing.T) {
	for _, c := range []struct {
		config, annotation string
		want               bool
	}{
		{"", "other/init", false},
		{"", "reapshim/init", true},
		{"", "reapshim/signals", true},
		{"", "reapshim/init.app", true},
		{"", "reapshim/init.sidecar", false},
		{"", "reapshim/collect", false},
		{`pod-overrides = ["collect"]`, "reapshim/init", false},
		{`collect = "eager"`, "", false},
		{`init = "auto"`, "", true},
		{"[[rule]]\nnamespace = 'shop'\nsignals = 'all'", "", true},
		{"[[rule]]\nnamespace = 'ci'\ninit = 'always'", "", false},
	} {
		config, err := Parse([]byte(c.config))
		if err != nil {
			t.Fatal(err)
		}
		annotations := map[string]string{NamespaceAnnotation: "shop", ContainerAnnotation: "app", c.annotation: "auto"}
		if got := config.AsksForInit(annotations); got != c.want {
			t.Errorf("config %q and annotation %q: got %v, want %v", c.config, c.annotation, got, c.want)
		}
	}
}
