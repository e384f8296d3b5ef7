//! The nginx static pod that leads from a node's loopback address to every API server.

use serde_json::json;

use super::{HEADER, yaml};
use crate::spec::{Host, Spec};

pub fn config(spec: &Spec, host: &Host) -> String {
    let port = spec.cluster.kube_apiserver_port;
    let mut servers: Vec<String> = spec
        .control_planes()
        .map(|server| format!("    server {}:{port} fail_timeout=3s;\n", server.access_ip))
        .collect();
    servers.sort();
    let health = host.settings.loadbalancer_apiserver_healthcheck_port.map(|port| {
        format!(
            "
http {{
  access_log off;
  server_tokens off;
  server {{
    listen {port};
    location = /healthz {{ return 200; }}
    location / {{ return 404; }}
  }}
}}
"
        )
    });
    format!(
        "{HEADER}error_log stderr notice;
worker_processes 2;
worker_rlimit_nofile 16384;
worker_shutdown_timeout 10s;

events {{
  worker_connections 8192;
}}

stream {{
  upstream kube_apiserver {{
    least_conn;
{servers}  }}

  server {{
    listen {endpoint};
    proxy_pass kube_apiserver;
    proxy_connect_timeout 1s;
    proxy_timeout 10m;
  }}
}}
{health}",
        servers = servers.concat(),
        endpoint = spec.local_endpoint(),
        health = health.unwrap_or_default(),
    )
}

pub fn manifest(spec: &Spec, host: &Host) -> String {
    let s = &host.settings;
    let mut container = json!({
        "name": "nginx-proxy",
        "image": host.balancer_image(),
        "imagePullPolicy": spec.cluster.k8s_image_pull_policy.word(),
        "resources": {"requests": {"cpu": &*s.loadbalancer_apiserver_cpu_requests, "memory": &*s.loadbalancer_apiserver_memory_requests}},
        "volumeMounts": [{"name": "etc-nginx", "mountPath": "/etc/nginx", "readOnly": true}],
    });
    if let Some(port) = s.loadbalancer_apiserver_healthcheck_port {
        container["livenessProbe"] = json!({"httpGet": {"path": "/healthz", "port": port}});
    }
    yaml::document(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "nginx-proxy",
            "namespace": "kube-system",
            "labels": {"k8s-app": "kube-nginx"},
        },
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "containers": [container],
            "volumes": [{"name": "etc-nginx", "hostPath": {"path": "/etc/nginx"}}],
        },
    }))
}
