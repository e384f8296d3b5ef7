//! Nodes that run CRI-O.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Gate, Limit, Verb};
use kubeplant_core::rules;
use kubeplant_core::settings::Version;

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{
    ONE, STACKED, apply, errors, interrupting_often, is_one_cluster, kubespray, limit, reset, takeover,
};

const TWO: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };
const ON: &str = "container_manager: crio\n";

fn installed(roles: Roles, variables: &str) -> Cluster {
    let mut cluster = Cluster::blank(roles.hosts());
    apply(&mut cluster, &roles.spec(variables), 0, &mut |_| {});
    cluster
}

/// What `apply` and `reset` say against these variables.
fn refusals(cluster: &Cluster, variables: &str) -> [Vec<String>; 2] {
    let spec = ONE.spec(variables);
    let (world, all) = (cluster.observe(&spec), Limit::default());
    [rules::before_apply(&spec, &world, &all), rules::before_reset(&spec, &world, &all)].map(|findings| {
        errors(findings).iter().map(|finding| format!("{} {}", finding.id, finding.message)).collect()
    })
}

#[test]
fn a_cluster_with_both_runtimes_is_installed_and_changed() {
    let mixed = "container_manager: \"{{ 'crio' if inventory_hostname == 'node1' else 'containerd' }}\"\n";
    let changed = format!(
        "{mixed}crio_insecure_registries: [a.example]\ncrio_version: 1.36.2\ncontainerd_oom_score: 5"
    );
    let (first, second) = (TWO.spec(mixed), TWO.spec(&changed));
    interrupting_often(&Cluster::blank(TWO.hosts()), is_one_cluster, |cluster, seed, watch| {
        apply(cluster, &first, seed, watch)
    });
    interrupting_often(&installed(TWO, mixed), is_one_cluster, |cluster, seed, watch| {
        apply(cluster, &second, seed, watch);
        for (host, runtime) in [("node1", CRIO), ("node2", CONTAINERD)] {
            let units = MANAGERS.map(|own| cluster.hosts[host].has(&unit_file(own.unit)));
            assert_eq!(units, MANAGERS.map(|own| own.name == runtime.name));
            assert!(cluster.hosts[host].text(KUBELET_CONFIG).unwrap().contains(runtime.endpoint));
        }
    });
}

#[test]
fn a_node_is_drained_before_its_crio_restarts_with_another_minor_version() {
    let (start, spec) = (installed(TWO, &format!("{ON}crio_version: 1.35.6")), TWO.spec(ON));
    let is_new = |text: &str| text.contains("1.36.3");
    let before = std::cell::RefCell::new(start.clone());
    let mut watch = |cluster: &Cluster| {
        for (name, host) in &cluster.hosts {
            let restarted =
                host.services[CRIO_UNIT].starts > before.borrow().hosts[name].services[CRIO_UNIT].starts;
            assert!(!restarted || cluster.drained.contains(name), "{name} lost its pods");
        }
        before.replace(cluster.clone());
    };
    let mut cluster = start;
    apply(&mut cluster, &spec, 0, &mut watch);
    assert!(cluster.hosts.values().all(|host| is_new(&host.services[CRIO_UNIT].started_with)));
    assert_eq!(cluster.hosts["node2"].kubelet_version.map(Version::minor), Some(Version(1, 36, 0)));
}

#[test]
fn another_minor_version_waits_for_the_static_pods_that_it_ends() {
    let pods = format!("{ON}etcd_deployment_type: kubeadm\n");
    let (mut cluster, spec) =
        (installed(STACKED, &format!("{pods}crio_version: 1.35.6")), STACKED.spec(&pods));
    let plan = plan::apply(&spec, &cluster.observe(&spec), &Limit::default());
    let of_first = plan.steps.iter().filter(|step| step.host == "node1").flat_map(|step| &step.actions);
    let order = of_first.filter_map(|action| match action {
        Action::Wait(Gate::EtcdSpare { .. }) => Some("spare"),
        Action::Systemctl(Verb::Restart, CRIO_UNIT) => Some("restart"),
        Action::Wait(Gate::Etcd) => Some("etcd"),
        Action::Wait(Gate::ControlPlane) => Some("api"),
        Action::Uncordon(_) => Some("back"),
        _ => None,
    });
    let order: Vec<&str> = order.skip_while(|word| *word != "spare").collect();
    assert_eq!(order, ["spare", "restart", "etcd", "api", "etcd", "api", "back"]);

    ["node2", "node3"].iter().for_each(|name| cluster.host(name).static_pods = None);
    for (ignored, id) in
        [(None, "upgrade.unhealthy"), (Some("upgrade.unhealthy".to_owned()), "cp.restart-unsafe")]
    {
        let verdict =
            rules::verdict(&spec, &cluster.observe(&spec), &limit(&["node1"]), &[], ignored.as_slice());
        let found = errors(verdict.findings);
        assert!(found.iter().any(|finding| finding.id == id), "{found:?}");
    }
}

