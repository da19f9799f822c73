# Required.
# agent: run the agent alone. It collects under the stock shim, and changes no node.
# install: put the shim on each node, which restarts containerd once.
mode: ""

image:
  # Where you pushed the image that `make dist` builds. Required.
  repository: ""
  # Defaults to the version that the chart was packaged with.
  tag: ""
  # sha256:..., which pins the image whatever the tag says.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A change of the values from here to reportOnly reaches the nodes in about a
# minute, and restarts no pod.
#
# The keys of /etc/reapshim/config.toml. While this is empty, each node's own file holds.
nodeConfig: {}
#  grace: 2m
#  rule:
#    - namespace: [ci, "build-*"]
#      collect: eager
# The [[unit]] tables of /etc/reapshim/units.toml: the host's services that the agent collects from.
hostUnits: []
#  - name: api.service
# Let these values take the place of a file that someone wrote on the node.
# Without this, the pod on such a node is not Ready.
replaceNodeFiles: false
# Collect nothing, and say what would have been collected: a rehearsal, or a brake.
reportOnly: false

# The values from here to runtimeClass are for the mode install.
#
# Also run the pods that name no RuntimeClass, static pods included.
defaultRuntime: false
# With defaultRuntime, true makes reapshim's init PID 1 in those pods, and false
# leaves it to those that ask. Unset is false, except that a node which was made
# the default before this value existed keeps the init.
defaultInit: null
# Take reapshim off the nodes. Deleting the release never does that.
uninstall: false
# More flags for `reapctl install` and `reapctl uninstall`.
installArgs: []
uninstallArgs: []

runtimeClass:
  create: true
  name: reap

agent:
  # Collect from the containers that no reapshim watches. Unset is true in the
  # mode agent and with defaultRuntime, and false otherwise.
  collect: null
  # Prometheus metrics, on the pod's address.
  port: 9847
  # Post a Warning event on each leaking pod.
  events: true
  # Let the agent get pods, so that an event names the probe that leaves zombies.
  # A pod's spec includes its environment variables.
  probes: true
  # More flags for `reapctl agent`.
  args: []

# Who may use `kubectl reap`, as the subjects of a RoleBinding. Collectors may read too.
access:
  readers: []
  collectors: []

# Confine the pods' right to patch nodes to one label on their own node, and
# readers and collectors to the agent. Takes effect from Kubernetes 1.30.
admissionPolicy: true
# Warn whoever applies a pod or a workload with a bad reapshim annotation.
# Needs Kubernetes 1.30.
annotationWarnings: false

# These two need the Prometheus Operator. Its selectors often want a label.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  # Defaults to the release's namespace.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
networkPolicy:
  enabled: false
  # Who may scrape the metrics, as the peers of a NetworkPolicy. Empty is everyone.
  from: []

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
# Unless priorityClassName names another, the chart makes a class for its pods.
# They are then among the last to be evicted, and never push a workload out.
priorityClass:
  create: true
priorityClassName: ""
# Empty is a maxSurge of 10%: a node's old pod goes only when its new one is Ready.
updateStrategy: {}
podLabels: {}
podAnnotations: {}
# Enough for an agent that collects from 110 leaking pods. There is no limit,
# because a throttled agent would keep a workload's thread stopped for longer.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
