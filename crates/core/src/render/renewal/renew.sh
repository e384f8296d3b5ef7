#!/bin/sh
# k8s-certs-renew.sh [SECONDS]
# Renews the control plane's certificates if one would run out within a week of the timer's next time. It first waits
# SECONDS, so that the control planes do not restart together.
set -eu
: "${bin:?}" "${calendar:?}" "${server:?}" "${proxy?}" "${runtime:?}" "${oci?}" "${oci_root?}"
export LC_ALL=C
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
kube=/etc/kubernetes
pending=/var/lib/kubeplant/pending/control-plane-certificates

# Given a kubeconfig that is not there, kubeadm reads its own file and leaves the API alone, which may be down.
kubeadm() { "$bin/kubeadm" certs "$@" --config $kube/kubeadm-config.yaml --kubeconfig /nonexistent; }
if [ "$runtime" = containerd ]; then
  ctr() { "$bin/ctr" --namespace=k8s.io "$@"; }
  named() { ctr containers ls -q "labels.\"io.kubernetes.container.name\"==$1,labels.\"io.kubernetes.pod.namespace\"==kube-system"; }
  end() { ctr tasks kill "$1"; }
  runs() { ctr tasks ls -q | grep -qx "$1"; }
elif [ "$runtime" = docker ]; then
  named() { docker ps -q --no-trunc -f "label=io.kubernetes.container.name=$1" -f label=io.kubernetes.pod.namespace=kube-system; }
  end() { docker stop -t 70 "$1" >/dev/null; }
  runs() { docker ps -q --no-trunc | grep -qx "$1"; }
else
  # CRI-O has no client of its own, so its OCI runtime is asked.
  says() { "$oci" --root "$oci_root" state "$1" 2>/dev/null | grep -qF "\"$2\": \"$3\""; }
  named() {
    for each in $("$oci" --root "$oci_root" list -q); do
      if says "$each" io.kubernetes.container.name "$1" && says "$each" io.kubernetes.pod.namespace kube-system; then echo "$each"; fi
    done
  }
  end() { "$oci" --root "$oci_root" kill "$1" TERM; }
  runs() { says "$1" status running; }
fi
restart() {
  for name; do
    for id in $(named "$name"); do
      end "$id" 2>/dev/null || continue
      for _ in $(seq 70); do
        runs "$id" || break
        sleep 1
      done
    done
  done
}

next=$(systemd-analyze calendar -- "$calendar" | sed -n 's/^ *Next elapse: //p')
if [ ! -e $pending ] && [ "$next" != never ]; then
  needed=$(($(date -d "$next" +%s) - $(date +%s) + 7 * 86400))
  left=$(kubeadm check-expiration -o 'jsonpath={range .certificates[?(@.missing==false)]}{.expirationDate}{"\n"}{end}' | sort | head -n 1)
  if [ -n "$left" ] && [ $(($(date -d "$left" +%s) - $(date +%s))) -gt "$needed" ]; then
    echo "the certificates last until $left, so none is renewed"
    exit 0
  fi
fi

sleep "${1:-0}"
exec 9>>/run/kubeplant.lock
flock -w 3600 9
printf 'k8s-certs-renew.sh, pid %s' $$ >/run/kubeplant.lock
if [ -e /var/lib/kubeplant-rotation/rotation.json ]; then
  echo "a rotation of the authorities did not finish; run: kubeplant certs rotate-ca" >&2
  exit 1
fi

# Should this script not get to its end, the next one or kubeplant apply does the restart.
mkdir -p "${pending%/*}"
echo '{"version": 1}' >$pending
copied=$(cmp -s $kube/admin.conf /root/.kube/config && echo yes || echo no)
kubeadm renew all
[ ! -f $kube/ssl/ca-cross.crt ] || cat $kube/ssl/ca-cross.crt >>$kube/ssl/apiserver.crt
[ "$copied" = no ] || cp $kube/admin.conf /root/.kube/config
[ ! -f $kube/manifests/kube-vip.yml ] || restart kube-vip
restart kube-controller-manager kube-scheduler kube-apiserver
for _ in $(seq 300); do
  if "$bin/kubectl" --kubeconfig $kube/admin.conf --server "$server" --request-timeout=5s get --raw /readyz >/dev/null 2>&1; then
    [ -z "$proxy" ] || restart "$proxy"
    rm $pending
    echo "the certificates are renewed"
    exit 0
  fi
  sleep 1
done
echo "the API server is not ready after its restart; run: kubeplant doctor" >&2
exit 1