#[test]
fn the_runtime_changes_only_on_a_wiped_node() {
    for (was, wanted) in [("", ON), (ON, "")] {
        let mut cluster = installed(ONE, was);
        for found in refusals(&cluster, wanted) {
            assert!(
                found.len() == 1 && found[0].starts_with("setting.fixed container_manager is"),
                "{found:?}"
            );
        }
        reset(&mut cluster, &ONE.spec(was), &Limit::default(), 0, &mut |_| {});
        assert!(refusals(&cluster, wanted)[0].is_empty());
    }
    let cluster = installed(ONE, ON);
    for line in [
        "crio_root: /srv/crio",
        "crio_libexec_dir: /opt/crio",
        "runc_enabled: true\ncrio_default_runtime: runc",
    ] {
        let [found, _] = refusals(&cluster, &format!("{ON}{line}"));
        assert!(found.first().is_some_and(|first| first.starts_with("setting.fixed crio_")), "{found:?}");
    }
    let moved = format!(
        "{ON}crio_runtimes: [{{name: crun, path: /usr/libexec/crio/crun, type: oci, root: /run/other}}]"
    );
    assert!(
        refusals(&cluster, &moved)[0][0].contains("root in crio_runtimes is /run/other, but was /run/crun")
    );
    assert_eq!(refusals(&cluster, &format!("{ON}crio_root: /srv/crio"))[1].len(), 1);
}

#[test]
fn a_crio_or_a_store_of_another_owner_is_refused() {
    for (path, id) in [
        (unit_file(CRIO_UNIT), "runtime.foreign"),
        (format!("{CONTAINERS_STORE}/db.sql"), "runtime.store-shared"),
    ] {
        let mut cluster = Cluster::blank([1]);
        cluster.host("node1").write(&path, "theirs", 0o644, None);
        let [found, _] = refusals(&cluster, ON);
        assert!(found.len() == 1 && found[0].starts_with(id), "{found:?}");
        assert!(refusals(&cluster, "")[0].is_empty());
    }
}

#[test]
fn a_profile_that_the_host_lacks_is_refused() {
    let (mut cluster, variables) = (Cluster::blank([1]), format!("{ON}crio_seccomp_profile: /etc/own.json"));
    let wanted = "runtime.file-missing crio_seccomp_profile names /etc/own.json, which the host lacks";
    assert_eq!(refusals(&cluster, &variables)[0], [wanted]);
    cluster.host("node1").write("/etc/own.json", "{}", 0o644, None);
    assert!(refusals(&cluster, &variables)[0].is_empty());
}

#[test]
fn kubesprays_crio_is_not_taken_over() {
    let mut cluster = kubespray::built(ONE);
    let host = cluster.host("node1");
    let config = host.text(KUBELET_CONFIG).unwrap().replace(CONTAINERD.endpoint, CRIO.endpoint);
    host.write(KUBELET_CONFIG, &config, 0o600, None);
    for (variables, id) in [(ON, "takeover.unsupported"), ("", "setting.fixed")] {
        let spec = takeover::inventory(ONE, variables);
        let found = errors(rules::before_apply(&spec, &cluster.observe(&spec), &Limit::default()));
        assert!(
            found.iter().any(|own| own.id == id && own.message.contains("container_manager")),
            "{found:?}"
        );
    }
}

#[test]
fn a_reset_erases_the_store_only_if_it_is_the_clusters_alone() {
    let spec = TWO.spec(&format!(
        "{ON}crio_remap_enable: true\ncrio_registry_auth: [{{registry: a.example, username: a, password: b}}]"
    ));
    let (image, note) =
        (format!("{CONTAINERS_STORE}/overlay-images/one"), format!("{CONTAINERS_STORE}/notes"));
    for (earlier, later, stays) in
        [(false, &*note, false), (true, &note, true), (false, "/usr/sbin/buildah", true)]
    {
        let mut cluster = Cluster::blank(TWO.hosts());
        cluster.host("node2").write(CONTAINERD_CONFIG, "Docker's", 0o644, None);
        cluster.host("node2").write(&unit_file(CONTAINERD_UNIT), "Docker's", 0o644, None);
        if earlier {
            cluster.host("node2").write(&image, "", 0o600, None);
        }
        apply(&mut cluster, &spec, 0, &mut |_| {});
        [&image, later].iter().for_each(|path| cluster.host("node2").write(path, "", 0o600, None));
        let only = limit(&["node2"]);
        interrupting_often(
            &cluster,
            |_| {},
            |cluster, seed, watch| {
                reset(cluster, &spec, &only, seed, watch);
                let host = &cluster.hosts["node2"];
                assert_eq!((host.has(&image), host.has(later)), (stays, true));
                assert!(!CRIO_FILES.iter().any(|path| host.has(path)) && !host.has("/usr/libexec/crio/crun"));
                assert_eq!(host.text(SUBORDINATE_IDS[0]), Some(""));
                assert!(host.has(CONTAINERD_CONFIG) && host.has(&unit_file(CONTAINERD_UNIT)));
                assert_eq!(plan::reset(&spec, &cluster.observe(&spec), &only, "again").changes(), 0);
            },
        );
    }
}
