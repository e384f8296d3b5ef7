#!/bin/bash
# disk.sh DIR NAME ROOT-FS GATEWAY PUBLIC-KEY: makes the disk of a new host.
set -euo pipefail
umask 022
dir=$1 name=$2 fs=$3 gateway=$4 key=$5
cd "$dir"
mkdir -p root work upper/etc/ssh
cp -a "$fs/var" var
install -d -m 700 upper/root upper/root/.ssh
install -m 600 "$key" upper/root/.ssh/authorized_keys
ssh-keygen -q -t ed25519 -N '' -C "$name" -f upper/etc/ssh/ssh_host_ed25519_key
echo "$name" >upper/etc/hostname
echo '127.0.0.1 localhost' >upper/etc/hosts
echo "nameserver $gateway" >upper/etc/resolv.conf
tr -d - </proc/sys/kernel/random/uuid >upper/etc/machine-id
cat /proc/sys/kernel/random/uuid >product_uuid
