#!/bin/sh
# Takes away the links, routes and packet filter rules of a cluster, and no others.
set -eu

# Cilium's programs stay attached for as long as they are pinned.
if [ -e /sys/class/net/cilium_host ]; then
  rm -rf /sys/fs/bpf/cilium /sys/fs/bpf/tc/globals/cilium_*
fi

if command -v ip >/dev/null; then
  for link in cni0 kubeplant0 kube-ipvs0 nodelocaldns flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 \
    vxlan.calico vxlan-v6.calico wireguard.cali \
    cilium_host cilium_vxlan cilium_geneve cilium_wg0 kube-bridge kube-dummy-if; do
    [ ! -e "/sys/class/net/$link" ] || ip link del "$link"
  done
  ip -4 route flush proto 107
  [ ! -d /proc/sys/net/ipv6 ] || ip -6 route flush proto 107
fi

for tool in iptables ip6tables; do
  command -v "$tool-save" >/dev/null || continue
  for table in filter nat mangle raw; do
    rules=$("$tool-save" -t "$table" 2>/dev/null) || continue
    chains=$(printf '%s\n' "$rules" | sed -En 's/^:((KUBE|KUBEPLANT|FLANNEL|cali|CILIUM)[-_][^ ]+) .*/\1/p')
    [ -n "$chains" ] || continue
    {
      echo "*$table"
      printf '%s\n' "$rules" | sed -En '/^-A (KUBE|KUBEPLANT|FLANNEL|cali|CILIUM)[-_]/d; s/^-A (.* -[jg] (KUBE|KUBEPLANT|FLANNEL|cali|CILIUM)[-_][^ ]+)$/-D \1/p'
      printf '%s\n' "$chains" | sed 's/^/-F /'
      printf '%s\n' "$chains" | sed 's/^/-X /'
      echo COMMIT
    } | "$tool-restore" -w --noflush
  done
done

if command -v nft >/dev/null; then
  for family in ip ip6; do
    if nft list table "$family" kube-proxy >/dev/null 2>&1; then nft delete table "$family" kube-proxy; fi
  done
fi
