//! The script and the units with which a control plane renews its certificates by itself.

use super::{HEADER, quote};
use crate::layout::{KUBELET_UNIT, RENEWAL_SCRIPT};
use crate::spec::{Host, Spec};

/// The time between two control planes' turns.
const APART_SECONDS: usize = 600;

pub fn script(spec: &Spec, host: &Host) -> String {
    let proxy = if spec.proxy_is_tied(host) { "kube-proxy" } else { "" };
    let handler = host.crio.as_ref().and_then(|crio| crio.default_handler());
    let variables = quote::environment([
        ("bin", &*host.settings.bin_dir),
        ("calendar", &*spec.cluster.auto_renew_certificates_systemd_calendar),
        ("server", &*spec.kubelet_server(host)),
        ("proxy", proxy),
        ("runtime", host.runtime().name),
        ("oci", handler.as_ref().map_or("", |own| &own.path)),
        ("oci_root", handler.as_ref().map_or("", |own| &own.root)),
    ]);
    include_str!("renew.sh").replacen('\n', &format!("\n{variables}"), 1)
}

pub fn service(spec: &Spec, host: &Host) -> String {
    let earlier = spec.control_planes().filter(|other| other.name < host.name).count();
    format!(
        "{HEADER}[Unit]
Description=Renewal of the control plane's certificates
After={KUBELET_UNIT}

[Service]
Type=oneshot
ExecStart={script} {delay}
",
        script = quote::unit(&host.program(RENEWAL_SCRIPT)),
        delay = earlier * APART_SECONDS,
    )
}
