#!/bin/bash
# machine-boot.sh DIR MAC: boots a virtual machine in the host's network namespace, on a bridge with its cable.
# What the guest has written outlives this process; what was still in the guest's cache does not.
set -euo pipefail
cd "$1"
ip address flush dev eth0
ip link set eth0 address "06${2#??}"
ip link add hub up type bridge
ip tuntap add guest mode tap
for link in eth0 guest; do ip link set "$link" master hub up; done
echo 0 | tee /proc/sys/net/bridge/bridge-nf-call-ip{,6}tables >/dev/null
# With these features the guest copies memory in ways that are emulated byte by byte.
exec qemu-system-x86_64 -accel tcg -cpu max,erms=off,fsrm=off,la57=off -smp 2 -m 3G -nographic -uuid "$(<product_uuid)" \
  -kernel machine/kernel -initrd machine/initrd -append 'root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off' \
  -drive file=disk,format=raw,if=virtio,cache=unsafe -device virtio-rng-pci \
  -nic "tap,ifname=guest,script=no,downscript=no,model=virtio-net-pci,mac=$2"
