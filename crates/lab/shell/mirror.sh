#!/bin/bash
# Recipe for the mirror, from Debian's and conda-forge's packages alone:
#   files/    release files, at the same paths as on their upstream servers
#   images/   container images, as one OCI layout
#   nginx/    the server for both, with its libraries
#   vars.yml  the versions and digests of those files, as Kubespray's variables
kube_versions=(1.33.4 1.34.3) # the last one is the default
helm=3.18.5

version() { chroot x dpkg-query -W "$1" | cut -f2 | grep -oE '^[0-9.]+[0-9]'; }
digest() { sha256sum <"$1" | cut -c-64; }
publish() {
  install -D "$2" "files/$3"
  echo "$1: sha256:$(digest "$2")"
}

release_files() {
  local etcd containerd runc cni
  etcd=$(version etcd-server)
  containerd=$(version containerd)
  runc=$(version runc)
  cni=$(version containernetworking-plugins)
  printf '%s_version: %s\n' kube "${kube_versions[-1]}" etcd "$etcd" containerd "$containerd" runc "$runc" cni "$cni" coredns 1.8.4 helm "$helm"
  for name in kubeadm kubelet kubectl; do
    echo "lab_${name}_checksums:"
    for kube in "${kube_versions[@]}"; do publish "  $kube" "k8s-$kube/bin/$name" "release/v$kube/bin/linux/amd64/$name"; done
    echo "${name}_binary_checksum: \"{{ lab_${name}_checksums[kube_version] }}\""
  done
  tar -czf pack -C x/usr/bin --transform "s,^,etcd-v$etcd-linux-amd64/," etcd etcdctl etcdutl
  publish etcd_binary_checksum pack "etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-linux-amd64.tar.gz"
  tar -czf pack -C x/usr bin/containerd bin/containerd-shim-runc-v2 bin/ctr
  publish containerd_archive_checksum pack "containerd/containerd/releases/download/v$containerd/containerd-$containerd-linux-amd64.tar.gz"
  tar -czf pack -C x/usr/lib/cni .
  publish cni_binary_checksum pack "containernetworking/plugins/releases/download/v$cni/cni-plugins-linux-amd64-v$cni.tgz"
  publish runc_binary_checksum x/usr/sbin/runc "opencontainers/runc/releases/download/v$runc/runc.amd64"
  tar -czf pack -C "k8s-${kube_versions[-1]}/bin" --transform 's,^,linux-amd64/,' helm
  publish helm_archive_checksum pack "helm-v$helm-linux-amd64.tar.gz"
  rm pack
}

# image NAME:TAG BASE [FILE TARGET]... [-- UMOCI-CONFIG-OPTION...]
image() {
  local tag=$1
  umoci config --image "images:$2" --tag "$tag" --config.env PATH=/usr/local/bin:/usr/sbin:/usr/bin
  shift 2
  while (($#)) && [ "$1" != -- ]; do
    umoci insert --image "images:$tag" "$1" "$2"
    shift 2
  done
  if (($#)); then umoci config --image "images:$tag" "${@:2}"; fi
}

# layer DIR PATH...: copies Debian's files, with the libraries that they load
layer() {
  mkdir -p "$1"
  { printf '%s\n' "${@:2}"; chroot x ldd "${@:2}" 2>/dev/null | grep -oE '/(usr/)?lib[^ :]+' || true; } |
    sed 's,^/lib,/usr/lib,' | sort -u | xargs chroot x tar -ch 2>/dev/null | tar -x -C "$1"
}

images() {
  umoci init --layout images
  umoci new --image images:scratch
  # conda-forge's Kubernetes links glibc, and kube-proxy runs iptables, ipset, nft and conntrack.
  layer base /usr/bin/busybox /usr/sbin/{xtables-nft-multi,ipset,nft,conntrack} /etc/{passwd,group,protocols} \
    /usr/lib/x86_64-linux-gnu/{lib{resolv.so.2,pthread.so.0,dl.so.2,m.so.6},xtables}
  install -d -m 1777 base/tmp
  for dir in bin sbin lib lib64; do ln -sfn "usr/$dir" "base/$dir"; done
  chroot base /usr/bin/busybox --install -s /usr/bin
  for name in ip{,6}tables{,-save,-restore}; do ln -sf xtables-nft-multi "base/usr/sbin/$name"; done
  image base scratch base /

  # Like the real one, it exits when it is given -v, which `kubeadm upgrade plan` relies on.
  printf '#include <signal.h>\n#include <unistd.h>\nstatic void quit(int s){_exit(0);}\nint main(int n,char**v){if(n>1)return 0;signal(SIGTERM,quit);signal(SIGCHLD,SIG_IGN);for(;;)pause();}\n' |
    gcc -Os -static -xc - -o pause
  for tag in 3.10 3.10.1; do image "pause:$tag" scratch pause /pause -- --config.entrypoint /pause; done
  for kube in "${kube_versions[@]}"; do
    for name in kube-{apiserver,controller-manager,scheduler,proxy}; do
      image "$name:v$kube" base "k8s-$kube/bin/$name" "/usr/local/bin/$name"
    done
  done
  image coredns/coredns:v1.8.4 scratch "k8s-$kube/bin/coredns" /coredns -- --config.entrypoint /coredns
  image library/busybox:1.37 base

  layer etcd /usr/bin/etcd{,ctl,utl}
  image "coreos/etcd:v$(version etcd-server)" base etcd /
  layer haproxy /usr/sbin/haproxy
  image library/haproxy:lab base haproxy / -- --config.cmd={haproxy,-f,/usr/local/etc/haproxy/haproxy.cfg}
  layer nginx /usr/sbin/nginx /usr/lib/nginx/modules/ngx_stream_module.so
  mkdir -p nginx/{run,var/{lib,log}/nginx}
  image library/nginx:lab base nginx / -- \
    --config.cmd={nginx,-g,'daemon off; load_module /usr/lib/nginx/modules/ngx_stream_module.so;'}
}

# Debian unstable has containerd 2 and a current etcd 3.5; both run on the trixie hosts.
bootstrap --variant=apt \
  --include=etcd-server,etcd-client,containerd,runc,containernetworking-plugins,busybox-static,nginx,libnginx-mod-stream,haproxy,iptables,ipset,nftables,conntrack,netbase \
  sid x
for kube in "${kube_versions[@]}"; do
  micromamba create -y -r "$PWD/mamba" -p "$PWD/k8s-$kube" --override-channels -c conda-forge \
    "kubernetes-"{server,node,client}"=$kube" coredns=1.8.4 "kubernetes-helm=$helm"
done
images
release_files >vars.yml
rm -rf x mamba k8s-* base etcd haproxy pause
