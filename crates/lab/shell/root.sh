#!/bin/bash
# Recipe for fs/, the root file system that all hosts share. It has no Python, unless `more` brings it.
bootstrap --variant=minbase \
  --include=systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,iptables,nftables,conntrack,kmod,procps,curl,ca-certificates,netbase,libseccomp2,hostname"${more:-}" \
  trixie fs
rm -f fs/etc/systemd/system/*.wants/{firewalld,ufw,netfilter-persistent,tinyproxy,chrony}.service
rm -f fs/etc/apt/sources.list fs/etc/apt/sources.list.d/* fs/etc/ssh/ssh_host_*

# These units would act on the machine, or on devices that a host does not have.
for unit in systemd-udevd.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount getty.target \
  console-getty.service apparmor.service systemd-pstore.service sys-kernel-{debug,tracing,config}.mount \
  dev-hugepages.mount apt-daily{,-upgrade}.timer fstrim.timer e2scrub_all.timer e2scrub_reap.service \
  systemd-random-seed.service nftables.service; do
  ln -sf /dev/null "fs/etc/systemd/system/$unit"
done
