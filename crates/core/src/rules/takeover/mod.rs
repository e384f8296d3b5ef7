//! What has to hold before a cluster that Kubespray built gets kubeplant's files.

mod differences;

use crate::Finding;
use crate::finding::list;
use crate::layout::{CONTROL_PLANE, ETCD_RECORD, KUBELET_UNIT, NODE_RECORD};
use crate::plan::Limit;
use crate::render::kubeadm;
use crate::render::node::CONTROL_PLANE_ROLE;
use crate::settings::Version;
use crate::spec::{Host, Spec};
use crate::world::credentials::kubeadm_leaf_paths;
use crate::world::kubespray::version;
use crate::world::survivors::Gone;
use crate::world::{HostState, World};

pub(super) const NOT_READY: &str = "takeover.not-ready";
const OLDEST: Version = Version(1, 33, 0);

type Hosts<'a> = Vec<(&'a Host, &'a HostState)>;

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit, gone: &[Gone]) -> Vec<Finding> {
    let hosts: Hosts = world
        .reached(&spec.hosts)
        .filter(|(_, state)| state.kubespray.node || state.kubespray.etcd)
        .collect();
    if hosts.is_empty() {
        return Vec::new();
    }
    if let Some(finding) = too_old(&hosts) {
        return vec![finding];
    }
    let spec = &spec.clone().inheriting(world);
    let mut findings = Vec::new();
    let is_first = hosts.iter().any(|(host, state)| host.is_core() && !state.kubespray.unwritten.is_empty());
    if is_first {
        findings.extend(other_cluster(spec, world, gone).or_else(|| not_ready(spec, world, limit)));
        findings.extend(without_proxy(spec, world).or_else(|| differences::of_proxy(spec, world)));
    }
    for (host, state) in hosts.into_iter().filter(|(host, _)| limit.has(host)) {
        let own = [
            unknown_version(state).or_else(|| versions(spec, host, state, !is_first && !host.is_core())),
            differences::check(spec, host, state),
            differences::of_files(spec, host, state),
            names(spec, host, state),
        ];
        findings.extend(own.into_iter().flatten().map(|finding| finding.on(&host.name)));
    }
    findings
}

/// How Kubespray brings a cluster to the oldest version that kubeplant runs. Each release adds one minor version.
pub(super) fn way_forward(from: Version) -> String {
    let steps = (from.1 + 1..=OLDEST.1)
        .map(|minor| format!("\n  Kubespray 2.{} to 1.{minor}", minor.saturating_sub(4)));
    format!(
        "bring it to 1.{} with upgrade-cluster.yml, one release after the other:{}",
        OLDEST.1,
        steps.collect::<String>()
    )
}

fn too_old(hosts: &Hosts) -> Option<Finding> {
    let old = || {
        hosts.iter().filter_map(|(host, state)| {
            Some((&host.name, version(state, "kubelet").filter(|live| *live < OLDEST)?))
        })
    };
    let oldest = old().map(|(_, live)| live).min()?;
    let finding = Finding::error(
        "takeover.version",
        format!("the cluster runs Kubernetes {oldest}, and kubeplant takes over from 1.{} on", OLDEST.1),
    );
    Some(finding.on_all(old().map(|(name, _)| name)).fix(way_forward(oldest)))
}

/// What runs could be replaced by an older version unseen. What does not run may be repaired.
fn unknown_version(state: &HostState) -> Option<Finding> {
    let running = [
        ("etcd", state.kubespray.etcd && state.etcd_healthy),
        ("kubelet", state.kubespray.node && state.is_running(KUBELET_UNIT)),
    ];
    let (program, _) =
        running.into_iter().find(|(program, runs)| *runs && version(state, program).is_none())?;
    let finding = Finding::error("takeover.version", format!("the version of {program} could not be read"));
    Some(finding.fix(format!(
        "see that `{program} --version` answers, or that its image's tag names the version, and try again"
    )))
}

/// A takeover changes who writes the files. It is no upgrade, and above all no downgrade. A worker that
/// `follows` the others may have to catch up with them.
fn versions(spec: &Spec, host: &Host, state: &HostState, follows: bool) -> Option<Finding> {
    let s = &host.settings;
    let wanted = [
        ("kube_version", "kubelet", spec.cluster.kube_version),
        ("etcd_version", "etcd", s.etcd_version),
        ("containerd_version", "containerd", s.containerd_version),
        ("runc_version", "runc", s.runc_version),
    ];
    let differing: Vec<(&str, Version, Version)> = wanted
        .into_iter()
        .filter_map(|(name, program, wanted)| {
            Some((
                name,
                wanted,
                version(state, program).filter(|live| *live > wanted || (*live < wanted && !follows))?,
            ))
        })
        .collect();
    let saw =
        differing.iter().map(|(name, wanted, live)| format!("{name} is {wanted}, and {live} is installed"));
    let lines: String = differing.iter().map(|(name, _, live)| format!("\n  {name}: {live}")).collect();
    let finding =
        Finding::error("takeover.version", "a cluster is taken over with the versions that it runs");
    (!differing.is_empty()).then(|| {
        finding.with_all("saw", saw).fix(format!("set these, and change them once apply has run:{lines}"))
    })
}

