apiVersion: v2
name: reapshim
description: Installs the containerd shim that keeps zombies from piling up
type: application
# `make dist` fills in both versions.
version: 0.0.0
appVersion: ""
kubeVersion: ">=1.25.0-0"
