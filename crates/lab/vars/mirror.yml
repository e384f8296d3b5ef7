github_url: http://192.0.2.1:8080
dl_k8s_io_url: http://192.0.2.1:8080
get_helm_url: http://192.0.2.1:8080
kube_image_repo: 192.0.2.1:5000
docker_image_repo: 192.0.2.1:5000
quay_image_repo: 192.0.2.1:5000
nginx_image_tag: lab
haproxy_image_tag: lab
containerd_registries_mirrors:
  - prefix: 192.0.2.1:5000
    mirrors:
      - host: http://192.0.2.1:5000
        capabilities: [pull, resolve]
