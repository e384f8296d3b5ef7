//! The settings of a node that runs Docker.

use super::types::from_line;
use super::{Digest, HostPath, Setting, Shape, Url, Version, Word, settings};
use kubeplant_inventory::Value;

super::declare::choice!(LogLevel { Info = "info", Fatal = "fatal", Error = "error", Warn = "warn", Debug = "debug" });

/// A program's arguments, written as for a shell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub Vec<String>);

from_line!(Flags, Shape::Text("flags on one line, quoted as for a shell"), Flags::default(), |text| {
    shlex::split(text).map(Flags).ok_or_else(|| "a quote is not closed".into())
});

settings! {
    pub struct DockerSettings {
        /// The version of cri-dockerd, through which the kubelet reaches Docker.
        cri_dockerd_version: Version = "0.3.26";
        /// Where its archive comes from.
        cri_dockerd_download_url: Url = "{{ github_url }}/Mirantis/cri-dockerd/releases/download/v{{ _cri_dockerd }}/cri-dockerd-{{ _cri_dockerd }}.{{ image_arch }}.tgz";
        /// That archive's digest.
        cri_dockerd_archive_checksum: Option<Digest> = "{{ cri_dockerd_archive_checksums[image_arch][_cri_dockerd] | default('') }}";
        /// cri-dockerd's log level.
        cri_dockerd_log_level: LogLevel = "info";
        /// Where Docker keeps images and containers.
        docker_daemon_graph: HostPath = "/var/lib/docker";
        /// Whether Docker writes packet filter rules for its own networks.
        docker_iptables_enabled: bool = "false";
        /// The flags for the containers' logs.
        docker_log_opts: Flags = "'--log-opt max-size=50m --log-opt max-file=5'";
        /// The flags for its storage.
        docker_storage_options: Option<Flags>;
        /// More flags for dockerd.
        docker_options: Option<Flags>;
        /// The registries, or ranges of addresses, that are reached without TLS or with any certificate.
        docker_insecure_registries: Vec<Word> = "[]";
        /// Mirrors of Docker Hub.
        docker_registry_mirrors: Vec<Url> = "[]";
    }
}
