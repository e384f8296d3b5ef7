#!/bin/sh
# Ends the pods that a dead runtime left running. With the argument "runtime", ends containerd and its shims too.
set -eu

if systemctl is-active --quiet kubepods.slice; then
  systemctl kill --signal=KILL kubepods.slice 2>/dev/null || true
  systemctl stop kubepods.slice
fi

[ "$1" = runtime ] || exit 0
if systemctl cat containerd.service >/dev/null 2>&1; then
  systemctl stop containerd.service
  # The unit lets its shims live on, and fails to kill when there are none.
  systemctl kill --signal=KILL containerd.service 2>/dev/null || true
fi
for namespace in /run/netns/cni-*; do
  [ -e "$namespace" ] || continue
  umount -l "$namespace" 2>/dev/null || true
  rm -f "$namespace"
done
