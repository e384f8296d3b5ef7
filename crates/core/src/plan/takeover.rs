//! The first steps on hosts that Kubespray set up. The others then treat them like any of kubeplant's own.

use super::graph::{After, Planner};
use super::{Action, File};
use crate::layout::*;
use crate::spec::{Host, Spec};
use crate::world::HostState;
use crate::world::query::UNITS;

/// Keeps a copy of what will be replaced, and writes down the records that were inferred from it. Returns the
/// point at which every host has both.
pub(super) fn adopt(planner: &mut Planner) -> After {
    let copy = format!("{BACKUP_DIR}/kubeplant-takeover-{}", planner.world.now);
    let members = planner.selected(planner.spec.etcd_hosts());
    let saver = members.into_iter().find(|(_, state)| state.etcd_healthy && state.kubespray.etcd);
    let mut done = Vec::new();
    for (host, state) in planner.selected(&planner.spec.hosts) {
        if !state.kubespray.node && !state.kubespray.etcd {
            continue;
        }
        #[rustfmt::skip]
        let files = [
            KUBE_DIR, ETCD_ENV, EVENTS_ENV, ETCD_CONFIG_DIR, NGINX.config, HAPROXY.config, CONTAINERD_CONFIG, CONTAINERD_BASE_SPEC,
            CONTAINERD_HOSTS_DIR, CONTAINERD_PROXY, CRICTL_CONFIG,
        ];
        let paths: Vec<String> = files.map(String::from).into_iter().chain(UNITS.map(unit_file)).collect();
        let mut argv = vec!["cp", "-a", "--parents", "-t", &copy];
        argv.extend(paths.iter().map(String::as_str).filter(|path| state.has(path)));
        let mut actions = vec![
            Action::Directory { path: copy.clone(), mode: 0o700, owner: None },
            Action::run("copy Kubespray's configuration and keys into it", &argv),
        ];
        if saver.is_some_and(|(saver, _)| saver.name == host.name) {
            actions.push(Action::Snapshot { path: format!("{copy}/snapshot.db") });
        }
        actions.extend(own_server(planner.spec, host, state));
        for path in &state.kubespray.unwritten {
            actions.extend(state.text(path).map(|record| Action::Write(File::text(path, record, 0o600))));
        }
        done.push(planner.add(host, "take over from Kubespray", &[], actions));
    }
    After::all(&done)
}

/// Kubespray points every admin.conf at the first control plane, which may later be down or gone.
fn own_server(spec: &Spec, host: &Host, state: &HostState) -> Option<Action> {
    let admin = state.digest(ADMIN_CONF).filter(|_| host.control_plane && state.kubespray.node)?;
    let edit = format!("s|^\\( *server:\\).*|\\1 {}|", spec.kubelet_server(host));
    let mut argv = vec!["sed", "-i", "--follow-symlinks", &edit, ADMIN_CONF];
    argv.extend((state.digest(ROOT_KUBECONFIG) == Some(admin)).then_some(ROOT_KUBECONFIG));
    Some(Action::run("point admin.conf at the host's own API server", &argv))
}
