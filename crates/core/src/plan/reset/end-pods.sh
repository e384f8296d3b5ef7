#!/bin/sh
# Ends the pods that a dead runtime left running. Given the runtime's unit, ends that and its shims too.
set -eu

if systemctl is-active --quiet kubepods.slice; then
  systemctl kill --signal=KILL kubepods.slice 2>/dev/null || true
  systemctl stop kubepods.slice
fi

[ "$1" != pods ] || exit 0
if systemctl cat "$1" >/dev/null 2>&1; then
  systemctl stop "$1"
  # The unit lets its shims live on, and fails to kill when there are none.
  systemctl kill --signal=KILL "$1" 2>/dev/null || true
fi

release() {
  for namespace; do
    [ -e "$namespace" ] || continue
    umount -l "$namespace" 2>/dev/null || true
    rm -f "$namespace"
  done
}
if [ "$1" = crio.service ]; then
  # CRI-O gives all of a pod's namespaces one name, and nothing else uses /run/utsns.
  for pod in /run/utsns/*; do
    release "/run/netns/${pod##*/}" "/run/ipcns/${pod##*/}" "/run/userns/${pod##*/}" "$pod"
  done
else
  release /run/netns/cni-*
fi
