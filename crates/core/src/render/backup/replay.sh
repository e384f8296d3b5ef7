#!/bin/sh
# replay.sh BIN_DIR MEMBER_DIR WORK_DIR [LOG_FILE OFFSET BASE64]
# Makes WORK_DIR/snapshot.db from a member's data, and prints its status as JSON. Exits with 65 if the data is at fault.
# The database may lag behind the log, so etcd itself is run, alone, on a copy and with no network.
# The last three arguments are a record to add to the copy's log.
set -eu
umask 077
bin=$1 member=$2 work=$3

for program in "$bin/etcd" "$bin/etcdctl" "$bin/etcdutl"; do
  [ -x "$program" ] || { echo "$program is missing" >&2; exit 1; }
done
unshare --net true
[ -f "$member/snap/db" ] || { echo "$member has no database" >&2; exit 65; }
cd "$work"
# The copy, the snapshot, and the two files that etcd sets aside for its log.
needed=$(($(du -skH "$member" | cut -f 1) + $(du -k "$member/snap/db" | cut -f 1) + 131072))
free=$(df -Pk . | awk 'END { print $4 }')
if [ "$needed" -gt "$free" ]; then
  echo "a copy of $member needs $((needed / 1024)) MB, and its disk has $((free / 1024)) MB free" >&2
  exit 1
fi

pid=
trap '[ -z "$pid" ] || { kill -9 "$pid"; wait "$pid"; } 2>/dev/null || true; rm -rf data etcd.log client:0 peer:0' EXIT
mkdir data
cp -RH "$member" data/member
if [ $# -gt 3 ]; then
  echo "$6" | base64 -d | dd of="data/member/wal/$4" bs=1 seek="$5" conv=notrunc status=none
fi
unshare --net "$bin/etcd" --data-dir data --force-new-cluster --log-level warn \
  --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 --listen-peer-urls unix://peer:0 \
  --enable-grpc-gateway=false --quota-backend-bytes 1099511627776 </dev/null >etcd.log 2>&1 &
pid=$!

# A read that needs quorum returns only once the whole log has been applied.
until "$bin/etcdctl" --endpoints unix://client:0 --command-timeout 1s get health >/dev/null 2>&1; do
  if ! kill -0 "$pid" 2>/dev/null; then
    status=0
    wait "$pid" || status=$?
    pid=
    { grep -E '^panic|^fatal|^unexpected fault|"level":"(fatal|panic)"' etcd.log || tail etcd.log; } | cut -c 1-400 | head -n 3 >&2
    # Being killed, as for want of memory, says nothing about the data.
    if [ "$status" -eq 137 ] || grep -q 'no space left' etcd.log; then exit 1; fi
    exit 65
  fi
  sleep 0.2
done
"$bin/etcdctl" --endpoints unix://client:0 snapshot save snapshot.db >/dev/null 2>etcd.log || { tail -n 3 etcd.log >&2; exit 1; }
"$bin/etcdutl" snapshot status --write-out json snapshot.db || exit 65
