//! What an operator needs to use a lab: its variables, an inventory, and SSH access.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::artifacts::Artifacts;
use crate::host::Host;
use crate::site::{HOME_VARIABLE, Site};
use crate::system;

/// Which hosts, by index, are in which of Kubespray's groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    pub control_plane: Vec<u32>,
    pub etcd: Vec<u32>,
    pub nodes: Vec<u32>,
}

impl Roles {
    /// Hosts 1 to `hosts` are all workers. The first three also run the control plane and etcd; the
    /// first alone does when there are fewer.
    pub fn stacked(hosts: u32) -> Self {
        let leaders: Vec<u32> = (1..=if hosts < 3 { hosts.min(1) } else { 3 }).collect();
        Self { control_plane: leaders.clone(), etcd: leaders, nodes: (1..=hosts).collect() }
    }
}

/// Writes a new lab's key, SSH configuration and variables.
pub fn create(site: &Site, artifacts: &Artifacts) -> Result<()> {
    let mut keygen = system::tool("ssh-keygen");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f"]).arg(site.path("key"));
    system::run("make the lab's key", &mut keygen)?;
    system::write(&site.path("known_hosts"), "")?;
    system::write(&site.path("ssh_config"), &ssh_config(site)?)?;
    let source = match &artifacts.mirror {
        Some(mirror) => system::read(mirror.join("vars.yml"))? + include_str!("../vars/mirror.yml"),
        None => include_str!("../vars/upstream.yml").into(),
    };
    system::write(&site.path("vars.yml"), &format!("{source}\n{}", include_str!("../vars/hosts.yml")))
}

/// Inside the lab's namespace ssh connects directly. Anywhere else it goes through `connect`, so that it
/// never dials a lab's address on the machine's real network.
fn ssh_config(site: &Site) -> Result<String> {
    let (dir, home, name) = (site.dir(), site.home.display(), &site.name);
    let (dir, program) = (dir.display(), program());
    let program = program.to_str().filter(|path| !path.contains(char::is_control));
    let program = shlex::try_quote(program.context("ssh cannot be given the path of kubeplant-lab")?)?;
    let program = program.replace('%', "%%");
    Ok(format!(
        r#"User root
IdentityFile {dir}/key
IdentitiesOnly yes
UserKnownHostsFile {dir}/known_hosts
GlobalKnownHostsFile /dev/null

Match !exec "test /proc/self/ns/net -ef {dir}/net"
  ProxyCommand env {HOME_VARIABLE}={home} {program} connect {name} %h %p
"#
    ))
}

/// The `kubeplant-lab` that was built with this program or test, or else the one on the search path.
fn program() -> PathBuf {
    let own = std::env::current_exe().unwrap_or_default();
    let mut built = own.ancestors().skip(1).take(2).map(|dir| dir.join("kubeplant-lab"));
    built.find(|path| path.is_file()).unwrap_or_else(|| "kubeplant-lab".into())
}

pub fn write(site: &Site, dir: &Path, roles: &Roles) -> Result<PathBuf> {
    let groups =
        [("kube_control_plane", &roles.control_plane), ("etcd", &roles.etcd), ("kube_node", &roles.nodes)];
    let mut indexes: Vec<u32> = groups.iter().flat_map(|(_, members)| members.iter().copied()).collect();
    indexes.sort_unstable();
    indexes.dedup();
    ensure!(!indexes.is_empty(), "an inventory needs at least one host");

    let mut ini = String::from("[all]\n");
    for host in indexes.into_iter().map(|index| Host::new(site, index)) {
        host.ensure_exists()?;
        ini += &format!("{} ansible_host={}\n", host.name(), host.address());
    }
    for (group, members) in groups {
        ini += &format!("\n[{group}]\n");
        ini.extend(members.iter().map(|index| Host::new(site, *index).name() + "\n"));
    }
    ini += "\n[k8s_cluster:children]\nkube_control_plane\nkube_node\n";

    let vars = format!(
        "ansible_user: root\nansible_ssh_private_key_file: {lab}/key\n\
         ansible_ssh_common_args: -F {lab}/ssh_config -o UserKnownHostsFile={lab}/known_hosts\n\n{}",
        system::read(site.path("vars.yml"))?,
        lab = site.dir().display()
    );
    system::make_dir(&dir.join("group_vars/all"))?;
    system::write(&dir.join("group_vars/all/lab.yml"), &vars)?;
    system::write(&dir.join("hosts.ini"), &ini)?;
    Ok(dir.join("hosts.ini"))
}
