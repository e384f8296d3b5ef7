//! Time and memory for a large inventory: `cargo bench -p kubeplant-inventory -- [HOSTS [DIRECTORY]]`.
//!
//! With a directory, the hosts are written there as `bench.ini` and its own `group_vars` are used,
//! so that ansible-inventory can be timed on the same files.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use kubeplant_inventory::{Inventory, Options, Resolver};

const PER_HOST: [(&str, &str); 12] = [
    ("main_ip", "{{ ip | default(ansible_host) }}"),
    ("main_access_ip", "{{ access_ip | default(main_ip) }}"),
    ("node_name", "{{ inventory_hostname_short | lower }}"),
    ("is_worker", "{{ inventory_hostname in groups['kube_node'] }}"),
    ("position", "{{ groups['all'].index(inventory_hostname) }}"),
    ("own_ip", "{{ hostvars[inventory_hostname].ip }}"),
    ("endpoint", "https://{{ main_ip | ansible.utils.ipwrap }}:10250"),
    ("serial", "{{ inventory_hostname | regex_replace('^\\D+', '') | int }}"),
    ("labels", "{{ {'rack': 'r' ~ (serial | int % 40)} | combine({'name': node_name}) }}"),
    ("peers", "{{ groups['etcd'] | map('extract', hostvars, 'ip') | reject('eq', ip) | join(',') }}"),
    ("all_ips", "{{ groups['all'] | map('extract', hostvars, 'ip') | list }}"),
    ("is_known", "{{ ip in all_ips }}"),
];

fn write_inventory(directory: &Path, hosts: usize, with_vars: bool) -> io::Result<()> {
    let host = |i| {
        format!("node{i} ansible_host=2001:db8::{i:x} ip=2001:db8:1::{i:x} access_ip=2001:db8:2::{i:x}\n")
    };
    let groups =
        format!("[kube_control_plane]\nnode[1:3]\n[etcd]\nnode[1:3]\n[kube_node]\nnode[4:{hosts}]\n");
    let cluster = "[k8s_cluster:children]\nkube_control_plane\nkube_node\n";
    std::fs::write(
        directory.join("bench.ini"),
        format!("{}{groups}{cluster}", (1..=hosts).map(host).collect::<String>()),
    )?;
    if with_vars {
        let var = |i: usize| {
            if i % 4 == 3 { format!("v{i}: '{{{{ v{} }}}}/x'\n", i - 1) } else { format!("v{i}: value{i}\n") }
        };
        std::fs::create_dir(directory.join("group_vars"))?;
        std::fs::write(directory.join("group_vars/k8s_cluster.yml"), (0..150).map(var).collect::<String>())?;
    }
    Ok(())
}

fn report(what: &str, start: Instant) -> io::Result<()> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
    writeln!(io::stdout(), "{what:8} {:6.3} s, peak so far {}", start.elapsed().as_secs_f64(), peak.trim())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let (hosts, scratch) = (args.first().map_or(Ok(5000), |hosts| hosts.parse())?, tempfile::tempdir()?);
    let directory = args.get(1).map_or(scratch.path(), Path::new);
    write_inventory(directory, hosts, args.len() < 2)?;

    let start = Instant::now();
    let sources = vec![directory.join("bench.ini").to_string_lossy().into_owned()];
    let (inventory, faults) = Inventory::load(&Options { sources, ..Options::default() });
    faults.into_iter().find(|fault| fault.is_error()).map_or(Ok(()), Err)?;
    report("load", start)?;

    let start = Instant::now();
    let shared: Vec<(String, String)> =
        (0..300).map(|i| (format!("d{i}"), format!("{{{{ groups.etcd[0] }}}}-{i}"))).collect();
    let defaults: Vec<(&str, &str)> =
        shared.iter().map(|(name, text)| (&**name, &**text)).chain(PER_HOST).collect();
    let (resolver, mut classes) = (Resolver::new(&inventory, &defaults), std::collections::HashSet::new());
    for host in inventory.hosts() {
        let names = PER_HOST.map(|(name, _)| name).into_iter().chain(["ansible_host", "ip", "access_ip"]);
        let shared = if classes.insert(resolver.class(host)) { &shared[..] } else { &[] };
        for name in names.chain(shared.iter().map(|(name, _)| &**name)) {
            resolver.get(host, name)?.ok_or("a variable is not set")?;
        }
    }
    report("resolve", start)?;
    drop(resolver);

    let start = Instant::now();
    let listing = inventory.listing(None, true).0;
    serde_json::to_writer_pretty(io::BufWriter::new(tempfile::tempfile()?), &listing)?;
    Ok(report("list", start)?)
}
