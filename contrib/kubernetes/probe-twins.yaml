# Two pods that differ only in their runtime. busybox's timeout leaves an orphan
# at every probe, and sleep never waits for it. Compare:
#
#   kubectl exec probe-stock -- ps -o pid,stat,comm
#   kubectl exec probe-reap -- ps -o pid,stat,comm
#
# Delete probe-stock afterwards: it gains a zombie every second.
apiVersion: v1
kind: Pod
metadata:
  name: probe-stock
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, "3600"]
      readinessProbe:
        exec:
          command: [timeout, "1", "true"]
        periodSeconds: 1
        timeoutSeconds: 5
  restartPolicy: Never
---
apiVersion: v1
kind: Pod
metadata:
  name: probe-reap
spec:
  runtimeClassName: reap
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, "3600"]
      readinessProbe:
        exec:
          command: [timeout, "1", "true"]
        periodSeconds: 1
        timeoutSeconds: 5
  restartPolicy: Never
