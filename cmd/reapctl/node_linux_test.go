package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/spf13/pflag"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
)

// The chart's admission policy lists the flags that a collector may give. With
// --cluster, reapctl takes a kubeconfig, and that can name any program to run.
func TestCollectorsMayGiveOnlyTheNodesFlags(t *testing.T) {
	policy, err := os.ReadFile("../../contrib/chart/templates/access.yaml")
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile(`arg\.matches\('(.*)'\)`).FindSubmatch(policy)
	if found == nil {
		t.Fatal("the policy allows any argument")
	}
	allowed := regexp.MustCompile(string(found[1]))

	collect, _, err := nodeRoot().Find([]string{"collect"})
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"--", "shop/web-0", "-o", "json"}
	add := func(f *pflag.Flag) { args = append(args, "--"+f.Name, "--"+f.Name+"=1") }
	collect.LocalFlags().VisitAll(add)
	collect.InheritedFlags().VisitAll(add)
	for _, arg := range args {
		if got := allowed.MatchString(arg); got == kube.Wanted([]string{"reapctl", "collect", arg}) {
			t.Errorf("%s is allowed: %v", arg, got)
		}
	}
}
