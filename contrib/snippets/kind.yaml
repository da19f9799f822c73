# From the top of the checkout, after `make`:
#   kind create cluster --config contrib/snippets/kind.yaml
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    extraMounts:
      - hostPath: ./bin/containerd-shim-reap-v2
        containerPath: /usr/local/bin/containerd-shim-reap-v2
        readOnly: true
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.reap]
      runtime_type = "io.containerd.runc.v2"
      runtime_path = "/usr/local/bin/containerd-shim-reap-v2"
      pod_annotations = ["reapshim/*"]
      base_runtime_spec = "/etc/containerd/cri-base.json"
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.reap.options]
      SystemdCgroup = true
