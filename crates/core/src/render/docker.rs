//! The drop-in for the host's Docker, and the unit of cri-dockerd.

use super::kubeadm::joined;
use super::{HEADER, kubelet, quote};
use crate::layout::{CNI_BIN_DIR, CNI_CONFIG_DIR, CRI_DOCKERD_UNIT, DOCKER, DOCKER_UNIT};
use crate::settings::docker::DockerSettings;
use crate::spec::{Host, Spec};

fn words(words: impl IntoIterator<Item = String>) -> String {
    words.into_iter().map(|word| quote::argument(&word)).collect::<Vec<_>>().join(" ")
}

pub fn drop_in(host: &Host, own: &DockerSettings) -> String {
    format!(
        "{HEADER}[Unit]
# The two restart as one, so that one note and one rollback cover both.
PartOf={CRI_DOCKERD_UNIT}
RequiresMountsFor={storage}
StartLimitIntervalSec=0

[Service]
ExecStart=
ExecStart=dockerd {flags}
{slice}",
        storage = quote::unit(&own.docker_daemon_graph),
        flags = words(own.flags()),
        slice = kubelet::slice(host),
    )
}

pub fn unit(spec: &Spec, host: &Host, own: &DockerSettings) -> String {
    let flags = [
        format!("--container-runtime-endpoint={}", DOCKER.endpoint),
        "--network-plugin=cni".to_owned(),
        format!("--cni-conf-dir={CNI_CONFIG_DIR}"),
        format!("--cni-bin-dir={CNI_BIN_DIR}"),
        format!("--pod-cidr={}", joined(&spec.pod_ranges())),
        format!("--pod-infra-container-image={}", host.pause_image()),
        format!("--ipv6-dual-stack={}", spec.cluster.ipv6_stack),
        format!("--log-level={}", own.cri_dockerd_log_level.word()),
    ];
    format!(
        "{HEADER}[Unit]
Description=cri-dockerd, the kubelet's way to Docker
Wants={DOCKER_UNIT}
After={DOCKER_UNIT}

[Service]
Type=notify
ExecStart={program} {flags}
Restart=always
RestartSec=5
TimeoutStopSec=5
KillMode=process
{slice}
[Install]
WantedBy=multi-user.target
",
        program = quote::unit(&host.program(DOCKER.program)),
        flags = words(flags),
        slice = kubelet::slice(host),
    )
}
