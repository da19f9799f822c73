# For nodes set up with `reapctl install`; the chart brings its own.
# Label each such node: kubectl label node NODE reapshim/ready=true
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: reap
handler: reap
scheduling:
  nodeSelector:
    reapshim/ready: "true"
