//! The file that `doctor --report` writes: all that the rules read, and nothing secret.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::Path;

use kubeplant_core::plan::Limit;
use kubeplant_core::rules::book;
use kubeplant_core::spec::{self, CALICO_RR, CONTROL_PLANE, ETCD, Host, KUBE_NODE, Spec, Variables};
use kubeplant_core::world::World;
use kubeplant_core::{Finding, settings};
use kubeplant_engine::directory_of;
use kubeplant_inventory::{Inventory, Options};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::output::Output;
use crate::project::Project;

const FORMAT: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;
const GROUPS: [&str; 4] = [CONTROL_PLANE, ETCD, KUBE_NODE, CALICO_RR];

/// The variables that the rules read. No other leaves the inventory.
const VARIABLES: &str = "access_ip apiserver_loadbalancer_domain_name bin_dir calico_bgp_listen_port calico_bpf_enabled \
    calico_ipip_mode calico_network_backend calico_vxlan_mode calico_vxlan_port flannel_backend_type flannel_vxlan_port \
    kube_proxy_remove loadbalancer_apiserver loadbalancer_apiserver_localhost loadbalancer_apiserver_type resolvconf_mode \
    cni_version container_manager containerd_storage_dir crio_enable_metrics crio_libexec_dir crio_metrics_port crio_root \
    crio_stream_port dns_domain docker_daemon_graph etcd_events_cluster_enabled etcd_events_data_dir etcd_cert_alt_ips etcd_data_dir \
    etcd_member_name etcd_metrics_port eviction_hard ip kube_apiserver_port kube_network_node_prefix kube_network_plugin \
    kube_pods_subnet kube_proxy_mode kube_service_addresses kube_version kubelet_fail_cgroup_v1 kubelet_fail_swap_on \
    loadbalancer_apiserver_healthcheck_port loadbalancer_apiserver_port manage_firewall routed_always_vxlan \
    cloud_provider kube_vip_address kube_vip_controlplane_enabled kube_vip_enabled kube_vip_interface kube_vip_services_interface \
    access_ip6 calico_group_id calico_rr_id cluster_id enable_dual_stack_networks ip6 ipv4_stack ipv6_stack kube_network_node_prefix_ipv6 \
    kube_pods_subnet_ipv6 kube_service_addresses_ipv6 peer_with_calico_rr skydns_server supplementary_addresses_in_ssl_keys sysctl_file_path";

#[derive(Serialize, Deserialize)]
pub struct Report {
    version: u64,
    kubeplant: String,
    /// Each group's hosts, in order.
    groups: BTreeMap<String, Vec<String>>,
    variables: BTreeMap<String, Map<String, Value>>,
    limit: Option<BTreeSet<String>>,
    unreached: Vec<Told>,
    findings: Vec<Told>,
    world: World,
}

#[derive(Serialize, Deserialize)]
struct Told {
    id: String,
    severity: String,
    hosts: Vec<String>,
    message: String,
    evidence: Vec<(String, String)>,
    fix: String,
}

/// What the rules need, out of a report.
pub struct Case {
    pub spec: Spec,
    pub world: World,
    pub limit: Limit,
    pub unreached: Vec<Finding>,
}

fn told(finding: &Finding) -> Told {
    Told {
        id: finding.id.into(),
        severity: finding.severity.name().into(),
        hosts: finding.hosts.clone(),
        message: finding.message.clone(),
        evidence: finding.evidence.iter().map(|(label, text)| ((*label).into(), text.clone())).collect(),
        fix: finding.fix.clone(),
    }
}

fn each_text(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_text(field, visit)),
        _ => {}
    }
}

