//! What a host's past rules out: another installer's cluster, a half-done reset, a setting that cannot change.

use crate::layout::*;
use crate::spec::{Host, Spec};
use crate::world::HostState;
use crate::world::records::Fixed;
use crate::{Finding, Findings};

pub(super) fn check(spec: &Spec, host: &Host, state: &HostState, findings: &mut Findings) {
    let wipe = format!("`kubeplant reset --limit {}` keeps a copy and wipes the host", host.name);
    if state.has(RESET_RECORD) {
        let finding = Finding::error("reset.unfinished", "a reset of this host did not finish");
        return findings.push(finding.on(&host.name).fix("run the same `kubeplant reset` again"));
    }
    if let Some(finding) = super::runtime::before_apply(spec, host, state) {
        // The rest would only say that the host is another installer's.
        if finding.id == "takeover.unsupported" {
            return findings.push(finding);
        }
        findings.push(finding);
    }
    if !state.has(STATE_DIR) && !state.kubespray.node && !state.kubespray.etcd {
        let signs =
            [KUBELET_CONF, ADMIN_CONF].map(String::from).into_iter().chain([manifest(CONTROL_PLANE[0])]);
        let roots = spec
            .roots()
            .into_iter()
            .filter(|root| root.public_belongs_on(host))
            .map(|root| root.public_path());
        // With these, a blank host takes up the cluster in an external etcd.
        let roots = roots.filter(|_| !(spec.etcd_is_external() && host.control_plane));
        let left: Vec<String> =
            signs.filter(|_| host.is_node()).chain(roots).filter(|path| state.has(path)).collect();
        if !left.is_empty() {
            let finding = Finding::error(
                "host.leftover-install",
                "the host holds a cluster that neither kubeplant nor Kubespray built from this inventory",
            );
            findings.push(
                finding
                    .on(&host.name)
                    .with_all("found", left)
                    .fix(format!("if that cluster is no longer needed, {wipe}")),
            );
        }
    }
    if let Some(finding) = other_deployment(host, state) {
        return findings.push(finding);
    }
    if host.etcd.is_some() && state.has(&host.etcd_member_dir()) && !state.has(ETCD_RECORD) {
        let finding = Finding::error(
            "etcd.stale-data",
            format!("{} holds the data of another etcd", host.settings.etcd_data_dir),
        );
        findings.push(
            finding
                .on(&host.name)
                .fix(format!("move {} aside if you still need it, or else {wipe}", host.etcd_member_dir())),
        );
    }
    if host.etcd.is_none() && state.has(ETCD_RECORD) && state.runs_etcd() {
        let finding = Finding::error(
            "setting.fixed",
            "the host runs a member of etcd, but is no longer in the group etcd",
        );
        findings.push(finding.on(&host.name).fix(format!(
            "put it back in the group; to take it out, first run `kubeplant remove-node {}`",
            host.name
        )));
    }
    // An address that the host has lost is a fault of the host's, and no wish of the user's.
    let lost = super::ground::lost_address(host, state).is_some();
    let changes = changes(spec, host, state)
        .filter(|change| !lost || !host.address_variables().contains(&&*change.name));
    findings.extend(changes.map(|change| change.finding(host)));
}

/// The member would be started a second time, on the same data.
pub(super) fn other_deployment(host: &Host, state: &HostState) -> Option<Finding> {
    let (was, wanted) = match host.etcd_in_pod() {
        true if state.has(ETCD_ENV) && state.unit(ETCD_UNIT).is_some() => ("host", "kubeadm"),
        false if state.has_etcd_pod() => ("kubeadm", host.etcd_deployment.word()),
        _ => return None,
    };
    Some(Change { name: "etcd_deployment_type".into(), was: was.into(), wanted: wanted.into() }.finding(host))
}

/// A reset with another runtime or other directories than the host was installed with would miss its data.
pub(super) fn same_directories(spec: &Spec, host: &Host, state: &HostState, findings: &mut Findings) {
    findings.extend(super::runtime::changed(host, state));
    let directories = changes(spec, host, state)
        .filter(|change| change.name.ends_with("_dir") || change.name == "crio_root");
    findings.extend(directories.map(|change| change.finding(host)));
    if let Some(was) =
        recorded(state, ETCD_RECORD, "etcd_data_dir").filter(|was| *was != *host.settings.etcd_data_dir)
    {
        findings.push(
            Change { name: "etcd_data_dir".into(), was, wanted: host.settings.etcd_data_dir.to_string() }
                .finding(host),
        );
    }
}

fn recorded(state: &HostState, record: &str, name: &str) -> Option<String> {
    state.record::<Fixed>(record)?.settings.remove(name)
}

struct Change {
    name: String,
    was: String,
    wanted: String,
}

/// A record binds only once its component has got far enough to depend on it.
fn changes(spec: &Spec, host: &Host, state: &HostState) -> impl Iterator<Item = Change> {
    let moved =
        recorded(state, ETCD_RECORD, "etcd_data_dir").is_some_and(|was| was != *host.settings.etcd_data_dir);
    let etcd = (host.etcd.is_some() && (moved || state.has(&host.etcd_member_dir())))
        .then(|| (ETCD_RECORD, Fixed::etcd(host)));
    let node = (host.is_node() && (state.has_joined() || state.has(ADMIN_CONF)))
        .then(|| (NODE_RECORD, Fixed::node(spec, host)));
    etcd.into_iter().chain(node).flat_map(move |(record, wanted)| {
        wanted.settings.into_iter().filter(|(name, _)| !name.ends_with("_version")).filter_map(
            move |(name, wanted)| {
                let was = recorded(state, record, &name).filter(|was| *was != wanted)?;
                Some(Change { name, was, wanted })
            },
        )
    })
}

impl Change {
    fn finding(self, host: &Host) -> Finding {
        let Change { name, was, wanted } = self;
        let finding = match name.as_str() {
"kube_control_plane" => Finding::error(
                "setting.fixed",
                "a node cannot enter or leave the group kube_control_plane while it is installed",
            )
            .fix("undo the change, take the host out with `kubeplant remove-node`, then change the group and apply"),
            _ => Finding::error(
                "setting.fixed",
                format!(
                    "{name} is {wanted}, but was {was} at installation, and cannot change on a live host"
                ),
            )
            .fix(format!("set {name}: {was}, or reset the cluster and install it anew")),
        };
        finding.on(&host.name)
    }
}
