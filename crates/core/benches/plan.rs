//! Times the rules and the planner for a fresh install on the simulator's hosts, and models how long that install
//! takes: `cargo bench -p kubeplant-core -- [HOSTS [NETWORK]]`.

#[allow(dead_code, reason = "these hosts are only looked at")]
#[path = "../tests/simulator/host.rs"]
mod host;

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::net::Ipv6Addr;
use std::time::Instant;

use kubeplant_core::plan::{self, Action, Gate, Limit, Plan};
use kubeplant_core::rules;
use kubeplant_core::spec::{Pasts, Spec, Variables, derive_groups};
use kubeplant_core::world::{HostState, World, query};
use kubeplant_inventory::{Inventory, Options};
use kubeplant_protocol::{Address, Link, Route, System};

/// Only IPv6 has that many addresses for documentation.
const VARIABLES: &str = "ipv4_stack=false
ipv6_stack=true
kube_pods_subnet_ipv6=fd00:1::/104
kube_proxy_mode=nftables
nodelocaldns_ip=fd00::10
";
/// The controller manager approves and signs this many kubelets' certificates a second.
const JOINS: f64 = 10.0;

fn system(host: u16) -> System {
    let address = |end: u16, prefix: u8| Address {
        ip: Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 1, end).into(),
        prefix,
    };
    let route =
        |to: Address, via| Route { to, via, link: "eth0".into(), source: None, metric: 0, protocol: 3 };
    let anywhere = Address { ip: Ipv6Addr::UNSPECIFIED.into(), prefix: 0 };
    let addresses = vec![address(host, 64)];
    System {
        hostname: "localhost".into(),
        machine_id: format!("{host:032}"),
        architecture: "x86_64".into(),
        systemd: true,
        cgroup_v2: true,
        cpus: 2,
        memory_bytes: 4 << 30,
        links: vec![Link { name: "eth0".into(), mtu: 1500, up: true, mac: String::new(), addresses }],
        routes: vec![route(anywhere, Some(address(0, 64).ip)), route(address(0, 64), None)],
        ..System::default()
    }
}

fn spec(systems: &BTreeMap<String, System>, network: &str) -> Result<Spec, Box<dyn Error>> {
    let (core, all) = ("node1\nnode2\nnode3\n", format!("node[1:{}]\n", systems.len()));
    let groups = format!("[kube_control_plane]\n{core}[etcd]\n{core}[kube_node]\n{all}");
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("hosts.ini");
    std::fs::write(&path, format!("{groups}[all:vars]\n{VARIABLES}kube_network_plugin={network}\n"))?;
    let (mut inventory, _) =
        Inventory::load(&Options { sources: vec![path.display().to_string()], ..Options::default() });
    derive_groups(&mut inventory);
    let (spec, findings) = Variables::live(&inventory, systems, &Pasts::new()).spec();
    Ok(spec.ok_or_else(|| format!("{:?}", Vec::from_iter(findings)))?)
}

fn observe(spec: &Spec, systems: &BTreeMap<String, System>) -> World {
    let mut world = World::default();
    for wanted in &spec.hosts {
        let host = host::Host::new(systems[&wanted.name].clone());
        let survey = host.survey(&query::first(spec, wanted));
        let mut state = HostState { system: host.system.clone(), survey, ..HostState::default() };
        while let Some(next) = query::next(&state) {
            state.survey.paths.extend(host.survey(&next).paths);
        }
        world.hosts.insert(wanted.name.clone(), state);
    }
    world
}

/// The model's assumptions, in seconds. docs/performance.md repeats them.
fn seconds(action: &Action) -> f64 {
    match action {
        Action::Install(..) | Action::Pull(..) | Action::Prove(_) | Action::Wait(Gate::ControlPlane) => 10.0,
        Action::Addon { .. } => 30.0,
        Action::Wait(_) => 3.0,
        Action::Kubeadm { .. } | Action::Manifests { .. } | Action::Run(_) | Action::Systemctl(..) => 1.0,
        _ => 0.05,
    }
}

fn modelled(plan: &Plan) -> f64 {
    let (mut ends, mut signed) = (Vec::<f64>::new(), 0.0_f64);
    for step in &plan.steps {
        let mut now = step.needs.iter().map(|need| ends[*need]).fold(0.0, f64::max);
        for action in &step.actions {
            if *action == Action::Wait(Gate::KubeletCertificate) && step.name == "join the cluster" {
                signed = signed.max(now) + 1.0 / JOINS;
                now = signed;
            }
            now += seconds(action);
        }
        ends.push(now);
    }
    ends.into_iter().fold(0.0, f64::max)
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> io::Result<T> {
    let began = Instant::now();
    let result = work();
    writeln!(io::stdout(), "{what:8} {:7.3} s", began.elapsed().as_secs_f64())?;
    Ok(result)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let hosts: u16 = arguments.first().map_or(Ok(5000), |hosts| hosts.parse())?;
    let systems = (1..=hosts).map(|host| (format!("node{host}"), system(host))).collect();
    let spec = timed("spec", || spec(&systems, arguments.get(1).map_or("calico", String::as_str)))??;
    let world = observe(&spec, &systems);
    let verdict = timed("rules", || rules::verdict(&spec, &world, &Limit::default(), &[], &[]))?;
    if verdict.refused {
        return Err(format!("{:?}", verdict.findings.into_iter().find(|finding| finding.is_error())).into());
    }
    let plan = timed("plan", || plan::apply(&spec, &world, &Limit::default()))?;
    Ok(writeln!(
        io::stdout(),
        "{hosts} hosts, {} steps, modelled install {:.0} s",
        plan.steps.len(),
        modelled(&plan)
    )?)
}
