#!/bin/bash
# machine-disk.sh DIR ADDRESS GATEWAY: turns what disk.sh made in DIR into the disk image of a virtual machine.
set -euo pipefail
umask 022
cd "$1"
cp -a machine/fs image
rm upper/etc/resolv.conf
cp -a upper/. image
ln -sf ../run/systemd/resolve/stub-resolv.conf image/etc/resolv.conf
printf '[Match]\nName=eth0\n\n[Network]\nAddress=%s/24\nGateway=%s\nDNS=%s\n' "$2" "$3" "$3" >image/etc/systemd/network/eth0.network
mke2fs -q -t ext4 -d image disk 12G
rm -rf image root var work
