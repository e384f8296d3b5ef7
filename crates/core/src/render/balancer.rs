//! The static pod that leads from a node's loopback address to every API server.
//!
//! The servers take new connections in turn. One that restarts has the fewest, and listens for seconds before it
//! answers, so going by the number of connections would send it every retry. nginx's workers share the turn in a zone.

use serde_json::json;

use super::{HEADER, yaml};
use crate::settings::{BalancerKind, NodeSettings};
use crate::spec::{Host, Spec};

pub fn config(spec: &Spec, settings: &NodeSettings) -> String {
    match spec.cluster.loadbalancer_apiserver_type {
        BalancerKind::Nginx => nginx(spec, settings),
        BalancerKind::Haproxy => haproxy(spec, settings),
    }
}

fn haproxy(spec: &Spec, settings: &NodeSettings) -> String {
    let port = spec.cluster.kube_apiserver_port;
    let server = |server: &Host| {
        format!("  server {} {} check inter 1s fall 2 rise 1\n", server.access_ip, server.reached_at(port))
    };
    let mut servers: Vec<String> = spec.control_planes().map(server).collect();
    servers.sort();
    let health = settings.loadbalancer_apiserver_healthcheck_port;
    let any = if spec.has_ipv4() { "" } else { "[::]" };
    let health = health.map(|port| {
        format!("\nfrontend healthz\n  bind {any}:{port}\n  mode http\n  monitor-uri /healthz\n")
    });
    format!(
        "{HEADER}global
  maxconn 4000
  hard-stop-after 10s

defaults
  mode tcp
  retries 3
  option redispatch 1
  timeout connect 1s
  timeout client 10m
  timeout server 10m

listen kube_apiserver
  bind {endpoint}
  balance roundrobin
{servers}{health}",
        endpoint = spec.common_endpoint(),
        servers = servers.concat(),
        health = health.unwrap_or_default(),
    )
}

fn nginx(spec: &Spec, settings: &NodeSettings) -> String {
    let port = spec.cluster.kube_apiserver_port;
    let mut servers: Vec<String> = spec
        .control_planes()
        .map(|server| format!("    server {} fail_timeout=3s;\n", server.reached_at(port)))
        .collect();
    servers.sort();
    let any = if spec.has_ipv4() { "" } else { "[::]:" };
    let health = settings.loadbalancer_apiserver_healthcheck_port.map(|port| {
        format!(
            "
http {{
  access_log off;
  server_tokens off;
  server {{
    listen {any}{port};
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
    zone kube_apiserver 1m;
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
        endpoint = spec.common_endpoint(),
        health = health.unwrap_or_default(),
    )
}

pub fn manifest(spec: &Spec, settings: &NodeSettings) -> String {
    let (s, balancer) = (settings, spec.balancer());
    let (volume, directory) = (format!("etc-{}", balancer.program), format!("/etc/{}", balancer.program));
    let mut container = json!({
        "name": balancer.container,
        "image": spec.balancer_image(settings),
        "imagePullPolicy": spec.cluster.k8s_image_pull_policy.word(),
        "resources": {"requests": {"cpu": &*s.loadbalancer_apiserver_cpu_requests, "memory": &*s.loadbalancer_apiserver_memory_requests}},
        "volumeMounts": [{"name": volume, "mountPath": directory, "readOnly": true}],
    });
    if spec.cluster.loadbalancer_apiserver_type == BalancerKind::Haproxy {
        // Only with a master process does it reload.
        container["command"] = json!(["haproxy", "-W", "-db", "-f", balancer.config]);
        // The image's user is not root.
        let ports = [Some(spec.common_server().1), s.loadbalancer_apiserver_healthcheck_port];
        if ports.into_iter().flatten().any(|port| port < 1024) {
            container["securityContext"] = json!({"runAsUser": 0});
        }
    }
    if let Some(port) = s.loadbalancer_apiserver_healthcheck_port {
        container["livenessProbe"] = json!({"httpGet": {"path": "/healthz", "port": port}});
    }
    yaml::document(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": balancer.container,
            "namespace": "kube-system",
            "labels": {"k8s-app": format!("kube-{}", balancer.program)},
        },
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "containers": [container],
            "volumes": [{"name": volume, "hostPath": {"path": directory}}],
        },
    }))
}
