# package.sh sets the variables.
name: reapshim
arch: ${ARCH}
platform: linux
version: ${SEMVER}
section: admin
priority: optional
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |-
  containerd shim that keeps zombies from piling up
  reapshim hands every container to runc, as the stock shim does, and collects
  the dead processes that the workload leaves behind. The package changes no
  configuration and restarts nothing: run "reapctl install" for that.
contents:
  - src: ${PROGRAMS}/containerd-shim-reap-v2
    dst: /usr/bin/containerd-shim-reap-v2
    expand: true
    file_info: {mode: 0755}
  - src: ${PROGRAMS}/reapctl
    dst: /usr/bin/reapctl
    expand: true
    file_info: {mode: 0755}
  - src: contrib/packaging/reapshim-agent.service
    dst: /usr/lib/systemd/system/reapshim-agent.service
    file_info: {mode: 0644}
  - {dst: /usr/share/doc/reapshim, type: dir, file_info: {mode: 0755}}
  - {src: "./*.md", dst: /usr/share/doc/reapshim/, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/reapshim/docs, type: dir, file_info: {mode: 0755}}
  - {src: docs/*.md, dst: /usr/share/doc/reapshim/docs/, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/reapshim/docs/reference, type: dir, file_info: {mode: 0755}}
  - {src: docs/reference/*.md, dst: /usr/share/doc/reapshim/docs/reference/, file_info: {mode: 0644}}
  - src: LICENSE
    dst: /usr/share/doc/reapshim/copyright
    file_info: {mode: 0644}
scripts:
  postinstall: contrib/packaging/postinstall.sh
  preremove: contrib/packaging/preremove.sh
rpm:
  buildhost: localhost
