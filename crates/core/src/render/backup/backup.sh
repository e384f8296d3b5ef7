#!/bin/sh
# backup.sh DIRECTORY KEEP HOST BIN_DIR AUTHORITY CERTIFICATE KEY
# Writes a backup in format 1, for `kubeplant etcd restore`, then removes all but the newest KEEP. 0 keeps all.
set -eu
umask 077
export LC_ALL=C
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
directory=$1 keep=$2 host=$3
shift 3
bin=$1 authority=$2

# The name tells whose a backup is. Another host or a later cluster may use the directory, and must remove none.
series=$host-$(sha256sum <"$authority" | cut -c 1-8)
created=$(date -u +%Y-%m-%dT%H:%M:%SZ)
name=$series-$(echo "$created" | tr -d :-).tar
work=$directory/.$host.partial

# A member that is cut off has old data, which must not push newer backups out.
ETCDCTL_API=3 "$bin/etcdctl" --endpoints https://127.0.0.1:2379 --cacert "$2" --cert "$3" --key "$4" \
  --command-timeout 30s get health >/dev/null

rm -rf "$work"
mkdir -p "$work"
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
status=$(sh "${0%/*}/snapshot.sh" "$@" "$work/snapshot.db")
cd "$work"

revision=$(echo "$status" | sed 's/.*"revision":\([0-9]*\).*/\1/')
etcd=$("$bin/etcdctl" version | sed -n 's/^etcdctl version: \([0-9.]*\).*/\1/p')
kube=$(sed -n 's/^ *image: .*:v\([0-9.]*\).*/\1/p' /etc/kubernetes/manifests/kube-apiserver.yaml 2>/dev/null | head -n 1)
printf '{"version": 1, "created": "%s", "host": "%s", "revision": %s, "etcd_version": "%s", "kube_version": "%s"}\n' \
  "$created" "$host" "$revision" "$etcd" "$kube" >kubeplant-backup.json

set -- kubeplant-backup.json
# Takes files that are of use only together, if the host has them all.
take() {
  for file; do [ -f "/$file" ] || return 1; done
  mkdir -p "${1%/*}" || exit
  for file; do cp "/$file" "$file" || exit; done
}
kubernetes=etc/kubernetes/ssl
for files in 'etc/ssl/etcd/ssl/ca.pem etc/ssl/etcd/ssl/ca-key.pem' \
  "$kubernetes/etcd/ca.crt $kubernetes/etcd/ca.key" "$kubernetes/ca.crt $kubernetes/ca.key" \
  "$kubernetes/front-proxy-ca.crt $kubernetes/front-proxy-ca.key" "$kubernetes/sa.pub $kubernetes/sa.key" \
  "$kubernetes/secrets_encryption.yaml" var/lib/kubeplant/node.json; do
  # shellcheck disable=SC2086 # These paths have no spaces.
  if take $files; then set -- "$@" $files; fi
done
sha256sum "$@" snapshot.db >SHA256SUMS
tar -cf backup.tar "$@" snapshot.db SHA256SUMS
tar -df backup.tar
sync backup.tar
mv -T backup.tar "$directory/$name"
sync "$directory"
echo "wrote $directory/$name"

[ "$keep" -gt 0 ] || exit 0
cd "$directory"
# The new one is not counted by its name, since the clock may have been set back.
for old in "$series"-????????T??????Z.tar; do
  [ "$old" = "$name" ] || echo "$old"
done | sort -r | tail -n "+$keep" | while read -r old; do
  rm "./$old"
  echo "removed $directory/$old"
done
