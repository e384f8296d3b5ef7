//! Taking over a cluster that Kubespray built.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Limit};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::credentials::ROOTS;
use kubeplant_core::{Finding, rules};

use crate::cluster::{Cluster, DATA, certificate};
use crate::encryption::{in_use, keys};
use crate::host::{Host, Life};
use crate::kubespray::{CERTIFICATE_KEY, DEFAULTS, KEYS, PLUGIN, append, built, built_with};
use crate::support::{self, Roles};
use crate::{APART, STACKED, apply, errors, interrupting_often, limit, stays_available};

/// The inventory that Kubespray ran with. `more` is YAML lines for other variables than its defaults.
pub fn inventory(roles: Roles, more: &str) -> Spec {
    let name = |line: &str| line.split(':').next().map(String::from);
    let defaults = DEFAULTS.lines().filter(|line| !more.lines().any(|own| name(own) == name(line)));
    let (spec, findings) = roles.try_spec(&defaults.chain([more]).collect::<Vec<_>>().join("\n"));
    assert!(findings.iter().all(rules::may_be_running), "{findings:?}");
    spec.unwrap()
}

fn refusals(cluster: &Cluster, spec: &Spec, limit: &Limit) -> Vec<Finding> {
    let world = cluster.observe(spec);
    [errors(rules::unless_running(spec, &world)), errors(rules::before_apply(spec, &world, limit))].concat()
}

#[track_caller]
fn refusal(cluster: &Cluster, spec: &Spec, id: &str) -> String {
    let found = refusals(cluster, spec, &Limit::default());
    format!("{:?}", found.iter().find(|finding| finding.id == id).unwrap_or_else(|| panic!("{found:?}")))
}

/// What a takeover must leave exactly as it is.
fn precious(cluster: &Cluster) -> Vec<Option<String>> {
    let roots = ROOTS.into_iter().flat_map(|root| [root.public_path(), root.key_path()]);
    let paths: Vec<String> =
        roots.chain([DATA, ENCRYPTION_CONFIG, KUBELET_CLIENT_CERT, PLUGIN].map(String::from)).collect();
    let files =
        cluster.hosts.values().flat_map(|host| paths.iter().map(|path| host.text(path).map(String::from)));
    let dns = cluster.api.objects.iter().filter(|(name, _)| name.contains("coredns"));
    files.chain(dns.map(|(_, object)| Some(object.to_string()))).collect()
}

fn takes_over(roles: Roles, promise: impl Fn(&Cluster)) {
    let (start, spec) = (built(roles), inventory(roles, "kube_encrypt_secret_data: true"));
    let before = precious(&start);
    let promise = |cluster: &Cluster| {
        promise(cluster);
        assert!(cluster.has_quorum() && cluster.members == start.members && precious(cluster) == before);
        assert!(in_use(cluster).iter().all(|file| *file == Some(ENCRYPTION_CONFIG)));
    };
    interrupting_often(&start, promise, |cluster, seed, watch| {
        assert_eq!(errors(rules::unless_running(&spec, &cluster.observe(&spec))), []);
        apply(cluster, &spec, seed, watch);
        for host in spec.nodes().map(|host| &cluster.hosts[&host.name]) {
            assert!(!host.has(ROUTED_SCRIPT) && !host.has(FOUND_RUNTIME) && host.has(NODE_RECORD));
            assert!(host.text(KUBELET_CONFIG).unwrap().contains("169.254.25.10"));
        }
        let first = &cluster.hosts["node1"];
        assert!(first.text(KUBEADM_CONFIG).unwrap().contains("strictARP: true"));
        let copies: Vec<String> = cluster.hosts.values().flat_map(|host| host.tree(BACKUP_DIR)).collect();
        assert!(
            [KUBEADM_CONFIG, "snapshot.db"].iter().all(|end| copies.iter().any(|path| path.ends_with(end)))
        );
    });
}

#[test]
fn three_control_planes_are_taken_over_with_the_api_available() {
    takes_over(STACKED, stays_available);
}

#[test]
fn slow_etcd_on_hosts_of_its_own_is_taken_over() {
    takes_over(APART, |cluster| assert_eq!(cluster.foundings, 1));
}

