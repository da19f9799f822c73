apiVersion: v2
name: reapshim
description: Keeps zombies from piling up, with a containerd shim or with an agent alone
type: application
# `make dist` fills in both versions.
version: 0.0.0
appVersion: ""
kubeVersion: ">=1.25.0-0"
