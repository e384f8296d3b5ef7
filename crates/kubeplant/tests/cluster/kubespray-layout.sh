#!/bin/sh
# Turns a host that kubeplant installed into one as Kubespray 2.31 leaves it with `kube_network_plugin: cni`.
set -eu
kube=/etc/kubernetes

# The pod network is the user's own.
routes=$(ip route show proto 107)
systemctl disable --now kubeplant-routed
rm /etc/systemd/system/kubeplant-routed.service $kube/routed.sh
mv /etc/cni/net.d/10-routed.conflist /etc/cni/net.d/20-own.conflist
ip route flush proto 107
echo "$routes" | sed 's/^/route replace /' | ip -batch -

rm -r /var/lib/kubeplant
grep -rl '^# Managed by kubeplant' /etc /usr/local/bin/*.sh | xargs sed -i '/^# Managed by kubeplant/d'
sed -i 's|^KUBELET_ARGS="|&--runtime-cgroups=/system.slice/containerd.service \\\n|' $kube/kubelet.env
echo 'KUBELET_CLOUDPROVIDER=""' >>$kube/kubelet.env
sed -i 's/^containerRuntimeEndpoint:/containerRuntimeEndpoint :/; s/: true$/: True/' $kube/kubelet-config.yaml
printf '%s\n' 'readOnlyPort: 0' 'kubeletCgroups: /system.slice/kubelet.service' >>$kube/kubelet-config.yaml
if [ -f /etc/etcd.env ]; then
  sed -i 's/=true$/=True/; s/STATE=existing/STATE=new/' /etc/etcd.env
  printf '%s\n' ETCD_PROXY=off ETCD_MAX_SNAPSHOTS=5 ETCD_MAX_WALS=5 >>/etc/etcd.env
else
  rm $kube/ssl/etcd/server.* $kube/ssl/etcd/peer.* $kube/ssl/etcd/healthcheck-client.* $kube/ssl/apiserver-etcd-client.* /usr/local/bin/etcd
  kubeadm init phase certs all --config $kube/kubeadm-config.yaml
  sed 's/^    dataDir: .*/&\n    extraArgs: [{name: snapshot-count, value: "100000"}]/' $kube/kubeadm-config.yaml >/root/etcd.yaml
  kubeadm init phase etcd local --config /root/etcd.yaml
fi
systemctl daemon-reload

[ -f $kube/admin.conf ] || exit 0
[ "$(hostname)" = node1 ] || rm $kube/super-admin.conf
sed -i 's|server: .*|server: https://192.0.2.11:6443|' $kube/admin.conf
sed -i '/^kind: InitConfiguration/a certificateKey: c0ffeec0ffee' $kube/kubeadm-config.yaml
edit() {
  sed "$2" "$kube/manifests/$1.yaml" >$kube/edited
  mv $kube/edited "$kube/manifests/$1.yaml"
}
edit kube-apiserver 's/^\( *- \)--profiling=false/\1--profiling=False\n\1--anonymous-auth=True\n\1--apiserver-count=2/'
edit kube-controller-manager 's/^\( *- \)--allocate-node-cidrs=false/\1--allocate-node-cidrs=true\n\1--node-cidr-mask-size-ipv4=24/'