#[test]
fn the_plan_shows_nothing_of_kubesprays_files() {
    let (cluster, spec) = (built(STACKED), inventory(STACKED, ""));
    let plan = plan::apply(&spec, &cluster.observe(&spec), &Limit::default());
    let mut actions = plan.steps.iter().flat_map(|step| &step.actions);
    assert!(actions.any(|action| matches!(action, Action::Write(file) if file.path == KUBEADM_CONFIG)));
    assert!(![CERTIFICATE_KEY, KEYS].iter().any(|secret| format!("{plan:?}").contains(secret)));
}

#[test]
fn a_later_control_plane_gets_the_keys_a_range_and_the_clusters_dns() {
    let mut cluster = built(STACKED);
    apply(&mut cluster, &inventory(STACKED, ""), 0, &mut |_| {});
    // The plugin's own pod writes this.
    cluster.host("node5").write(PLUGIN, "{}", 0o644, None);
    let grown = inventory(Roles { control_plane: &[5, 1, 2, 3], ..STACKED }, "");
    apply(&mut cluster, &grown, 1, &mut stays_available);
    assert_eq!(keys(&cluster), [KEYS.to_owned()].into());
    assert_eq!(in_use(&cluster), [Some(ENCRYPTION_CONFIG); 4]);
    let new = &cluster.hosts["node5"];
    assert!(new.text(KUBELET_CONFIG).unwrap().contains("169.254.25.10") && !new.has(CNI_CONFIG));
    assert!(new.static_pods.as_ref().unwrap().contains("--allocate-node-cidrs=true"));
}

#[test]
fn what_cannot_be_installed_is_accepted_only_where_it_runs() {
    let (mut cluster, spec) = (built(STACKED), inventory(STACKED, "registry_enabled: true"));
    assert!(refusal(&cluster, &spec, "setting.unsupported").contains("registry_enabled"));
    cluster.api.features.insert("registry_enabled".into());
    assert_eq!(refusals(&cluster, &spec, &Limit::default()), []);
    let notes: Vec<Finding> = rules::unless_running(&spec, &cluster.observe(&spec)).into_iter().collect();
    assert!(notes.len() == 1 && format!("{notes:?}").contains("registry_enabled"));
    assert_eq!(refusals(&Cluster::blank(STACKED.hosts()), &spec, &Limit::default()).len(), 1);
}

#[test]
fn the_options_of_a_running_network_are_left_to_it_and_those_of_kube_proxy_are_not() {
    let (cluster, spec) =
        (built(STACKED), inventory(STACKED, "flannel_public_ip: 203.0.113.1\nflannel_version: 0.22.0"));
    assert_eq!(refusals(&cluster, &spec, &Limit::default()), []);
    assert!(
        !plan::apply(&spec, &cluster.observe(&spec), &Limit::default())
            .actions()
            .any(|action| matches!(action, Action::Addon { .. }))
    );
    assert_eq!(refusals(&Cluster::blank(STACKED.hosts()), &spec, &Limit::default()).len(), 2);
    assert!(
        refusal(&cluster, &inventory(STACKED, "kube_proxy_strict_arp: false"), "takeover.settings-differ")
            .contains("strictARP")
    );
}

#[test]
fn settings_that_cannot_change_are_compared_with_kubesprays_files() {
    let cluster = built(STACKED);
    for line in [
        "kube_service_addresses: 10.96.0.0/18",
        "kube_pods_subnet: 10.244.0.0/18",
        "kube_network_node_prefix: 23",
        "dns_domain: example.test",
        "kube_network_plugin: calico",
        "kube_network_plugin: routed",
        "kube_proxy_mode: iptables",
        "skydns_server: 10.233.0.10",
        "kube_apiserver_port: 8443",
        "etcd_data_dir: /data/etcd",
        "containerd_storage_dir: /data/containerd",
        "kube_override_hostname: 'other-{{ inventory_hostname }}'",
    ] {
        let found = refusals(&cluster, &inventory(STACKED, line), &Limit::default());
        let name = line.split(':').next().unwrap();
        assert!(
            found.iter().any(|finding| finding.id == "setting.fixed" && finding.message.starts_with(name)),
            "{line}: {found:?}"
        );
    }
}

