//! A modelled host: files, units and the little of the kernel that plans touch.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kubeplant_core::layout::*;
use kubeplant_core::settings::Version;
use kubeplant_core::sha256;
use kubeplant_core::spec::Past;
use kubeplant_core::world::runtime::STORE_USERS;
use kubeplant_protocol::{Address, Depth, Entry, Fact, Kind, Query, Route, Survey, System, Unit};

#[derive(Clone, Default)]
pub struct Node {
    /// `None` for a directory.
    pub text: Option<Rc<str>>,
    pub link: Option<String>,
    pub mode: u32,
    pub uid: u32,
    pub modified: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Stopped,
    /// The simulation decides when it becomes `Running`.
    Starting,
    Running,
}

#[derive(Clone, Default)]
pub struct Service {
    pub life: Life,
    pub enabled: bool,
    /// The unit file as systemd last read it.
    pub loaded: String,
    /// Its unit, configuration and program when it started.
    pub started_with: String,
    pub starts: u32,
}

#[derive(Clone, Default)]
pub struct Host {
    pub system: System,
    pub reachable: bool,
    pub files: BTreeMap<String, Node>,
    pub services: BTreeMap<&'static str, Service>,
    pub sysctls: BTreeMap<String, String>,
    pub users: Vec<String>,
    pub images: BTreeSet<String>,
    /// The manifests that the static pods run with.
    pub static_pods: Option<String>,
    /// What its kubelet last started with.
    pub kubelet_version: Option<Version>,
    pub reboots: u32,
    pub readings: BTreeMap<String, String>,
    clock: i64,
}

impl Host {
    pub fn new(system: System) -> Host {
        let mut host = Host { system, reachable: true, ..Host::default() };
        host.write(RESOLV_CONF, "nameserver 192.0.2.1\n", 0o644, None);
        host.write(FSTAB, "/swapfile none swap sw 0 0\n", 0o644, None);
        host.write(NGINX.config, "the user's own\n", 0o644, None);
        host.system.swaps.push("/swapfile".into());
        host
    }

    fn uid(&self, owner: Option<&str>) -> u32 {
        owner.filter(|owner| *owner != "root").map_or(0, |owner| {
            1 + self.users.iter().position(|user| user == owner).expect("the owner exists") as u32
        })
    }

    pub fn put(&mut self, path: &str, node: Node, owner: Option<&str>) {
        for (end, _) in path.match_indices('/').skip(1) {
            self.files.entry(path[..end].to_owned()).or_insert(Node { mode: 0o755, ..Node::default() });
        }
        self.clock += 1;
        self.files.insert(path.to_owned(), Node { uid: self.uid(owner), modified: self.clock, ..node });
    }

