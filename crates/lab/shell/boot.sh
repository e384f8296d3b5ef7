#!/bin/bash
# boot.sh DIR NAME ROOT-FS [HIERARCHY]...: runs as PID 1 of a host's new namespaces, and becomes its systemd,
# or on a light host its sshd.
# A HIERARCHY is a cgroup v1 controller list as in /proc/self/cgroup, or "unified". With none, cgroup v2.
set -euo pipefail
umask 022
dir=$1 name=$2 fs=$3 r=$1/root
shift 3

mount -t overlay overlay -o "lowerdir=$fs,upperdir=$dir/upper,workdir=$dir/work" "$r"
mount --bind "$dir/var" "$r/var" # containerd's overlay cannot sit on another overlay
mount -t proc proc "$r/proc"
mount -t sysfs -o ro sysfs "$r/sys"
mount -t tmpfs -o mode=755 tmpfs "$r/run"
mount -t tmpfs -o mode=755 tmpfs "$r/dev"
for node in null zero full random urandom tty; do cp -a "/dev/$node" "$r/dev/"; done
mknod "$r/dev/kmsg" c 1 3 # kubelet opens it; this is /dev/null
mkdir "$r/dev/pts" "$r/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666,gid=5 devpts "$r/dev/pts"
ln -s pts/ptmx "$r/dev/ptmx"

# Installers look here to learn what the kernel can do.
release=$(uname -r)
if [ -f "/boot/config-$release" ]; then cp "/boot/config-$release" "$r/boot/"; fi
if [ -d "/lib/modules/$release" ]; then
  mkdir -p "$r/usr/lib/modules/$release"
  mount --bind -o ro "/lib/modules/$release" "$r/usr/lib/modules/$release"
fi

# stand_in PATH TEXT: covers a file of the shared kernel with a plain one, if the kernel has it.
stand_in() {
  [ -e "$r$1" ] || return 0
  local file=$dir/kernel/${1//\//-}
  echo "$2" >"$file"
  mount --bind "$file" "$r$1"
}

# Only net.* sysctls belong to a namespace. The rest are read-only, and the
# machine-wide ones that kubelet and installers set have stand-ins.
mount --bind "$r/proc/sys" "$r/proc/sys"
mount --bind "$r/proc/sys/net" "$r/proc/sys/net"
mount -o remount,bind,ro "$r/proc/sys"
rm -rf "$dir/kernel"
mkdir "$dir/kernel"
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 fs/inotify/max_user_instances=8192; do
  stand_in "/proc/sys/${pair%=*}" "${pair#*=}"
done
stand_in /proc/sys/kernel/random/boot_id "$(</proc/sys/kernel/random/uuid)"
stand_in /proc/swaps $'Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority'
stand_in /sys/devices/virtual/dmi/id/product_uuid "$(<"$dir/product_uuid")"

cgroups=$r/sys/fs/cgroup options=()
if (($#)); then
  options=(SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 systemd.unified_cgroup_hierarchy=0)
  mount -t tmpfs -o mode=755 tmpfs "$cgroups"
else
  mount -t cgroup2 cgroup2 "$cgroups"
fi
for hierarchy; do
  point=$cgroups/${hierarchy#name=}
  mkdir "$point"
  case $hierarchy in
  unified) mount -t cgroup2 cgroup2 "$point" ;;
  name=*) mount -t cgroup -o "none,$hierarchy" cgroup "$point" ;;
  *) mount -t cgroup -o "$hierarchy" cgroup "$point" ;;
  esac
  if [[ $hierarchy = *,* ]]; then
    for controller in ${hierarchy//,/ }; do ln -s "$hierarchy" "$cgroups/$controller"; done
  fi
done

cd "$r"
mkdir -p .old
pivot_root . .old
hash -r
umount -l /.old
rmdir /.old
mount --make-rshared /
hostname "$name"
init=(/lib/systemd/systemd "${options[@]}")
if [ -e /etc/light ]; then
  mkdir -p /run/sshd /run/systemd/system
  init=(/usr/sbin/sshd -D -e -o UsePAM=no)
fi
exec env -i container=lab setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-sys_boot "${init[@]}"