/// An inventory that lacks a member or a control plane would point the others away from it.
fn other_cluster(spec: &Spec, world: &World, gone: &[Gone]) -> Option<Finding> {
    let members =
        world.unlisted_members(spec).filter(|member| !gone.iter().any(|gone| gone.serves(&member.peer_url)));
    let nodes = world.api.iter().flat_map(|api| &api.nodes).filter(|(name, node)| {
        !node["metadata"]["labels"][CONTROL_PLANE_ROLE].is_null()
            && !spec.control_planes().any(|host| host.node_name == **name)
            && !gone.iter().any(|gone| gone.is_node(name, node))
    });
    let stores = world
        .reached(spec.control_planes())
        .filter_map(|(_, state)| state.flag(CONTROL_PLANE[0], "etcd-servers"))
        .filter(|urls| {
            let is_listed = |own: &String| urls.split(',').any(|url| url == own);
            // kubeadm gives each API server the member beside it.
            let is_beside = spec.etcd_in_pods() && urls.starts_with("https://127.0.0.1:");
            !is_beside && !spec.etcd_endpoints().iter().any(is_listed)
        });
    let strangers: std::collections::BTreeSet<String> = members
        .map(|member| format!("the etcd member at {}", member.peer_url))
        .chain(nodes.map(|(name, _)| format!("the control plane {name}")))
        .chain(stores.map(|urls| format!("the API server's etcd at {urls}")))
        .collect();
    let finding = Finding::error(
        "takeover.other-cluster",
        "the cluster on these hosts has parts that the inventory lacks",
    );
    (!strangers.is_empty()).then(|| {
        finding
            .on_all(spec.control_planes().map(|host| &host.name))
            .with_all("found", strangers)
            .fix("use the inventory that Kubespray last ran with; take out a dead host with its remove-node.yml first")
    })
}

/// Every member and control plane restarts, and only a running cluster shows what it must keep.
fn not_ready(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    let is_ready = |host: &Host| {
        world.hosts.get(&host.name).is_some_and(|state| {
            let etcd = host.etcd.is_none() || !state.has(ETCD_RECORD) || state.etcd_healthy;
            let api =
                !host.control_plane || !state.has(NODE_RECORD) || (state.api_ready && world.api.is_some());
            limit.has(host) && etcd && api
        })
    };
    let finding = Finding::error(
        NOT_READY,
        "a takeover begins only with every etcd member and control plane healthy and in the run",
    )
    .on_all(spec.hosts.iter().filter(|host| host.is_core() && !is_ready(host)).map(|host| &host.name));
    finding.fix("mend what `kubeplant doctor` finds, and leave none of them out with --limit").if_on_any()
}

fn without_proxy(spec: &Spec, world: &World) -> Option<Finding> {
    world.api.as_ref().filter(|api| spec.has_proxy() && api.object("DaemonSet", "kube-proxy").is_none())?;
    let finding =
        Finding::error("takeover.unsupported", "the cluster runs no kube-proxy, and kubeplant would add one");
    Some(finding.fix("if the pod network takes its place, set kube_proxy_remove: true"))
}

/// Kubespray names each control plane in more ways than kubeplant does.
fn names(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let [path, _] = kubeadm_leaf_paths("apiserver");
    let certificate = state.certificates.get(&path).filter(|_| host.control_plane && state.kubespray.node)?;
    let wanted = kubeadm::api_names(spec);
    let is_kubeadms = |name: &str| {
        name.split('.').next() == Some("kubernetes")
            || name.parse::<std::net::IpAddr>().is_ok_and(|ip| spec.services().contains(&ip))
    };
    let lost =
        certificate.names.iter().filter(|name| !is_kubeadms(name) && !wanted.contains(&name.to_lowercase()));
    let lost: Vec<&String> = lost.collect();
    let finding = Finding::warning(
        "takeover.names-dropped",
        format!("the API server's next certificate will not name {}", list(&lost)),
    );
    (!lost.is_empty())
        .then(|| finding.fix("add those that a client uses to supplementary_addresses_in_ssl_keys"))
}
