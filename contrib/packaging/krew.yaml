# The start of krew's manifest. package.sh adds the platforms and the version.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: reap
spec:
  shortDescription: Find and clear zombie processes in pods
  description: |
    Lists the pods that leak zombie processes, names the program that leaks and
    the fix, and clears the zombies without a restart. It asks reapshim's agent
    on each node, or with --debug-pod a short-lived privileged pod.
  caveats: |
    For shell completion, which krew cannot install:
      ln -s kubectl-reap "${KREW_ROOT:-$HOME/.krew}/bin/kubectl_complete-reap"
  platforms:
