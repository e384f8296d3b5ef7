#!/bin/sh
# snapshot.sh BIN_DIR AUTHORITY CERTIFICATE KEY FILE
# Saves a snapshot of this host's etcd member, and prints its status as JSON. FILE appears only once it is verified.
set -eu
umask 077
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
bin=$1 authority=$2 certificate=$3 key=$4 file=$5
new=$file.new

client() {
  ETCDCTL_API=3 "$bin/etcdctl" --endpoints https://127.0.0.1:2379 \
    --cacert "$authority" --cert "$certificate" --key "$key" "$@"
}

mkdir -p "${file%/*}/"
trap 'rm -f "$new" "$new.part"' EXIT
# A member that has not had quorum since it started accepts the connection, and `snapshot save` waits for ever.
client --command-timeout 10s endpoint status >/dev/null
client snapshot save "$new" >/dev/null

# etcd appends the database's SHA-256, which only a restore would check.
sum=$(head -c -32 "$new" | sha256sum)
if [ "${sum%% *}" != "$(tail -c 32 "$new" | od -An -v -tx1 | tr -d ' \n')" ]; then
  echo "the snapshot does not match its own checksum" >&2
  exit 1
fi
# etcdutl came with 3.5, and etcdctl lost this command with 3.6.
if [ -x "$bin/etcdutl" ]; then
  "$bin/etcdutl" snapshot status --write-out json "$new"
else
  client snapshot status --write-out json "$new"
fi
mv -fT "$new" "$file"
sync "${file%/*}/"
