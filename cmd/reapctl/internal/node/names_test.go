package node

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/settings"
)

func TestTheKubeletsNamesComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	word := func() string { return fmt.Sprintf("%x-%x.k8s", random.Uint32(), random.IntN(16)) }
	for range 200 {
		pod := record.Pod{Namespace: word(), Name: word(), UID: word()}
		container := word()
		// cri-dockerd adds a suffix to a name that is taken.
		name := strings.Join([]string{"k8s", container, pod.Name, pod.Namespace, pod.UID, "0", word()}[:6+random.IntN(2)], "_")
		b := Bundle{Annotations: map[string]string{settings.NamespaceAnnotation: "claimed"}}
		if !b.nameByKubelet(name, "pause") || b.Pod != pod || b.Name != container || b.Annotations[settings.NamespaceAnnotation] != pod.Namespace {
			t.Errorf("%s gives %+v", name, b)
		}
	}
}

func FuzzNameByKubelet(f *testing.F) {
	for _, name := range []string{"k8s_app_web_shop_ab12_0", "k8s_POD_web_shop_ab12_0", "k8s_____", "billing"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		var b Bundle
		named := b.nameByKubelet(name, "pause")
		if whole := b.Pod.Name != "" && b.Pod.Namespace != "" && (b.Name != "" || b.Sandbox); named != whole {
			t.Errorf("%q gives %v and %+v", name, named, b.Identity)
		}
	})
}
