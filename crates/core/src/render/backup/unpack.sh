#!/bin/sh
# unpack.sh BIN_DIR WORK_DIR NAME PEER_URL REVISION
# Turns WORK_DIR/snapshot.db into WORK_DIR/member, the data of a new cluster of one, at REVISION or above.
set -eu
umask 077
bin=$1 work=$2 name=$3 peer=$4 wanted=$5
cd "$work"

status=$("$bin/etcdutl" snapshot status --write-out json snapshot.db)
revision=$(echo "$status" | sed 's/.*"revision":\([0-9]*\).*/\1/')
bump=$((wanted - revision))
[ "$bump" -gt 0 ] || bump=1000000000

# The token makes the cluster's id, by which it turns away the members of any earlier one.
"$bin/etcdutl" snapshot restore snapshot.db --data-dir data --name "$name" \
  --initial-cluster "$name=$peer" --initial-advertise-peer-urls "$peer" --initial-cluster-token "restored-$wanted" \
  --bump-revision "$bump" --mark-compacted
rm snapshot.db
# etcd may run under an account of its own.
chown -R --reference=.. data/member
sync -f data/member
mv -T data/member member
