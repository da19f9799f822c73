# reapshim/KEY applies to the whole pod, reapshim/KEY.CONTAINER to one container.
apiVersion: v1
kind: Pod
metadata:
  name: annotated
  annotations:
    reapshim/grace: 5s
    # "forgetful" never waits for its children: collect each after the grace.
    reapshim/collect.forgetful: eager
    # "first" has to be PID 1 itself.
    reapshim/init.first: never
spec:
  runtimeClassName: reap
  terminationGracePeriodSeconds: 1
  containers:
    - name: forgetful
      image: busybox:1.37
      command: [sh, -c, "sleep 1 & exec sleep 3600"]
    - name: first
      image: busybox:1.37
      command: [sh, -c, "echo I am PID $$$$; exec sleep 3600"]