impl Report {
    pub fn new(
        project: &Project,
        spec: &Spec,
        world: World,
        unreached: &[Finding],
        findings: &[Finding],
    ) -> Report {
        let systems = world.hosts.iter().map(|(name, state)| (name.clone(), state.system.clone())).collect();
        let resolver = Variables::new(&project.inventory, &systems).resolver;
        let variables = |host: &Host| {
            let set = VARIABLES.split_whitespace().filter_map(|name| {
                let found = resolver
                    .get(&host.name, name)
                    .ok()?
                    .filter(|found| found.origin.is_some() && !found.secret)?;
                Some((
                    name.to_owned(),
                    found
                        .written
                        .as_ref()
                        .and_then(|written| written.text())
                        .map_or_else(|| found.value.to_json(), Value::from),
                ))
            });
            let mut set: Map<String, Value> = set.collect();
            // Of the login, the certificates name only the address.
            set.insert("ansible_host".into(), json!(host.ssh_address));
            set.insert("kube_override_hostname".into(), json!(host.node_name));
            set.extend(
                (host.has_address() && !world.hosts.contains_key(&host.name))
                    .then(|| (host.address_variables()[0].into(), json!(host.ip))),
            );
            (host.name.clone(), set)
        };
        let members = |group: &str| project.inventory.members(group).into_iter().map(String::from).collect();
        Report {
            version: FORMAT,
            kubeplant: env!("CARGO_PKG_VERSION").into(),
            groups: GROUPS.map(|group| (group.to_owned(), members(group))).into(),
            variables: spec.hosts.iter().map(variables).collect(),
            limit: project.limit.hosts.clone(),
            unreached: unreached.iter().map(told).collect(),
            findings: findings.iter().map(told).collect(),
            world: world.redacted(),
        }
    }

    /// The file appears whole, and only its owner can read it. Only an earlier report is replaced.
    pub fn write(&self, path: &Path, output: &Output) -> Result<(), Box<Finding>> {
        let mut value = json!(self);
        each_text(&mut value, &mut |text| *text = output.safe(text));
        let save = || -> std::io::Result<()> {
            if path
                .metadata()
                .is_ok_and(|found| !found.is_file() || (found.len() > 0 && Report::read(path).is_err()))
            {
                return Err(std::io::Error::other("something other than a report is there"));
            }
            let mut file = tempfile::NamedTempFile::new_in(directory_of(path))?;
            file.write_all(format!("{value:#}\n").as_bytes())?;
            Ok(file.persist(path).map(drop)?)
        };
        save().map_err(|error| {
            let finding =
                Finding::error("usage.unwritable", format!("cannot write {}: {error}", path.display()));
            Box::new(finding.fix("give --report a new file in a directory that you may write to"))
        })
    }

    pub fn read(path: &Path) -> Result<Report, String> {
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
            return Err(format!("it is larger than {} MB", MAX_BYTES >> 20));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        let not_one = |error: serde_json::Error| format!("it is not a report: {error}");
        match serde_json::from_slice::<Head>(bytes).map_err(not_one)?.version {
            FORMAT => serde_json::from_slice(bytes).map_err(not_one),
            other => Err(format!("it has format {other}, and this kubeplant reads format {FORMAT}")),
        }
    }

    pub fn into_case(self) -> Result<Case, String> {
        let mut listing: Value =
            GROUPS.map(|group| (group, json!({"hosts": self.groups.get(group)}))).into_iter().collect();
        let known = |(name, _): &(String, Value)| {
            VARIABLES
                .split_whitespace()
                .chain(["ansible_host", "kube_override_hostname"])
                .any(|own| own == name)
        };
        let variables = self
            .variables
            .into_iter()
            .map(|(host, set)| (host, set.into_iter().filter(known).collect::<Value>()));
        listing["_meta"] = json!({"hostvars": variables.collect::<Value>()});
        // A report comes from a stranger, and a template could read this machine's files.
        let mut templated = false;
        each_text(&mut listing, &mut |text| templated |= text.contains("{{") || text.contains("{%"));
        if templated {
            return Err("it holds a template".into());
        }
        let directory = tempfile::tempdir().map_err(|error| error.to_string())?;
        let file = directory.path().join("hosts.json");
        std::fs::write(&file, listing.to_string()).map_err(|error| error.to_string())?;
        let options = Options {
            sources: vec![file.display().to_string()],
            extra_vars: vec![settings::play_facts()],
            ..Options::default()
        };
        let (mut inventory, _) = Inventory::load(&options);
        spec::derive_groups(&mut inventory);
        let systems =
            self.world.hosts.iter().map(|(name, state)| (name.clone(), state.system.clone())).collect();
        let spec = Variables::new(&inventory, &systems).spec().0.ok_or("it names no host")?;

        let finding = |told: Told| {
            let id = book::page(&told.id).map_or("access.failed", |(id, _)| id);
            let finding = if told.severity == "error" {
                Finding::error(id, told.message)
            } else {
                Finding::warning(id, told.message)
            };
            finding
                .on_all(told.hosts)
                .with_all("saw", told.evidence.into_iter().map(|(_, text)| text))
                .fix(told.fix)
        };
        Ok(Case {
            spec,
            world: self.world,
            limit: self.limit.map(Limit::to).unwrap_or_default(),
            unreached: self.unreached.into_iter().map(finding).collect(),
        })
    }
}
