//! Builds the spec from an inventory and whatever facts are known.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use kubeplant_inventory::{Inventory, Resolver};
use kubeplant_protocol::System;

use super::kept::{self, Kept};
use super::{
    Access, AccessDefaults, BASTION, CALICO_RR, CONTROL_PLANE, ETCD, Given, Host, HostIpv6, Inherited,
    KUBE_NODE, Manifests, Pasts, Spec, access, facts, manifests, members,
};
use crate::finding::{Finding, Findings};
use crate::layout::{BIN_DIRS, LIBEXEC_DIR};
use crate::rules;
use crate::settings::addons::AddonSettings;
use crate::settings::control::ControlSettings;
use crate::settings::crio::CrioSettings;
use crate::settings::dns::DnsSettings;
use crate::settings::docker::DockerSettings;
use crate::settings::features::{FEATURES, Features};
use crate::settings::ipv6::HostIpv6Settings;
use crate::settings::networks::{BgpSettings, ReflectionSettings};
use crate::settings::proxy::ProxySettings;
use crate::settings::vip::HostVipSettings;
use crate::settings::{
    self, CLUSTER_WIDE, ClusterSettings, ContainerManager, Entry, HostSettings, NodeSettings, Reader, scalar,
};

/// The settings of a node's runtime, unless that is containerd.
type Runtimes = (Option<Arc<CrioSettings>>, Option<Arc<DockerSettings>>);

/// An inventory's variables as a play sees them: over Kubespray's defaults, and with the hosts' facts.
pub struct Variables<'a> {
    inventory: &'a Inventory,
    pub resolver: Resolver<'a>,
    systems: &'a BTreeMap<String, System>,
    observed: BTreeSet<String>,
    kept_note: Option<Finding>,
}

