#!/bin/sh
# Takes kubeplant's openings out of every kind of firewall, and no other rule.
set -eu

if [ -e /etc/firewalld/policies/kubeplant.xml ]; then
  rm -f /etc/firewalld/policies/kubeplant.xml /etc/firewalld/policies/kubeplant-pods.xml /etc/firewalld/zones/kubeplant-net.xml
  if systemctl is-active --quiet firewalld; then firewall-cmd --reload </dev/null; fi
fi

if command -v ufw >/dev/null; then
  ufw show added </dev/null | sed -n "s/^ufw \(.*\) comment 'kubeplant'$/\1/p" | xargs -r -L 1 ufw delete
fi

if command -v iptables >/dev/null; then
  for chain in INPUT OUTPUT; do
    iptables -w -S "KUBEPLANT-$chain" >/dev/null 2>&1 || continue
    while iptables -w -D "$chain" -j "KUBEPLANT-$chain" 2>/dev/null; do :; done
    iptables -w -F "KUBEPLANT-$chain"
    iptables -w -X "KUBEPLANT-$chain"
  done
fi

if command -v nft >/dev/null; then
  nft -a list ruleset 2>/dev/null | while read -r first second third rest; do
    case "$first $rest" in
    "table "*) table="$second $third" ;;
    "chain "*) chain=$second ;;
    *'comment "kubeplant" # handle '*) nft "delete rule $table $chain handle ${rest##* }" </dev/null ;;
    esac
  done
fi
