#!/bin/bash
# The least work that yields a working cluster on three test hosts, with no checks and no error handling:
# three control planes with host etcd, started side by side. It is a yardstick and a proof that the order works.
# It takes the folder of a fresh lab with a mirror:
#   kubeplant-lab up floor && kubeplant-lab outside floor bench/floor.sh "$(kubeplant-lab dir floor)"
# shellcheck disable=SC2154 # the versions come from vars.yml
set -euo pipefail
lab=${1:?usage: floor.sh LAB-FOLDER}
# The hosts' addresses mean something else on the machine's own network.
[ /proc/self/ns/net -ef "$lab/net" ] || { echo "run floor.sh through 'kubeplant-lab outside'" >&2; exit 2; }
[ -d "$lab/mirror" ] || { echo "floor.sh needs a lab with a mirror, and building that needs micromamba" >&2; exit 2; }
eval "$(sed -n '/^[a-z]*_version: /s/: /=/p' "$lab/vars.yml")"
work=$(mktemp -d)
began=$EPOCHREALTIME
mark() { awk "BEGIN{printf \"%6.1f s  $1\n\", $EPOCHREALTIME-$began}"; }
on() { ssh -i "$lab/key" -o UserKnownHostsFile="$lab/known_hosts" -o ControlMaster=auto -o ControlPath="$work/%h" -o ControlPersist=20 "root@192.0.2.1$1" "${@:2}"; }
each() {
  local pids=()
  for i in 1 2 3; do "$1" "$i" >>"$work/log$i" 2>&1 & pids+=($!); done
  for pid in "${pids[@]}"; do wait "$pid" || { tail "$work"/log?; exit 1; }; done
}

authority() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 400 -subj "/CN=$1" -keyout "$work/pki/$1.key" -out "$work/pki/$1.crt" "${@:2}"; }
{
  mkdir "$work/pki"
  authority ca
  authority front-proxy-ca
  authority etcd -addext subjectAltName=IP:192.0.2.11,IP:192.0.2.12,IP:192.0.2.13
  openssl genrsa -out "$work/pki/sa.key" 2048
  openssl rsa -in "$work/pki/sa.key" -pubout -out "$work/pki/sa.pub"
} &>"$work/log0"

