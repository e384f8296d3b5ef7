#!/bin/bash
# Recipe for fs/, from which each virtual machine's disk is made, and for the kernel that it boots.
bootstrap --variant=minbase \
  --include=linux-image-amd64,udev,systemd,systemd-sysv,systemd-resolved,dbus,openssh-server,sudo,iproute2,iptables,nftables,conntrack,kmod,procps,curl,ca-certificates,netbase,libseccomp2,hostname \
  trixie fs
rm -f fs/etc/apt/sources.list fs/etc/apt/sources.list.d/* fs/etc/ssh/ssh_host_*
chroot fs systemctl enable systemd-networkd
chroot fs systemctl mask apt-daily{,-upgrade}.timer fstrim.timer e2scrub_reap.service
mv fs/boot/vmlinuz-* kernel
mv fs/boot/initrd.img-* initrd
