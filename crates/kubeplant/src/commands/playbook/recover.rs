//! recover-control-plane.yml: replaces the hosts in the groups broken_etcd and broken_kube_control_plane.

use std::collections::BTreeMap;
use std::net::IpAddr;

use kubeplant_core::Finding;
use kubeplant_core::plan::Leaver;
use kubeplant_core::spec::{BROKEN_CONTROL_PLANE, BROKEN_ETCD, Variables, members};

use super::inputs;
use crate::Outcome;
use crate::commands::etcd::{self, Lost, RestoreArgs};
use crate::commands::remove_node::take_out;
use crate::project::{Needs, Project};
use crate::session::with_hosts;

pub async fn run(project: &mut Project<'_>, snapshot: Option<String>) -> Outcome {
    let lost = Lost { gone: gone(project)? };
    match snapshot {
        Some(file) if needs_snapshot(project).await? => {
            etcd::restore(project, &RestoreArgs { file, lost, ..RestoreArgs::default() }, true).await?
        }
        _ => etcd::recover(project, &lost, true).await?,
    }
    project.course.overrule =
        Some(|settings| (settings.reset_nodes, settings.allow_ungraceful_removal) = (false, true));
    delete_nodes(project).await
}

/// The broken hosts: by name those that still have a role, and by address the others.
fn gone(project: &Project) -> Outcome<Vec<String>> {
    let (systems, members) = (BTreeMap::new(), members(&project.inventory));
    let variables = Variables::new(&project.inventory, &systems);
    let mut gone = Vec::new();
    for host in [BROKEN_ETCD, BROKEN_CONTROL_PLANE].iter().flat_map(|group| project.inventory.members(group))
    {
        let ipv4 = inputs::read::<bool>(project, &variables, host, "ipv4_stack")? != Some(false);
        let family = if ipv4 { ["access_ip", "ip"] } else { ["access_ip6", "ip6"] };
        let mut names = Vec::new();
        for variable in family.into_iter().chain(["ansible_host", "ansible_ssh_host"]) {
            names.extend(inputs::read::<Option<String>>(project, &variables, host, variable)?.flatten());
        }
        let address = names.into_iter().find(|name| name.parse::<IpAddr>().is_ok());
        gone.push(address.filter(|_| !members.contains(host)).unwrap_or_else(|| host.to_owned()));
    }
    gone.sort();
    gone.dedup();
    Ok(gone)
}

/// As in Kubespray, the snapshot is only for broken members that have cost etcd its quorum.
async fn needs_snapshot(project: &Project<'_>) -> Outcome<bool> {
    let mut needed = false;
    with_hosts(project, Needs::Layout, None, async |session| {
        let view = session.look().await?;
        needed = view.world.members.is_none() && !project.inventory.members(BROKEN_ETCD).is_empty();
        Ok(())
    })
    .await?;
    if !needed {
        let message = "etcd_snapshot is not used, since etcd has quorum or the group broken_etcd is empty";
        let note = Finding::note("playbook.variable-unused", message);
        project
            .output
            .finding(note.fix("to go back to the snapshot all the same, run `kubeplant etcd restore FILE`"));
    }
    Ok(needed)
}

/// Deletes the Nodes of the broken hosts that have no role any more.
async fn delete_nodes(project: &Project<'_>) -> Outcome {
    let members = members(&project.inventory);
    let mut broken = project.inventory.members(BROKEN_CONTROL_PLANE);
    broken.retain(|host| !members.contains(host));
    if broken.is_empty() {
        return Ok(());
    }
    with_hosts(project, Needs::Layout, Some("remove-node"), async |session| {
        let view = session.look().await?;
        let leavers: Vec<Leaver> =
            broken.iter().filter_map(|name| Leaver::find(&view.spec, &view.world, name)).collect();
        take_out(session, &view, &leavers, true).await
    })
    .await
}
