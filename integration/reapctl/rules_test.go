package reapctl

import (
	"fmt"
	"net"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/node"
)

func TestALaterNodeConfigHoldsUnderOurShim(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{ID: "ours", Args: forget("3")})
	awaitZombies(t, c, 3)
	node.SetConfig(t, "report-only = true")
	for _, target := range []string{"ours", "--all"} {
		contains(t, expect(t, 3, d, "collect", target, patient), "says report-only")
	}
	hasZombies(t, c, 3)
}

func TestAPodWithoutANameIsRefused(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{ID: "dockers", Shim: node.Stock, Namespace: "moby", Args: forget("3"), Opts: []oci.SpecOpts{
		node.Edit(func(s *specs.Spec) { s.Linux.CgroupsPath = "/kubepods/podab12/dockers" }),
	}})
	awaitZombies(t, c, 3)
	contains(t, expect(t, 4, d, "collect", "--all", patient), fmt.Sprint("reapctl collect --pid ", c.PID()))
	contains(t, expect(t, 0, d, "collect", "--pid", fmt.Sprint(c.PID()), patient), "collected 3 of 3")
}

func TestExplainSaysWhereTheAgentsSettingsComeFrom(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	stockPod(t, d, "shop/off/app", 2, map[string]string{"reapshim/collect": "off"})
	free, err := net.Listen("tcp", "127.0.0.1:0")
	node.Must(t, err)
	node.Must(t, free.Close())
	a := startAgent(t, d, "--collect", fmt.Sprint("--read-port=", free.Addr().(*net.TCPAddr).Port))
	a.await(t, `reapshim_zombies{container="app",namespace="shop",pod="off"} 2`)
	a.url = "http://" + free.Addr().String()
	contains(t, a.get(t, "/v2/explain?timeout=1m&target=shop/off"), `{"key":"collect","value":"off","from":"the annotation reapshim/collect"}`)
	contains(t, expect(t, 0, d, "explain", "shop/off", patient), "collect=off (the annotation reapshim/collect)", "only in a new pod")
}
