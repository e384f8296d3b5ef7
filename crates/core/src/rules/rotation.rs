//! What stands in the way of new certificates and new authorities.

use super::{ground, keys, records};
use crate::layout::{CONTROL_PLANE, ETCD_CERT_DIR, ROTATION_RECORD};
use crate::plan::{self, Limit};
use crate::spec::{Host, Spec};
use crate::world::{HostState, World};
use crate::{Finding, Findings};

pub(super) fn unfinished() -> Finding {
    Finding::error("cert.rotation-unfinished", "a rotation of the certificate authorities did not finish")
        .fix("run `kubeplant certs rotate-ca` again; it goes on from there. If etcd has lost its quorum for good, run `etcd backup`, `reset` and `etcd restore`")
}

/// The authorities must be there to sign, and etcd must keep its certificates where they are looked for.
fn can_sign(spec: &Spec, world: &World) -> Findings {
    let mut findings = records::check(spec, world);
    for authority in spec.authorities().iter().filter(|authority| authority.holder(spec, world).is_none()) {
        let message = format!("no host that was reached holds {} with its key", authority.title());
        let fix = format!("make such a host reachable, or restore {} from a backup", authority.key_path());
        findings.push(Finding::error("cert.ca-lost", message).fix(fix));
    }
    findings.extend(
        world.reached(&spec.hosts).filter_map(|(host, state)| super::history::other_deployment(host, state)),
    );
    let is_deaf = |state: &HostState| state.has_api_server() && state.images.is_none();
    for (host, _) in world.reached(spec.control_planes()).filter(|(_, state)| is_deaf(state)) {
        let message = "the container runtime does not answer, so the control plane could not be restarted";
        let fix =
            "start it; with a runtime that kubeplant does not support, use `kubeadm certs renew all` there";
        findings.push(Finding::error("runtime.down", message).on(&host.name).fix(fix));
    }
    findings
}

pub fn before_renewal(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = can_sign(spec, world);
    findings.extend(super::restarts::of_last_api_server_in(spec, world, limit, || {
        plan::renew(spec, world, limit)
    }));
    keys::agree(spec, world, &mut findings);
    for authority in spec.authorities() {
        let expired = world
            .reached(&spec.hosts)
            .filter(|(_, state)| state.is_expired(&authority.public_path(), world.now));
        for (host, _) in expired {
            let finding = Finding::error("cert.expired", format!("{} has itself run out", authority.title()));
            findings.push(finding.on(&host.name).fix("run `kubeplant certs rotate-ca`"));
        }
    }
    findings
}

/// A host that misses a stage could no longer talk to the others.
pub fn before_rotation(spec: &Spec, world: &World) -> Findings {
    let mut findings = can_sign(spec, world);
    let unlisted = world.unlisted_nodes(spec).map(|(name, _)| name);
    let unreached = spec.hosts.iter().map(|host| &host.name).filter(|name| !world.hosts.contains_key(*name));
    let strangers = world.unlisted_members(spec).map(|member| &member.peer_url);
    for name in unreached.chain(unlisted).chain(strangers) {
        let finding =
            Finding::error("cert.rotation-incomplete", "the host would be left with the old authorities");
        let fix =
            "make it reachable and put it in the inventory, or take it out with `kubeplant remove-node`";
        findings.push(finding.on(name).fix(fix));
    }
    findings.extend(world.reached(&spec.hosts).flat_map(|(host, state)| ground::unread_paths(host, state)));
    if world.hosts.values().any(|state| state.has(ROTATION_RECORD)) {
        return findings;
    }
    keys::agree(spec, world, &mut findings);
    for (host, state) in world.reached(&spec.hosts) {
        let finding = |what| {
            Finding::error("cert.rotation-incomplete", format!("{what}, which a rotation would cut off"))
        };
        let fix = "rotate this cluster's authorities by hand; `kubeplant certs renew` works on it";
        findings.extend(beyond_reach(spec, host, state).map(|what| finding(what).on(&host.name).fix(fix)));
    }
    if world.has_lapsed_authority(spec) {
        return findings;
    }
    if spec.control_planes().count() == 1 || (1..3).contains(&spec.etcd_hosts().count()) {
        let message = "with one control plane or fewer than three etcd members, the API pauses at each of three restarts";
        findings.push(
            Finding::warning("cert.rotation-pauses", message).fix("choose a quiet time; pods go on running"),
        );
    }
    for (host, state) in world.reached(&spec.hosts) {
        let has_events = spec.features.events.is_none() || world.events.serving.contains(&host.name);
        if (host.etcd.is_some() && !(state.etcd_healthy && has_events))
            || (host.control_plane && !state.api_ready)
        {
            let finding = Finding::error(
                "cert.rotation-incomplete",
                "etcd or the API server does not serve on the host",
            );
            findings.push(finding.on(&host.name).fix("mend it first; `kubeplant doctor` finds the cause"));
        }
    }
    if !findings.has_errors()
        && (world.api.is_none() || (world.members.is_none() && !spec.etcd_is_external()))
    {
        let message = "the nodes or etcd's members could not be listed, so a host that the inventory lacks could be cut off";
        findings.push(
            Finding::error("cert.rotation-incomplete", message)
                .fix("try again; `kubeplant doctor` finds a lasting cause"),
        );
    }
    findings
}

/// What another installer has set up with these authorities, and kubeplant does not know how to move to new ones.
fn beyond_reach(spec: &Spec, host: &Host, state: &HostState) -> Option<&'static str> {
    let has_flag = |name: &str| state.flag(CONTROL_PLANE[0], name).is_some();
    if has_flag("kubelet-certificate-authority") && !state.has(crate::layout::KUBELET_SERVER_CERT) {
        Some("the kubelets serve with certificates that were made for them by hand")
    } else if has_flag("etcd-servers-overrides") && spec.features.events.is_none() {
        Some("the API server has a second etcd that the inventory does not know")
    } else {
        let is_client = state.children(ETCD_CERT_DIR).iter().any(|name| name.starts_with("node-"));
        (is_client && !host.is_core()).then_some("the pod network keeps its data in etcd")
    }
}
