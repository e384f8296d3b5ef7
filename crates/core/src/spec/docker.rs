//! What follows from a node's settings for Docker: its flags, and where it asks for an image.

use super::{Place, Redirect};
use crate::settings::docker::DockerSettings;

impl DockerSettings {
    /// dockerd's. Containers outlive its restart.
    pub fn flags(&self) -> Vec<String> {
        let own = [
            format!("--data-root={}", self.docker_daemon_graph),
            format!("--iptables={}", self.docker_iptables_enabled),
            "--exec-opt=native.cgroupdriver=systemd".to_owned(),
            "--live-restore".to_owned(),
        ];
        let insecure = self.docker_insecure_registries.iter().map(|own| format!("--insecure-registry={own}"));
        let mirrors = self.docker_registry_mirrors.iter().map(|own| format!("--registry-mirror={own}"));
        let more = [&self.docker_log_opts]
            .into_iter()
            .chain(&self.docker_storage_options)
            .chain(&self.docker_options);
        own.into_iter().chain(insecure).chain(mirrors).chain(more.flat_map(|flags| flags.0.clone())).collect()
    }

    pub fn redirects(&self) -> Vec<Redirect> {
        let is_insecure = |host: &str| self.docker_insecure_registries.iter().any(|own| &**own == host);
        let place = |url: &str| {
            let location = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/');
            Place { location: location.into(), insecure: url.starts_with("http://") || is_insecure(location) }
        };
        let redirect = |host: &str, mirrors| Redirect {
            prefix: host.into(),
            blocked: false,
            mirrors,
            registry: place(host),
        };
        let hub = redirect("docker.io", self.docker_registry_mirrors.iter().map(|url| place(url)).collect());
        let others = self.docker_insecure_registries.iter().map(|host| redirect(host, Vec::new()));
        [hub].into_iter().chain(others).collect()
    }
}
