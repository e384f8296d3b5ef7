//! Carries out one action.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kubeplant_core::Finding;
use kubeplant_core::layout;
use kubeplant_core::plan::{Action, Run, Verb};
use kubeplant_protocol::{Command, FileOp};

use super::{Event, Job};
use crate::clients::cri::Container;
use crate::failure::Result;
use crate::gates::signs::{excerpt, latest};
use crate::kubeconfig;
use crate::remote::command;

/// Forgets an earlier failure first, so that a gate does not take it for this start's.
const START: &str = r#"systemctl reset-failed "$1" 2>/dev/null; systemctl start --no-block "$1""#;

pub(super) fn command_for(run: Run, timeout_seconds: u32) -> Command {
    Command { stdin: run.stdin.into(), env: run.env, timeout_seconds, ..command(&run.argv) }
}

pub(super) fn systemctl(verb: Verb, unit: &str) -> Command {
    let restart = format!(r#"systemctl stop "$1" || exit; {START}"#);
    let argv: &[&str] = match verb {
        Verb::Reload => &["systemctl", "daemon-reload"],
        Verb::Enable => &["systemctl", "enable", unit],
        Verb::Start => &["sh", "-c", START, "systemctl", unit],
        Verb::Restart => &["sh", "-c", &restart, "systemctl", unit],
        Verb::Rerun => &["systemctl", "restart", unit],
        Verb::Stop => &["systemctl", "stop", unit],
        Verb::Disable => &["systemctl", "disable", "--no-reload", unit],
        Verb::Mask => &["systemctl", "mask", unit],
    };
    command(argv)
}

impl Job<'_> {
    /// Returns whether anything changed.
    pub(super) async fn perform(&self, action: &Action) -> Result<bool> {
        let remote = self.remote;
        match action.clone() {
            Action::Systemctl(Verb::Rerun, unit) => self.rerun(unit).await?,
            // It waits for the unit to stop.
            Action::Systemctl(verb @ (Verb::Restart | Verb::Stop), unit) => {
                drop(remote.run(systemctl(verb, unit)).await?)
            }
            Action::Write(_)
            | Action::Directory { .. }
            | Action::Link { .. }
            | Action::Remove(_)
            | Action::Sysctl { .. }
            | Action::Systemctl(..) => self.chore(action).await?,
            Action::Copy { from, to } => remote.file(FileOp::Copy { from, to }).await?,
            Action::Rename { from, to } => remote.file(FileOp::Rename { from, to }).await?,
            Action::RemoveTree(path) => remote.file(FileOp::RemoveTree { path }).await?,
            Action::UnmountBelow(path) => remote.file(FileOp::UnmountBelow { path }).await?,
            Action::Join { from, to } => self.join(&from, &to).await?,
            Action::MarkPending(subject) => self.mark_pending(&subject).await?,
            Action::Remember(record) => remote.write(layout::SETTINGS_RECORD, &*record, 0o600).await?,
            Action::Guard(undo) => self.guard(&undo).await?,
            Action::ClearPending(subject) => {
                remote.file(FileOp::Remove { path: layout::pending(&subject) }).await?
            }
            Action::Run(run) => drop(remote.run(command_for(run, 600)).await?),
            Action::UpgradePackages(run) => drop(remote.run(command_for(run, 7200)).await?),
            Action::Reboot => return self.reboot().await,

            Action::Download(artifact, fetch) => self.download(&artifact, &fetch).await?,
            Action::Install(artifact, fetch) => return self.install(&artifact, &fetch).await,
            Action::Pull(image, fetch) => return self.pull(&image, &fetch).await,
            Action::BaseSpec { ctr, open_files } => self.base_spec(&ctr, open_files).await?,
            Action::Kubeadm { program, phase, config } => {
                remote
                    .run(command(
                        [&[&*program, "init", "phase"], phase.words(), &["--config", &config]].concat(),
                    ))
                    .await?;
            }
            Action::Manifests { kubeadm, inputs } => self.manifests(&kubeadm, inputs).await?,
            Action::Restart(names) => self.stop_containers(&names).await?,
            Action::Reissue(reissue) => self.reissue(&reissue).await?,
            Action::ReloadBalancer => self.reload_balancer().await?,
            Action::StopPods(only) => self.stop_pods(only).await,
            Action::RemovePods => self.remove_pods().await,

            Action::Member { via, change, peer_url } => {
                self.change_member(layout::ETCD_CLIENT_PORT, &via, change, &peer_url).await?
            }
            Action::EventsMember { via, change, peer_url } => {
                self.change_member(layout::EVENTS_CLIENT_PORT, &via, change, &peer_url).await?
            }
            Action::Snapshot { path } => drop(remote.snapshot(self.host, &path).await?),
            Action::Defragment => self.defragment().await?,
            Action::Cordon(node) => self.cordon(&node, true).await?,
            Action::Drain(drain) => self.drain(&drain).await?,
            Action::Uncordon(node) => self.cordon(&node, false).await?,
            Action::Stage(stage) => self.stage(stage).await?,
            Action::Apply(object) => self.apply(&object).await?,
            Action::Witness { config_map, digest } => self.witness(config_map, &digest).await?,
            Action::RollProxy { digest } => self.roll_proxy(&digest).await?,
            Action::RollDns { stamp } => self.roll_dns(&stamp).await?,
            Action::Delete(path) => self.delete(&path).await?,
            Action::Addon { addon, wait } => self.install_addon(&addon, wait).await?,
            Action::RemoveAddon { name, prune } => self.remove_addon(&name, prune).await?,
            Action::ApproveKubelet => self.approve_kubelet().await?,
            Action::ShapeNode(wish) => self.shape_node(&wish).await?,
            Action::DeleteNode(name) => self.delete(&format!("/api/v1/nodes/{name}")).await?,
            Action::RevokeToken => self.revoke_token().await?,

            Action::Wait(gate) => self.pass(&gate).await?,
            Action::Pause(seconds) => tokio::time::sleep(Duration::from_secs(seconds)).await,
            Action::Ask(question) => self.ask(&question).await?,
            Action::Tell(note) => self.report(Event::Finding(note)),
            Action::PrepareProof(proof) => self.prepare_proof(&proof).await,
            Action::Prove(proof) => self.prove(&proof).await?,
            Action::LocalKubectl { directory, wrapper } => {
                crate::kubectl::copy(remote, self.host, directory, wrapper).await?
            }
            Action::LocalKubeconfig { path, server } => {
                kubeconfig::write_private(
                    &path,
                    &kubeconfig::render(&self.run.control.keyring, self.run.spec, &server).await?,
                )?;
            }
        }
        Ok(action.changes())
    }

    async fn ask(&self, question: &str) -> Result {
        let (answer, answered) = tokio::sync::oneshot::channel();
        self.report(Event::Question { question, answer });
        let refusal = Finding::error("run.unconfirmed", "the answer was not yes");
        let refusal = refusal.fix("run the same command again; it goes on from here");
        if answered.await == Ok(true) { Ok(()) } else { Err(refusal.into()) }
    }

    async fn reload_balancer(&self) -> Result {
        let containers = match self.remote.cri(self.host).containers().await {
            Ok(containers) => containers,
            Err(error) => {
                let units = self.remote.units(&[self.host.runtime().unit]).await?;
                // Only a runtime that is stopped says by its silence that there is nothing to signal.
                return if units.iter().any(|(_, unit)| unit.active == "active") {
                    Err(error.into())
                } else {
                    Ok(())
                };
            }
        };
        let balancer = self.run.spec.balancer();
        let Some(running) = latest(&containers, balancer.container).filter(|own| own.running) else {
            return Ok(());
        };
        if let Some(oci) = self.host.crio.as_ref().and_then(|crio| crio.default_handler()) {
            let signal = balancer.reload.trim_start_matches("SIG");
            let argv = [&*oci.path, "--root", &oci.root, "kill", &running.id, signal];
            return self.remote.run(command(argv)).await.map(drop);
        }
        if self.host.docker.is_some() {
            let argv = ["docker", "kill", "--signal", balancer.reload, &running.id];
            return self.remote.run(command(argv)).await.map(drop);
        }
        let signal = [
            &*self.host.program("ctr"),
            "--namespace=k8s.io",
            "tasks",
            "kill",
            "--signal",
            balancer.reload,
            &running.id,
        ];
        self.remote.run(command(signal)).await.map(drop)
    }

    async fn rerun(&self, unit: &str) -> Result {
        let Err(failure) = self.remote.run(systemctl(Verb::Rerun, unit)).await else { return Ok(()) };
        Err(failure.0.with_all("log", excerpt(&self.remote.journal(unit).await)).into())
    }

    async fn stop_containers(&self, names: &[&str]) -> Result {
        let containers = self.remote.cri(self.host).containers().await?;
        let running =
            names.iter().filter_map(|name| latest(&containers, name)).filter(|container| container.running);
        let stop = async |container: &Container| -> Result {
            self.remote.cri(self.host).stop_container(&container.id, 10).await?;
            // The kubelet holds a container back longer each time that it finds one ended.
            let ended = containers
                .iter()
                .filter(|other| other.name == container.name && other.pod_uid == container.pod_uid);
            join_all(ended.map(|ended| self.remote.cri(self.host).remove_container(&ended.id))).await;
            Ok(())
        };
        try_join_all(running.map(stop)).await.map(drop)
    }

    /// A database gets the chance to shut down cleanly: its volume outlives the cluster.
    async fn stop_pods(&self, only: Option<Vec<String>>) {
        let cri = &self.remote.cri(self.host).with_timeout(Duration::from_secs(60));
        let containers = cri.containers().await.unwrap_or_default();
        let users = containers.iter().filter(|container| {
            container.running
                && only
                    .as_ref()
                    .map_or(container.namespace != "kube-system", |pods| pods.contains(&container.pod_uid))
        });
        join_all(users.map(|container| cri.stop_container(&container.id, 30))).await;
    }

    /// Whatever the runtime does not manage here, the action after it ends by force.
    async fn remove_pods(&self) {
        let cri = &self.remote.cri(self.host).with_timeout(Duration::from_secs(60));
        let sandboxes = cri.sandboxes().await.unwrap_or_default();
        join_all(sandboxes.iter().map(|sandbox| cri.discard_sandbox(&sandbox.id))).await;
    }
}