impl<'a> Variables<'a> {
    /// `systems` holds the facts of the hosts that were reached; none for an offline check.
    pub fn new(inventory: &'a Inventory, systems: &'a BTreeMap<String, System>) -> Variables<'a> {
        Variables::with_kept(inventory, systems, Kept::default())
    }

    /// The same, with what the hosts were last brought to in place of the defaults.
    pub fn live(
        inventory: &'a Inventory,
        systems: &'a BTreeMap<String, System>,
        pasts: &Pasts,
    ) -> Variables<'a> {
        let usual = Variables::new(inventory, systems);
        let hosts: Vec<&str> = members(inventory).into_iter().collect();
        let core: HashSet<&str> =
            [CONTROL_PLANE, ETCD].iter().flat_map(|group| inventory.members(group)).collect();
        let kept = Kept::new(&usual.resolver, &hosts, core.len().min(hosts.len()), pasts);
        if kept.defaults.is_empty() { usual } else { Variables::with_kept(inventory, systems, kept) }
    }

    fn with_kept(
        inventory: &'a Inventory,
        systems: &'a BTreeMap<String, System>,
        kept: Kept,
    ) -> Variables<'a> {
        let mut defaults: Vec<(&str, &str)> = settings::defaults();
        let sealed = bin_dirs(systems);
        defaults.retain(|(name, _)| sealed.iter().all(|(other, _)| other != name));
        defaults.extend(sealed.iter().map(|(name, text)| (*name, text.as_str())));
        defaults.retain(|(name, _)| kept.defaults.iter().all(|(other, _)| other != name));
        defaults.extend(kept.defaults.iter().map(|(name, text)| (name.as_str(), text.as_str())));
        // kube_version is mostly set for k8s_cluster. etcd's own hosts are outside it, and must follow it too.
        let first = inventory.members(CONTROL_PLANE).first().copied();
        let version = first.and_then(|host| {
            Resolver::new(inventory, &defaults)
                .with_implied(&settings::IMPLIED)
                .get(host, "kube_version")
                .ok()?
        });
        let version = version.and_then(|version| scalar(&version.value)).map(|text| format!("{text:?}"));
        if let Some(version) = &version {
            defaults.retain(|(name, _)| *name != "kube_version");
            defaults.push(("kube_version", version));
        }
        let known = systems.iter().map(|(host, system)| (host.clone(), facts::ansible_facts(system)));
        let resolver = Resolver::new(inventory, &defaults)
            .with_implied(&settings::IMPLIED)
            .with_facts(known.collect())
            .with_fallback_facts(facts::assumed_facts());
        Variables {
            inventory,
            resolver,
            systems,
            observed: systems.keys().cloned().collect(),
            kept_note: kept.note,
        }
    }

    fn reader(&self) -> Reader<'_> {
        Reader::new(self.inventory, &self.resolver, &self.observed)
    }

    /// How to reach the cluster's hosts, and the bastion if there is one.
    pub fn access(&self, defaults: &AccessDefaults) -> (Vec<Access>, Findings) {
        let mut reader = self.reader();
        let mut read =
            |host: &str, bastion: Option<&Access>| Access::read(&mut reader, host, defaults, bastion);
        let bastion = self.inventory.hosts().contains(&BASTION).then(|| read(BASTION, None));
        let hosts = members(self.inventory).iter().map(|host| read(host, bastion.as_ref())).collect();
        (hosts, reader.finish())
    }

    /// The spec, with all that is wrong in the inventory. With an error, parts of the spec are stand-ins.
    /// There is none for an inventory without hosts.
    pub fn spec(&self) -> (Option<Spec>, Findings) {
        let mut reader = self.reader();
        let names = members(self.inventory);
        let mut classes: IndexMap<usize, Vec<&str>> = IndexMap::new();
        for name in &names {
            classes.entry(self.resolver.class(name)).or_default().push(name);
        }
        let classes: Vec<Vec<&str>> = classes.into_values().collect();
        let samples: Vec<&str> = classes.iter().map(|class| class[0]).collect();
        let mut spec = (!samples.is_empty()).then(|| {
            let spec = self.without_hosts(&mut reader, &samples);
            Spec { hosts: self.hosts(&mut reader, &spec, names.iter().copied()), ..spec }
        });
        rules::inventory(&mut reader, spec.as_ref(), &classes);
        self.kept_note.iter().for_each(|note| reader.report(note.clone()));
        let findings = reader.finish();
        if let Some(spec) = &mut spec {
            spec.unless_running = findings.clone().into_iter().filter(rules::may_be_running).collect();
        }
        (spec, findings)
    }

    /// `samples` has one host of each class, the first control plane first.
    fn without_hosts(&self, reader: &mut Reader, samples: &[&str]) -> Spec {
        let setters = |name: &str| -> Vec<&str> {
            samples.iter().copied().filter(|host| self.resolver.origin(host, name).is_some()).collect()
        };
        let agree = |reader: &mut Reader, entries: &[Entry]| {
            entries.iter().for_each(|entry| self.require_agreement(reader, entry.name, &setters(entry.name)))
        };
        let host_of = |name: &str| setters(name).first().copied().unwrap_or(samples[0]);
        CLUSTER_WIDE.iter().for_each(|entries| agree(reader, entries));
        let mut spec = Spec {
            cluster: ClusterSettings::read(reader, host_of),
            control: ControlSettings::read(reader, host_of),
            proxy: ProxySettings::read(reader, host_of),
            dns: DnsSettings::read(reader, host_of),
            addons: AddonSettings::read(reader, host_of),
            features: Features::default(),
            manifests: Arc::default(),
            hosts: Vec::new(),
            bundle: None,
            inherited: Inherited::default(),
            unless_running: Vec::new(),
        };
        for feature in FEATURES {
            if (feature.is_on)(&spec) {
                agree(reader, feature.entries);
                (feature.read)(&mut spec, reader, &host_of);
            }
        }
        let mut files = |name: &str, paths: &[String]| manifests::read(reader, host_of(name), name, paths);
        let custom = spec.features.custom_cni.as_ref().map_or(&[][..], |own| &own.custom_cni_manifests);
        let manifests = Manifests {
            network: files("custom_cni_manifests", custom),
            own: files("addon_manifests", &spec.addons.addon_manifests),
        };
        Spec { manifests: manifests.into(), ..spec }
    }

    fn require_agreement(&self, reader: &mut Reader, name: &str, setters: &[&str]) {
        let value = |host: &str| self.resolver.get(host, name).ok().flatten();
        let Some((first, wanted)) = setters.first().and_then(|host| Some((*host, value(host)?))) else {
            return;
        };
        let everyone: Vec<&str>;
        let mut others = setters;
        if setters.iter().filter_map(|host| value(host)).any(|resolved| resolved.per_host) {
            everyone = members(self.inventory)
                .into_iter()
                .filter(|host| self.resolver.origin(host, name).is_some())
                .collect();
            others = &everyone;
        }
        if let Some(other) =
            others.iter().find(|host| value(host).is_some_and(|own| own.value != wanted.value))
        {
            let finding = Finding::error(
                "setting.conflict",
                format!("{name} is one value for the whole cluster, but {first} and {other} differ"),
            )
            .fix("set it once, in group_vars/all or group_vars/k8s_cluster");
            reader.report(finding.at(reader.source_of(other, name)).on(*other));
        }
    }

    fn hosts<'n>(&self, reader: &mut Reader, spec: &Spec, names: impl Iterator<Item = &'n str>) -> Vec<Host> {
        let peers = spec.features.calico.as_ref().is_some_and(|calico| calico.peer_with_router);
        let group = |name: &str| -> HashSet<&str> { self.inventory.members(name).into_iter().collect() };
        let (control_planes, workers, etcd) =
            (group(CONTROL_PLANE), group(KUBE_NODE), self.inventory.members(ETCD));
        let (reflectors, reflects) = (
            group(CALICO_RR),
            spec.features.calico.as_ref().is_some_and(|calico| calico.peer_with_calico_rr),
        );
        let mut by_kind: HashMap<(usize, Vec<String>), (Arc<NodeSettings>, Runtimes)> = HashMap::new();
        let mut records: HashMap<usize, Arc<str>> = HashMap::new();
        let host = |name: &str| {
            let class = self.resolver.class(name);
            let is_node =
                control_planes.contains(name) || workers.contains(name) || reflectors.contains(name);
            let kind = (class, self.resolver.platform(name));
            let (settings, (crio, docker)) = by_kind.get(&kind).cloned().unwrap_or_else(|| {
                let (settings, shared) = reader.shared_on_platform(|reader| {
                    let settings = Arc::new(NodeSettings::read(reader, |_| name));
                    let runs = |manager: ContainerManager| is_node && settings.container_manager == manager;
                    let crio =
                        runs(ContainerManager::Crio).then(|| Arc::new(CrioSettings::read(reader, |_| name)));
                    let docker = runs(ContainerManager::Docker)
                        .then(|| Arc::new(DockerSettings::read(reader, |_| name)));
                    (settings, (crio, docker))
                });
                by_kind.extend(shared.then(|| (kind, settings.clone())));
                settings
            });
            let record = records.get(&class).cloned().unwrap_or_else(|| {
                let (record, shared) = if self.systems.is_empty() {
                    ("".into(), true)
                } else {
                    kept::record(&self.resolver, spec, name, is_node.then_some(settings.container_manager))
                };
                records.extend(shared.then(|| (class, record.clone())));
                record
            });
            let own = HostSettings::read(reader, |_| name);
            let system = self.systems.get(name);
            let has_ipv6 = spec.cluster.ipv6_stack && (is_node || !spec.has_ipv4());
            let ipv6 = has_ipv6.then(|| HostIpv6Settings::read(reader, |_| name));
            let given = Given::of(&own, ipv6.as_ref().filter(|_| !spec.has_ipv4()));
            let ip = given.or_default(system, spec.has_ipv4());
            let member = |usual: String| own.etcd_member_name.as_ref().map_or(usual, ToString::to_string);
            let hostname =
                system.filter(|_| !settings.override_system_hostname).map_or(name, |system| &system.hostname);
            let node_name = own.kube_override_hostname.clone().unwrap_or_else(|| hostname.to_lowercase());
            Host {
                name: name.to_owned(),
                control_plane: control_planes.contains(name),
                worker: workers.contains(name),
                reflector: reflectors.contains(name),
                etcd: match spec.etcd_in_pods() {
                    _ if spec.etcd_is_external() => None,
                    true => control_planes.contains(name).then(|| member(node_name.clone())),
                    false => {
                        etcd.iter().position(|own| *own == name).map(|at| member(format!("etcd{}", at + 1)))
                    }
                },
                etcd_deployment: spec.cluster.etcd_deployment_type,
                node_name,
                ssh_address: access::address(reader, name),
                ip,
                access_ip: given.access_ip.unwrap_or(ip),
                given,
                ipv6: ipv6.filter(|_| spec.has_ipv4()).and_then(|own| HostIpv6::of(own, system)),
                own,
                bgp: peers.then(|| BgpSettings::read(reader, |_| name)),
                reflection: (reflects && is_node).then(|| ReflectionSettings::read(reader, |_| name)),
                vip: (spec.addons.kube_vip_enabled && control_planes.contains(name))
                    .then(|| HostVipSettings::read(reader, |_| name)),
                settings,
                crio,
                docker,
                sealed: system.is_some_and(|system| system.is_read_only(LIBEXEC_DIR)),
                record,
            }
        };
        names.map(host).collect()
    }
}

/// The default of `bin_dir`, where the usual one is read-only on some hosts.
fn bin_dirs(systems: &BTreeMap<String, System>) -> Vec<(&'static str, String)> {
    let [usual, other] = BIN_DIRS;
    let sealed = systems.iter().filter(|(_, system)| system.is_read_only(usual));
    let table: BTreeMap<&String, &str> = sealed.map(|(host, _)| (host, other)).collect();
    let default = format!("{{{{ _bin_dirs.get(inventory_hostname, '{usual}') }}}}");
    match table.is_empty() {
        true => Vec::new(),
        false => vec![("bin_dir", default), ("_bin_dirs", serde_json::json!(table).to_string())],
    }
}
