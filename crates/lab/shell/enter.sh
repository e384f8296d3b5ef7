#!/bin/sh
# enter.sh DIR PROGRAM [ARGUMENT]...: runs a program on the host, with the capabilities that its systemd has.
# The host's PID 1 is looked up in its cgroup at the last moment, so it is never a stale number.
dir=$1
shift
# shellcheck disable=SC2002 # cat turns a missing cgroup into an empty list
init=$(cat "$dir/cgroup/init.scope/cgroup.procs" 2>/dev/null | while read -r pid; do
  grep -qs '^NSpid:.*[0-9][[:space:]]1$' "/proc/$pid/status" && echo "$pid"
done)
if [ -z "$init" ]; then
  echo "${dir##*/} is not running" >&2
  exit 125
fi
exec nsenter --target "$init" --mount --uts --ipc --net --pid --cgroup -- \
  setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-sys_boot -- "$@"
