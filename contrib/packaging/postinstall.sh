#!/bin/sh
# A package manager may run on every node at once, and unattended, so the
# restart of containerd is left to the operator.
case $1 in
abort-*) ;;
*) echo "reapshim: run 'reapctl install' to put this version to use on this node." ;;
esac