prepare() {
  tar -c -C "$work" pki | on "$1" 'mkdir -p /etc/kubernetes && tar -x -C /etc/kubernetes'
  on "$1" bash -es <<EOF
ip=192.0.2.1$1 files=http://192.0.2.1:8080 pki=/etc/kubernetes/pki
mkdir -p /opt/cni/bin /etc/cni/net.d /etc/containerd/certs.d/192.0.2.1:5000
unit() { printf '[Service]\nExecStart=%s\nDelegate=yes\nKillMode=process\nRestart=always\nRestartSec=1\nEnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n' "\$2" >/etc/systemd/system/\$1.service; }
unit containerd /usr/local/bin/containerd
unit kubelet '/usr/local/bin/kubelet --kubeconfig /etc/kubernetes/kubelet.conf --config /var/lib/kubelet/config.yaml \$KUBELET_KUBEADM_ARGS'
unit etcd "/usr/local/bin/etcd --name node$1 --data-dir /var/lib/etcd --listen-client-urls https://\$ip:2379 --advertise-client-urls https://\$ip:2379 --listen-peer-urls https://\$ip:2380 --initial-advertise-peer-urls https://\$ip:2380 --initial-cluster node1=https://192.0.2.11:2380,node2=https://192.0.2.12:2380,node3=https://192.0.2.13:2380 \$(for p in '' peer-; do printf -- '--%scert-file %s --%skey-file %s --%strusted-ca-file %s ' "\$p" \$pki/etcd.crt "\$p" \$pki/etcd.key "\$p" \$pki/etcd.crt; done)"
echo '[host."http://192.0.2.1:5000"]' >/etc/containerd/certs.d/192.0.2.1:5000/hosts.toml
cat >/etc/containerd/config.toml <<T
version = 3
[plugins."io.containerd.cri.v1.images"]
pinned_images.sandbox = "192.0.2.1:5000/pause:3.10.1"
registry.config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_apparmor = true
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true }
T
cat >/etc/cni/net.d/10-routed.conflist <<T
{"cniVersion":"1.0.0","name":"routed","plugins":[{"type":"bridge","bridge":"cni0","isDefaultGateway":true,"hairpinMode":true,"ipam":{"type":"host-local","subnet":"10.233.6$((4 + $1)).0/24"}}]}
T
cat >/etc/kubernetes/kubeadm.yaml <<T
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: \$ip}
nodeRegistration: {taints: []}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$kube_version
imageRepository: 192.0.2.1:5000
controlPlaneEndpoint: 127.0.0.1:6443
networking: {serviceSubnet: 10.233.0.0/18}
dns: {imageRepository: "192.0.2.1:5000/coredns", imageTag: v1.8.4}
etcd: {external: {endpoints: ["https://\$ip:2379"], caFile: \$pki/etcd.crt, certFile: \$pki/etcd.crt, keyFile: \$pki/etcd.key}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failSwapOn: false
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
conntrack: {maxPerCore: 0}
T
sysctl -q net.ipv4.ip_forward=1
for peer in 1 2 3; do [ \$peer = $1 ] || ip route add 10.233.6\$((4 + peer)).0/24 via 192.0.2.1\$peer; done
systemctl daemon-reload
cd /usr/local/bin
(curl -sf \$files/etcd-io/etcd/releases/download/v$etcd_version/etcd-v$etcd_version-linux-amd64.tar.gz | tar -xz --strip-components 1; systemctl start etcd) &
(curl -sf \$files/containernetworking/plugins/releases/download/v$cni_version/cni-plugins-linux-amd64-v$cni_version.tgz | tar -xz -C /opt/cni/bin) &
(curl -sf \$files/containerd/containerd/releases/download/v$containerd_version/containerd-$containerd_version-linux-amd64.tar.gz | tar -xz -C /usr/local
 curl -sfo runc \$files/opencontainers/runc/releases/download/v$runc_version/runc.amd64; chmod +x runc
 systemctl start containerd; until ctr version; do sleep 0.1; done
 for image in pause:3.10.1 kube-{apiserver,controller-manager,scheduler,proxy}:v$kube_version coredns/coredns:v1.8.4 library/busybox:1.37; do
   ctr -n k8s.io image pull --local --plain-http 192.0.2.1:5000/\$image >/dev/null & done; wait) &
for name in kubeadm kubelet kubectl; do curl -sfO \$files/release/v$kube_version/bin/linux/amd64/\$name; chmod +x \$name; done
for phase in certs kubeconfig control-plane; do kubeadm init phase \$phase all --config /etc/kubernetes/kubeadm.yaml; done
wait
EOF
}
start() {
  on "$1" 'kubeadm init phase kubelet-start --config /etc/kubernetes/kubeadm.yaml
    timeout 120 sh -c "until curl -skf https://127.0.0.1:6443/readyz; do sleep 0.2; done"'
}

each prepare; mark 'programs, images and certificates in place'
each start; mark 'three API servers ready'
on 1 bash -es >>"$work/log1" 2>&1 <<'EOF' || { tail "$work/log1"; exit 1; }
export KUBECONFIG=/etc/kubernetes/admin.conf
for phase in 'upload-config all' bootstrap-token 'addon kube-proxy'; do kubeadm init phase $phase --config /etc/kubernetes/kubeadm.yaml; done
# A CoreDNS that starts before kube-proxy has written its rules loses 30 s on one dead connection.
for i in 1 2 3; do timeout 120 sh -c "until curl -sf 192.0.2.1$i:10256/healthz | grep -qv 0001-01-01; do sleep 0.2; done"; done
# CoreDNS 1.8.4, the only one packaged, predates the cache plugin's "disable".
kubeadm init phase addon coredns --print-manifest --config /etc/kubernetes/kubeadm.yaml | grep -v ' disable ' | kubectl create -f -
kubectl wait --for=condition=Ready node/node{1,2,3} --timeout=120s
kubectl -n kube-system rollout status deployment/coredns --timeout=120s
EOF
mark 'nodes, kube-proxy and DNS ready'
on 1 'export KUBECONFIG=/etc/kubernetes/admin.conf
  kubectl run probe --rm -i -q --restart=Never --image 192.0.2.1:5000/library/busybox:1.37 -- \
    timeout 60 sh -c "until nslookup -timeout=1 kubernetes.default.svc.cluster.local >/dev/null; do sleep 0.2; done"'
mark 'a pod resolved a Service name'
rm -rf "$work"
