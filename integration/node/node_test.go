package node_test

import (
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

func TestMain(m *testing.M) { node.Main(m) }

func TestSmoke(t *testing.T) {
	for _, v := range node.Versions {
		t.Run(v, func(t *testing.T) {
			d := node.StartDaemon(t, node.Config{Version: v})
			e := d.Events(t)
			c := d.Run(t, node.Spec{Shim: node.Stock, Args: []string{"/fixture", "forget", "5", "true"}})
			c.Stdout.Await(t, "ready")
			t.Log(c.Exec(t, "ps"), len(c.Zombies(t)), e.Of(c.ID))
			d.Restart(t)
			t.Log(d.Run(t, node.Spec{Shim: node.Stock, HostRoot: true, Args: node.Sh("python3 -V; node -v; java -version; cat /x"), Image: node.Image{Files: []node.File{{Path: "/x", Data: "x"}}}}).Result(t))
			t.Log(d.Run(t, node.Spec{Shim: node.Stock, Terminal: true, Args: node.Sh("tty")}).Result(t))
			p := d.RunPod(t, node.PodSpec{Shim: node.Stock, Network: true}).Run(t, node.PodContainerSpec{Args: []string{"/fixture", "forget", "5", "true"}})
			p.AwaitLog(t, "ready")
			t.Log(p.Exec(t, "ip", "a"), len(p.Zombies(t)))
		})
	}
}
