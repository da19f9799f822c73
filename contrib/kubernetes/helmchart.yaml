# For k3s and rke2: apply this, or put it in a server's manifests directory,
# /var/lib/rancher/k3s/server/manifests or /var/lib/rancher/rke2/server/manifests.
# Replace registry.example.com with the registry that you pushed to.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: reapshim
  namespace: kube-system
spec:
  # Or, with no registry for charts, in place of this line:
  #   chartContent: <the output of base64 -w0 dist/*-chart.tgz>
  chart: oci://registry.example.com/charts/reapshim
  # rke2's CIS profile admits privileged pods in kube-system.
  targetNamespace: kube-system
  valuesContent: |-
    # install puts the shim on each node, which restarts k3s or rke2 once.
    # agent runs the agent alone, and changes no node.
    mode: install
    image:
      repository: registry.example.com/reapshim
    # true also reaches static pods, such as rke2's kube-proxy.
    defaultRuntime: false
