package engines

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

var eagerLabels = []string{"--label=reapshim/collect=eager", "--label=reapshim/grace=1s"}

func collected(container, namespace, pod string, n int) string {
	return fmt.Sprintf(`reapshim_reaped_total{by="collector",container=%q,namespace=%q,pod=%q} %d`, container, namespace, pod, n)
}

func TestEveryEngineOnOneMachine(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	leakyPod(t, d, "shop", "web", "app", 3)
	const check = "--health-cmd=timeout 1 true"
	engines := map[string]engine{"docker": docker(t), "podman": podman(t, false), "rootless": podman(t, true)}
	billing := engines["docker"].run(t, "billing", 5, check, "--health-interval=1h", "--pids-limit=70")
	ledger := engines["podman"].run(t, "ledger", 40, check, "--health-interval=disable", "--pids-limit=90")
	mine := engines["rootless"].run(t, "mine", 7, check, "--health-interval=disable")
	engines["rootless"].run(t, "ledger", 2)

	if d := statusOfAll(t, 57); len(d.Containers) != 5 || len(d.Host) != 0 {
		t.Errorf("status: %+v", d)
	}
	for target, want := range map[string]row{
		"billing":   {ID: billing.id, Engine: "docker", Namespace: "moby", Zombies: 5},
		"ledger":    {ID: ledger.id, Engine: "podman", Namespace: "podman", Zombies: 40},
		"mine":      {ID: mine.id, Engine: "podman", Namespace: "podman", Zombies: 7, UID: user},
		"mine@4321": {ID: mine.id, Engine: "podman", Namespace: "podman", Zombies: 7, UID: user},
	} {
		got := one(t, "explain", target)
		if got.ID != want.ID || got.Engine != want.Engine || got.Namespace != want.Namespace || got.Zombies != want.Zombies || got.UID != want.UID {
			t.Errorf("%s: got %+v, want %+v", target, got, want)
		}
		if probes := fmt.Sprintf("%q", got.Probes); probes != `[{"healthcheck" ["/bin/sh" "-c" "timeout 1 true"]}]` {
			t.Errorf("%s has the probes %s", target, probes)
		}
	}
	if limits := []int{one(t, "status", "billing").Pids.Limit, one(t, "status", "ledger").Pids.Limit}; !slices.Equal(limits, []int{70, 90}) {
		t.Errorf("the limits are %d", limits)
	}
	expect(t, reapctl(t, "status"), 0, "billing "+billing.id[:13], "ledger "+ledger.id[:13])
	if d := decode(t, reapctl(t, "status", "--output=json", "--namespace=podman")); len(d.Containers) != 3 || len(d.Host) != 0 {
		t.Errorf("with --namespace: %+v", d)
	}
	if got := decode(t, reapctl(t, "status", "--output=json", "--address="+d.Address)); len(got.Containers) != 1 || len(got.Host) != 0 {
		t.Errorf("with --address: %+v", got)
	}
	expect(t, reapctl(t, "status", "--address=/run/docker.sock"), 1, "leave --address out")

	expect(t, reapctl(t, "collect", "billing"), 0, "billing: collected 5 of 5")
	expect(t, reapctl(t, "collect", "ledger"), 0, "ledger: collected 40 of 40")
	expect(t, reapctl(t, "collect", "mine"), 0, "mine@4321: collected 7 of 7")
	statusOfAll(t, 5)

	t.Run("the agent takes on new containers, and keeps to their labels", func(t *testing.T) {
		// Nothing but the new container can cause a reading.
		agentAt(t, start(t, command(t, append(agentArgs, "--interval=1h")...)))
		events := start(t, command(t, "events", "--output=json"))
		events.Await(t, "Following")
		var labels []string
		for name, e := range engines {
			off := e.run(t, "off", 2, "--label=reapshim/collect=off")
			eager := e.start(t, "eager-"+name, forget(4), eagerLabels...)
			events.Await(t, `"name":"eager-`+name+`"`)
			labels = append(labels, map[string]string{
				"docker": "moby/" + eager.id, "podman": "podman/eager-podman", "rootless": "podman/eager-rootless@4321",
			}[name])
			if got := one(t, "status", off.id); got.Settings.Collect != "off" || got.Zombies != 2 {
				t.Errorf("under %s: %+v", name, got)
			}
		}
		metrics := agentAt(t, start(t, command(t, "agent", "--listen=127.0.0.1:0", "--interval=300ms")))
		for _, label := range labels {
			metrics.await(t, collected(label, "", "", 4))
		}
		metrics.await(t, `reapshim_container_name{container="moby/`+billing.id+`",engine="docker",name="billing",namespace="",pod=""} 1`)
		if out := reapctl(t, "collect", "--all").Stdout; strings.Count(out, "which --all respects") != len(engines) {
			t.Errorf("collect --all:\n%s", out)
		}
	})
}
