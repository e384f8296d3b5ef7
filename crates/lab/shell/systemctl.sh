#!/bin/sh
# Stands in for systemctl on a light host, which has no units: `systemctl show OPTION -- UNIT...` finds none.
[ "$1" = show ] || { echo "this host runs no systemd" >&2 && exit 1; }
shift 3
for _; do printf 'LoadState=not-found\nActiveState=inactive\n\n'; done
