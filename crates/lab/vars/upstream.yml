# The newest minor release that runs on both cgroup v1 and v2: kubelet 1.35 refuses v1.
kube_version: 1.34.3

# Test hosts have no route out, so the operator's machine fetches everything for them.
download_run_once: true
download_localhost: true