    pub fn write(&mut self, path: &str, text: &str, mode: u32, owner: Option<&str>) {
        self.put(path, Node { text: Some(text.into()), mode, ..Node::default() }, owner);
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.files.get(path)?.text.as_deref()
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// `path` and all below it.
    pub fn tree(&self, path: &str) -> Vec<String> {
        let below = self.files.range(format!("{path}/")..format!("{path}0")).map(|(name, _)| name.clone());
        self.has(path).then(|| path.to_owned()).into_iter().chain(below).collect()
    }

    pub fn service(&mut self, unit: &'static str) -> &mut Service {
        self.services.entry(unit).or_default()
    }

    pub fn life(&self, unit: &str) -> Life {
        self.services.get(unit).map_or(Life::Stopped, |service| service.life)
    }

    pub fn has_runtime(&self) -> bool {
        MANAGERS.iter().any(|runtime| self.life(runtime.unit) == Life::Running)
    }

    pub fn reload(&mut self) {
        for unit in kubeplant_core::world::query::UNITS.into_iter().chain([BACKUP_TIMER]) {
            self.service(unit).loaded = self.text(&unit_file(unit)).unwrap_or_default().to_owned();
        }
    }

    /// All that the unit reads when it starts. It panics if some of it is missing.
    pub fn inputs(&self, unit: &str, definition: &str) -> String {
        let files: &[&str] = match unit {
            ETCD_UNIT => &[ETCD_ENV, "/usr/local/bin/etcd", "/etc/ssl/etcd/ssl/ca.pem"],
            EVENTS_UNIT => &[EVENTS_ENV, "/usr/local/bin/etcd", "/etc/ssl/etcd/ssl/ca.pem"],
            CONTAINERD_UNIT => &[CONTAINERD_CONFIG, CONTAINERD_BASE_SPEC, "/usr/local/bin/containerd"],
            CRIO_UNIT => {
                &[CRIO_CONFIG, CRIO_STORAGE, CRIO_REGISTRIES, "/usr/local/bin/crio", "/usr/libexec/crio/crun"]
            }
            KUBELET_UNIT => {
                &[KUBELET_CONFIG, KUBELET_ENV, "/usr/local/bin/kubelet", "/etc/kubernetes/ssl/ca.crt"]
            }
            BACKUP_TIMER => &[],
            _ => &[ROUTED_SCRIPT],
        };
        assert!(!definition.is_empty(), "{unit} is not loaded");
        let lines = files
            .iter()
            .flat_map(|path| self.text(path).unwrap_or_else(|| panic!("{unit} needs {path}")).lines());
        // etcd ignores these once it has data.
        lines.filter(|line| !line.starts_with("ETCD_INITIAL_CLUSTER")).chain([definition]).collect()
    }

    /// All that etcd's pod reads when it starts.
    pub fn pod_inputs(&self) -> Option<String> {
        Some(
            [self.text(&manifest(ETCD_POD))?, self.text(&format!("{KUBEADM_ETCD_CERT_DIR}/ca.crt"))?]
                .concat(),
        )
    }

    /// Whether etcd runs as a pod, and with another manifest than is there now.
    pub fn pod_is_stale(&self) -> bool {
        let started_with = self.services.get(ETCD_UNIT).map_or("", |service| &service.started_with);
        self.life(ETCD_UNIT) != Life::Stopped
            && started_with.contains("kind: Pod")
            && self.text(&manifest(ETCD_POD)).is_none_or(|text| !started_with.starts_with(text))
    }

    /// One of etcd's options, by the name of its flag.
    pub fn etcd_option(&self, name: &str) -> Option<&str> {
        let Some(pod) = self.text(&manifest(ETCD_POD)).or(self.text(&parked(ETCD_POD))) else {
            let variable = format!("ETCD_{}", name.to_uppercase().replace('-', "_"));
            return kubeplant_core::render::quote::environment_value(self.text(ETCD_ENV)?, &variable);
        };
        pod.split_once(&format!("\"--{name}="))?.1.split('"').next()
    }

    pub fn start(&mut self, unit: &'static str) {
        let inputs = self.inputs(unit, &self.services[unit].loaded);
        let service = self.service(unit);
        (service.life, service.started_with) = (Life::Starting, inputs);
        service.starts += 1;
        if unit == KUBELET_UNIT {
            self.kubelet_version = Version::find(self.text("/usr/local/bin/kubelet").unwrap());
        }
    }

    pub fn power_off(&mut self) {
        self.services.values_mut().for_each(|service| service.life = Life::Stopped);
        (self.static_pods, self.reachable) = (None, false);
    }

    pub fn power_on(&mut self) {
        self.reachable = true;
        self.reload();
        for (unit, _) in self.services.clone().into_iter().filter(|(_, service)| service.enabled) {
            self.start(unit);
        }
    }

    pub fn run_routed_script(&mut self) {
        self.system.routes.retain(|route| route.protocol != 107);
        for line in self.text(ROUTED_SCRIPT).unwrap().to_owned().lines() {
            if let ["route", "replace", subnet, "via", gateway, ..] = line.split(' ').collect::<Vec<_>>()[..]
            {
                let (ip, prefix) = subnet.split_once('/').unwrap();
                let to = Address { ip: ip.parse().unwrap(), prefix: prefix.parse().unwrap() };
                self.system.routes.push(Route {
                    to,
                    via: gateway.parse().ok(),
                    link: "eth0".into(),
                    source: None,
                    metric: 0,
                    protocol: 107,
                });
            }
        }
    }

    pub fn manifests(&self) -> Option<String> {
        CONTROL_PLANE.iter().map(|name| self.text(&manifest(name))).collect()
    }

    /// Answers only what is asked, as the agent does.
    pub fn past(&self) -> Past {
        Past::recorded(&self.survey(&Past::query())).unwrap()
    }

    pub fn survey(&self, query: &Query) -> Survey {
        fn facts<T>(names: &BTreeSet<String>, find: impl Fn(&str) -> Option<T>) -> BTreeMap<String, Fact<T>> {
            names.iter().map(|name| (name.clone(), find(name).map_or(Fact::Absent, Fact::Present))).collect()
        }
        let unit = |name: &str| {
            let (file, service) =
                (self.text(&unit_file(name))?, self.services.get(name).cloned().unwrap_or_default());
            let (active, sub) =
                [("inactive", "dead"), ("activating", "start"), ("active", "running")][service.life as usize];
            let file_state = if service.enabled { "enabled" } else { "disabled" }.into();
            Some(Unit {
                active: active.into(),
                sub: sub.into(),
                file_state,
                needs_reload: service.loaded != file,
                ..Unit::default()
            })
        };
        let pod = self.life(ETCD_UNIT) != Life::Stopped && !self.has(ETCD_ENV);
        Survey {
            paths: query
                .paths
                .iter()
                .map(|(path, depth)| {
                    (path.clone(), self.entry(path, *depth).map_or(Fact::Absent, Fact::Present))
                })
                .collect(),
            units: facts(&query.units, unit),
            sysctls: facts(&query.sysctls, |name| self.sysctls.get(name).cloned()),
            programs: facts(&query.programs, |name| {
                Some(format!("/usr/sbin/{name}"))
                    .filter(|path| !STORE_USERS.contains(&name) || self.has(path))
            }),
            users: facts(&query.users, |name| {
                self.users.iter().any(|user| user == name).then(|| self.uid(Some(name)))
            }),
            listeners: Vec::from_iter(pod.then(|| kubeplant_protocol::Listener {
                ip: [0, 0, 0, 0].into(),
                port: ETCD_PEER_PORT,
                pid: None,
                program: "etcd".into(),
                unit: String::new(),
            })),
            ..Survey::default()
        }
    }

    fn entry(&self, path: &str, depth: Depth) -> Option<Entry> {
        let node = self.files.get(path)?;
        let text = node.text.as_deref();
        let below = if text.is_none() { self.tree(path) } else { Vec::new() };
        Some(Entry {
            kind: if text.is_some() { Kind::File } else { Kind::Directory },
            link: node.link.clone(),
            real_path: path.into(),
            mode: node.mode,
            uid: node.uid,
            size: text.map_or(0, |text| text.len() as u64),
            modified_ns: node.modified,
            sha256: text.filter(|_| depth >= Depth::Digest).map(sha256),
            content: text.filter(|_| depth >= Depth::Content).map(Into::into),
            children: below
                .iter()
                .skip(1)
                .map(|name| name[path.len() + 1..].to_owned())
                .filter(|name| !name.contains('/'))
                .collect(),
        })
    }
}
