//go:build k8s

package kube_test

import (
	"fmt"
	"strings"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// promises are the cases in which our shim is meant to differ.
var promises = map[string]func(stock, ours side){
	"orphans of a probe that timed out are reaped": func(stock, ours side) {
		leaksOnlyUnderStock(stock, ours, `
containers:
  - name: app
    IMAGE
    command: [sleep, "3600"]
    readinessProbe: {exec: {command: [sh, -c, "sleep 1.5; true"]}, periodSeconds: 1, timeoutSeconds: 1}`)
	},

	"orphans in a user namespace are reaped": func(stock, ours side) {
		leaksOnlyUnderStock(stock, ours, `
hostUsers: false
containers:
  - name: app
    IMAGE
    command: [sleep, "3600"]
    readinessProbe: {exec: {command: [timeout, "1", "true"]}, periodSeconds: 1, timeoutSeconds: 15}`)
	},

	"annotations reach one container": func(stock, ours side) {
		for _, s := range []side{stock, ours} {
			s.create(`
containers:
  - {name: eager, IMAGE, command: [/fixture, forget, "20", "true"]}
  - {name: plain, IMAGE, command: [/fixture, forget, "20", "true"]}
  - {name: first, IMAGE, command: [sh, -c, "echo pid $$$$.; exec sleep 3600"]}`,
				"annotations: {reapshim/grace: 1s, reapshim/collect.eager: eager, reapshim/init.first: never}")
			s.running("plain")
			pod := s.await("Ready", kube.Pod.Ready)
			s.log(pod, "first", "pid 1.")
			s.log(pod, "eager", "ready")
			if s.ours {
				s.awaitZombies(pod.Container("eager"), 0)
			} else {
				s.awaitZombies(pod.Container("eager"), 20)
			}
			s.awaitZombies(pod.Container("plain"), 20)
		}
	},

	"the annotated example does what it says": func(_, ours side) {
		ours.kubectl("create", "--filename", kube.Example("annotated-pod.yaml"))
		pod := ours.cluster.AwaitPod(ours.T, ours.namespace, "annotated", "Ready", kube.Pod.Ready)
		ours.log(pod, "first", "I am PID 1\n")
		kube.Await(ours.T, "the child to be collected", func() error {
			// The init and sleep are left.
			if living, zombies := pod.Container("forgetful").Processes(ours.T); len(living) != 2 || len(zombies) != 0 {
				return fmt.Errorf("living %+v, zombies %+v", living, zombies)
			}
			return nil
		})
	},

	"a bad annotation fails no container": func(_, ours side) {
		ours.create(`
containers:
  - {name: good, IMAGE, command: [sh, -c, "echo pid $$$$.; exec sleep 3600"]}
  - {name: bad, IMAGE, command: [sh, -c, "echo pid $$$$.; exec sleep 3600"]}`,
			"annotations: {reapshim/init.bad: sometimes}")
		pod := ours.await("Ready", kube.Pod.Ready)
		ours.log(pod, "good", "pid 16.") // behind the init
		ours.log(pod, "bad", "pid 1.")
	},

	// The kubelet sets its limit of 300 on the pod's cgroup, not the container's.
	"a leaker can keep forking under the pod's pids limit": func(stock, ours side) {
		ours.machine.Import(ours.T, node.Image{Name: "node.test/neglect:1", Files: []node.File{
			{Path: "/neglect", From: node.Build(ours.T, "./integration/fixture")},
		}}.Archive(ours.T))
		for _, s := range []side{stock, ours} {
			// 150 children at once, and then 250 more, ten a second.
			s.create(`
restartPolicy: Never
containers: [{name: app, image: "node.test/neglect:1", command: [/neglect, forget, "150", "100", "250"], terminationMessagePolicy: FallbackToLogsOnError}]`)
		}
		pod := ours.running("app")
		if text := stock.ended("app"); !strings.Contains(text, "resource temporarily unavailable") {
			stock.Errorf("under the stock shim: %s", text)
		}
		ours.log(pod, "app", "done")
	},
}

func leaksOnlyUnderStock(stock, ours side, spec string) {
	stock.create(spec)
	ours.create(spec)
	kube.AwaitLeak(stock.T, stock.running("app").Container("app"))
	kube.StaysClean(ours.T, ours.running("app").Container("app"))
}

func (s side) awaitZombies(c kube.Container, want int) {
	s.Helper()
	kube.Await(s.T, fmt.Sprintf("%d zombies in %s", want, c.Name), func() error {
		if n := c.Zombies(s.T); n != want {
			return fmt.Errorf("it has %d", n)
		}
		return nil
	})
}
