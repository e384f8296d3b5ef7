//! Actions in words, for `plan`. No secret gets into them.

use super::{Action, Content, File, MemberChange, Verb};
use crate::addons::Source;
use crate::finding::list;
use crate::render::{containerd, control, crio, vip};

/// A URL without the login and the query that it may hold.
pub fn public_url(url: &str) -> String {
    let url = url.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    format!("{scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, place)| place))
}

fn title(object: &serde_json::Value) -> String {
    let [kind, name] =
        [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
    format!("the {kind} {name}")
}

impl Action {
    /// `None` for kubeplant's own notes.
    pub fn describe(&self) -> Option<String> {
        Some(match self {
            Action::Tell(_)
            | Action::MarkPending(_)
            | Action::ClearPending(_)
            | Action::Remember(_)
            | Action::Guard(_)
            | Action::Witness { .. } => {
                return None;
            }
            Action::Write(file) if file.replaces => format!("replace {}", file.path),
            Action::Write(file) => format!("write {} (mode {:04o})", file.path, file.mode),
            Action::Directory { path, mode, .. } => format!("make the directory {path} (mode {mode:04o})"),
            Action::Link { path, target } => format!("link {path} to {target}"),
            Action::Copy { from, to } => format!("copy {from} to {to}"),
            Action::Rename { from, to } => format!("rename {from} to {to}"),
            Action::Join { from, to } => format!("write {to} from {}", from.join(" and ")),
            Action::Remove(path) => format!("remove {path}"),
            Action::RemoveTree(path) => format!("remove {path} and all in it"),
            Action::UnmountBelow(path) => format!("unmount whatever is mounted below {path}"),
            Action::Sysctl { name, value } => format!("set {name} to {value}"),
            Action::Systemctl(verb, unit) => format!("{} {unit}", verb.word()),
            Action::Run(run) | Action::UpgradePackages(run) => run.purpose.clone(),
            Action::Reboot => "reboot the host, if that is due".into(),
            Action::Download(artifact, _) => format!("fetch {}", public_url(&artifact.url)),
            Action::Reissue(reissue) => format!("issue a new certificate for {}", reissue.holder.path()),
            Action::ReloadBalancer => "have the local balancer reread its configuration".into(),
            Action::Defragment => "defragment the member's database".into(),
            Action::Cordon(node) => format!("keep new pods off {node}"),
            Action::Drain(drain) => {
                format!("evict the pods on {}, as their disruption budgets allow", drain.node)
            }
            Action::Uncordon(node) => format!("let {node} take pods again"),
            Action::Pause(seconds) => format!("pause for {seconds} s"),
            Action::Ask(question) => format!("ask: {question}"),
            Action::Install(artifact, fetch) => {
                let route = if fetch.by_operator { ", through this machine" } else { "" };
                format!("fetch {} into {}{route}", public_url(&artifact.url), artifact.directory)
            }
            Action::Pull(image, fetch) => {
                format!("pull {image}{}", if fetch.by_operator { ", through this machine" } else { "" })
            }
            Action::BaseSpec { open_files, .. } => {
                format!("write containerd's base spec, with {open_files} open files")
            }
            Action::Kubeadm { phase, .. } => format!("run kubeadm init phase {}", phase.words().join(" ")),
            Action::Manifests { .. } => {
                "run kubeadm init phase control-plane all; a pod whose manifest changes restarts".into()
            }
            Action::Restart(names) => {
                format!("stop {}, which a running kubelet starts again", names.join(", "))
            }
            Action::StopPods(None) => "give the pods 30 s to stop".into(),
            Action::StopPods(Some(_)) => "give the pods with network volumes 30 s to stop".into(),
            Action::RemovePods => "stop and remove every pod".into(),
            Action::Member { change, peer_url, .. } => change.describe(peer_url, "etcd"),
            Action::EventsMember { change, peer_url, .. } => change.describe(peer_url, "the etcd for events"),
            Action::Snapshot { path } => format!("save a snapshot of etcd to {path}"),
            Action::Stage(stage) => stage.describe(),
            Action::Apply(object) => format!("apply {}", title(object)),
            Action::RollProxy { .. } => "replace kube-proxy's pods, one at a time".into(),
            Action::RollDns { .. } => "replace CoreDNS's pods".into(),
            Action::Delete(path) => format!("delete {path}"),
            Action::Addon { addon, .. } => match &addon.source {
                Some(Source::Manifest(manifest)) => {
                    format!("apply {}, as the inventory changes it", public_url(&manifest.url))
                }
                Some(Source::Chart(chart)) => {
                    format!("apply what helm makes of the chart {}", public_url(&chart.chart))
                }
                None => format!("apply {}", list(addon.objects.iter().map(title))),
            },
            Action::RemoveAddon { prune: true, .. } => {
                "delete what kubeplant created for it, but for definitions, namespaces and volumes".into()
            }
            Action::RemoveAddon { .. } => {
                "leave it running, since pods that have started depend on it".into()
            }
            Action::ApproveKubelet => {
                "approve the kubelet's request for a certificate with the host's names".into()
            }
            Action::ShapeNode(wish) => {
                let range: String =
                    wish.pod_ranges.iter().map(|own| format!("the pod range {own}, ")).collect();
                format!("give the Node {} {range}its labels and its taints", wish.name)
            }
            Action::DeleteNode(name) => format!("delete the Node {name}"),
            Action::RevokeToken => "delete the token that it joined with".into(),
            Action::Wait(gate) => format!("wait until {}", gate.condition()),
            Action::PrepareProof(_) => return None,
            Action::Prove(proof) => format!("probe between short-lived pods on {}", proof.hosts.join(", ")),
            Action::LocalKubeconfig { path, server } => format!("write {path} on this machine, for {server}"),
            Action::LocalKubectl { directory, .. } => format!("copy kubectl to {directory} on this machine"),
        })
    }
}

impl File {
    /// The text before and after, unless one of them holds a key or a login.
    pub fn texts(&self) -> Option<(&str, &str)> {
        let Content::Text(after) = &self.content else { return None };
        let before = self.before.as_deref().unwrap_or_default();
        let holds_login = |text| {
            [containerd::holds_login, crio::holds_login, control::holds_login, vip::holds_login]
                .iter()
                .any(|holds| holds(text))
        };
        (!holds_login(before) && !holds_login(after)).then_some((before, after))
    }
}

impl MemberChange {
    fn describe(self, peer_url: &str, store: &str) -> String {
        match self {
            MemberChange::AddLearner => format!("add {peer_url} to {store} as a learner"),
            MemberChange::Promote => format!("give {peer_url} a vote once it has caught up"),
            MemberChange::Remove => format!("take the member at {peer_url} out of {store}"),
        }
    }
}

impl Verb {
    fn word(self) -> &'static str {
        match self {
            Verb::Reload => "have systemd reread",
            Verb::Enable => "enable",
            Verb::Start => "start",
            Verb::Restart => "restart",
            Verb::Rerun => "start or restart",
            Verb::Stop => "stop",
            Verb::Disable => "disable",
            Verb::Mask => "mask",
        }
    }
}
