image:
  # Where you pushed the image that `make dist` builds. Required.
  repository: ""
  # Defaults to the version that the chart was packaged with.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Also run the pods that name no RuntimeClass, static pods included.
defaultRuntime: false
# Install, but change no container: only count and report zombies.
reportOnly: false
# Take reapshim off the nodes. Deleting the release never does that.
uninstall: false
# More flags for `reapctl install` and `reapctl uninstall`.
installArgs: []
uninstallArgs: []

runtimeClass:
  create: true
  name: reap

agent:
  # Prometheus metrics, on the pod's address.
  port: 9847
  # Post a Warning event on each leaking pod.
  events: true
  # More flags for `reapctl agent`.
  args: []

# Confine the pods' right to patch nodes to one label on their own node.
# Takes effect from Kubernetes 1.30.
admissionPolicy: true

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: ""
podAnnotations: {}
resources:
  requests:
    cpu: 10m
    memory: 32Mi