#[test]
fn options_that_would_be_lost_are_named_without_their_values() {
    let (mut cluster, spec) = (built(STACKED), inventory(STACKED, ""));
    let host = cluster.host("node2");
    append(host, &manifest("kube-apiserver"), "    - --oidc-client-id=private");
    append(host, KUBELET_CONFIG, "cpuManagerPolicy: static");
    append(host, CONTAINERD_CONFIG, "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.nvidia]");
    append(host, ETCD_ENV, "ETCD_QUOTA_BACKEND_BYTES=8589934592");
    let told = refusal(&cluster, &spec, "takeover.settings-differ");
    let names = ["oidc-client-id", "cpuManagerPolicy", "runtimes.nvidia", "ETCD_QUOTA_BACKEND_BYTES"];
    assert!(names.iter().all(|name| told.contains(name)) && !told.contains("private"), "{told}");

    append(
        cluster.host("node2"),
        &manifest("kube-apiserver"),
        "    - --encryption-provider-config=/etc/kms.yaml",
    );
    assert!(refusal(&cluster, &spec, "encryption.keys-dropped").contains("/etc/kms.yaml"));
}

#[test]
fn a_cluster_that_is_not_the_inventorys_is_refused() {
    let (start, spec) = (built(STACKED), inventory(STACKED, ""));
    let part = inventory(Roles { control_plane: &[1], etcd: &[1], nodes: &[4] }, "");
    assert!(refusal(&start, &part, "takeover.other-cluster").contains("the control plane node2"));

    let mut cluster = start.clone();
    cluster.host("node4").write(
        "/etc/kubernetes/ssl/ca.crt",
        &certificate("other", "other", &[]),
        0o644,
        None,
    );
    assert!(refusal(&cluster, &spec, "host.leftover-install").contains("node4"));

    let mut cluster = start.clone();
    (1..=3).for_each(|host| *cluster.host(&format!("node{host}")) = Host::new(support::system(host)));
    assert!(refusal(&cluster, &STACKED.spec(""), "host.leftover-install").contains("node4"));
}

#[test]
fn a_sick_cluster_is_not_taken_over() {
    let (start, spec) = (built(STACKED), inventory(STACKED, ""));
    assert_eq!(refusals(&start, &spec, &limit(&["node1", "node2"]))[0].id, "takeover.not-ready");

    let mut cluster = start.clone();
    cluster.host("node3").service(ETCD_UNIT).life = Life::Stopped;
    assert!(refusal(&cluster, &spec, "takeover.not-ready").contains("node3"));

    for host in cluster.hosts.values_mut() {
        host.files.remove(DATA);
        host.service(ETCD_UNIT).life = Life::Stopped;
    }
    assert!(refusal(&cluster, &spec, "etcd.data-lost").contains("node1"));

    let mut cluster = start.clone();
    cluster.api.objects.remove("DaemonSet/kube-proxy");
    assert!(refusal(&cluster, &spec, "takeover.unsupported").contains("kube-proxy"));
}

#[test]
fn a_takeover_is_no_upgrade_and_an_old_cluster_is_shown_the_way() {
    let (mut cluster, spec) = (built(STACKED), inventory(STACKED, ""));
    for program in ["etcd", "kubelet"] {
        let mut silent = cluster.clone();
        silent.host("node1").readings.remove(program);
        assert!(
            refusal(&silent, &spec, "takeover.version").contains(&format!("{program} could not be read"))
        );
    }
    cluster.host("node4").readings.insert("containerd".into(), "containerd containerd.io v2.0.5 0a1b".into());
    assert!(refusal(&cluster, &spec, "takeover.version").contains("containerd_version: 2.0.5"));

    for host in cluster.hosts.values_mut() {
        host.readings.insert("kubelet".into(), "Kubernetes v1.31.4".into());
    }
    let told = refusal(&cluster, &spec, "takeover.version");
    assert!(told.contains("Kubespray 2.28 to 1.32") && told.contains("Kubespray 2.29 to 1.33"), "{told}");
    assert_eq!(errors(rules::health(&spec, &cluster.observe(&spec), &Limit::default())), []);
}

#[test]
fn a_cluster_that_was_taken_over_is_upgraded_and_a_worker_that_was_away_catches_up() {
    let mut cluster = built_with(STACKED, "kube_version: 1.35.4");
    cluster.host("node4").power_off();
    for version in ["1.35.4", "1.36.4"] {
        let spec = inventory(STACKED, &format!("kube_version: {version}"));
        crate::apply_within(
            &mut cluster,
            &spec,
            &limit(&["node1", "node2", "node3"]),
            0,
            &mut stays_available,
        );
    }
    cluster.host("node4").power_on();
    let spec = inventory(STACKED, "kube_version: 1.36.4");
    apply(&mut cluster, &spec, 0, &mut stays_available);
    assert!(
        spec.nodes().all(|host| cluster.hosts[&host.name].kubelet_version == Some(spec.cluster.kube_version))
    );
}
