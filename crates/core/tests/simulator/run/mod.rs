//! Runs a plan against the model, in a random order that respects only the steps' needs.

mod gates;
mod on_host;

use std::collections::BTreeMap;

use kubeplant_core::addons::Stage;
use kubeplant_core::layout::*;
use kubeplant_core::plan::{
    Action, CORDONED, Content, Gate, Holder, MemberChange, Part, Phase, Plan, Reissue, Supply, Verb,
};
use kubeplant_core::render::{DIGEST_ANNOTATION, containerd, encryption, kubeadm};
use kubeplant_core::settings::Version;
use kubeplant_core::sha256;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::credentials::{Credential, KUBEADM_LEAVES, kubeadm_leaf_paths};
use kubeplant_core::world::records::{Manifests, Mark, Stamp, encode};
use kubeplant_core::world::{Member, canonical_image, is_ready, is_uninitialised};
use kubeplant_protocol::Installed;
use serde_json::{Value, json};

use crate::cluster::{Cluster, DATA, certificate, field};
use crate::host::{Life, Node};

struct Run<'a> {
    cluster: &'a mut Cluster,
    spec: &'a Spec,
    plan: &'a Plan,
    /// Each credential's certificate and key.
    keyring: BTreeMap<Credential, (String, String)>,
}

/// Calls `watch` after every action. Panics when the plan can get stuck.
pub fn run(
    cluster: &mut Cluster,
    spec: &Spec,
    plan: &Plan,
    random: &mut fastrand::Rng,
    watch: &mut dyn FnMut(&Cluster),
) {
    attempt(cluster, spec, plan, random, watch).unwrap()
}

/// The error names the waits that can never end.
pub fn attempt(
    cluster: &mut Cluster,
    spec: &Spec,
    plan: &Plan,
    random: &mut fastrand::Rng,
    watch: &mut dyn FnMut(&Cluster),
) -> Result<(), String> {
    let mut run = Run { cluster, spec, plan, keyring: BTreeMap::new() };
    let mut next = vec![0; plan.steps.len()];
    loop {
        let is_done = |step: &usize| next[*step] == plan.steps[*step].actions.len();
        let mut open: Vec<usize> = (0..next.len())
            .filter(|step| !is_done(step) && plan.steps[*step].needs.iter().all(is_done))
            .collect();
        if open.is_empty() {
            return Ok(());
        }
        random.shuffle(&mut open);
        let mut hosts: Vec<String> = run.cluster.hosts.keys().cloned().collect();
        random.shuffle(&mut hosts);
        if random.u8(..8) == 0 && run.cluster.tick(&hosts[0]) {
            continue;
        }
        match open
            .iter()
            .find(|step| run.perform(&plan.steps[**step].host, &plan.steps[**step].actions[next[**step]]))
        {
            Some(step) => {
                let done = &plan.steps[*step];
                run.cluster.unproven |= done.actions[next[*step]].changes() && done.part != Part::Closing;
                next[*step] += 1;
                watch(run.cluster);
            }
            None => {
                let waits = open
                    .iter()
                    .map(|step| (&plan.steps[*step].host, plan.steps[*step].actions[next[*step]].describe()));
                if !hosts.iter().any(|host| run.cluster.tick(host)) {
                    return Err(format!("stuck at {:?}", waits.collect::<Vec<_>>()));
                }
            }
        }
    }
}

/// Each manifest changes with any of kubeadm's configuration, and has its component's flags as a real one has.
fn manifests(config: &str) -> [String; 3] {
    ["apiServer:", "controllerManager:", "scheduler:"].map(|section| {
        let lines = config.lines().skip_while(|line| *line != section).skip(1);
        let lines: Vec<&str> = lines.take_while(|line| line.starts_with(' ')).map(str::trim).collect();
        // Variables are written like flags, and come last.
        let lines = lines.split(|line| *line == "extraEnvs:").next().unwrap();
        let flag = |pair: &[&str]| {
            let (name, value) = (pair[0].strip_prefix("- name: ")?, pair[1].strip_prefix("value: ")?);
            Some(format!("- --{name}={}\n", value.trim_matches('"')))
        };
        format!("# {}\n{}", sha256(config), lines.windows(2).filter_map(flag).collect::<String>())
    })
}

fn merge(base: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(entries) => entries.iter().for_each(|(key, value)| merge(&mut base[key], value)),
        None => *base = patch.clone(),
    }
}

impl Run<'_> {
    fn new_key(&mut self) -> String {
        self.cluster.serial += 1;
        format!("key {}", self.cluster.serial)
    }

    fn credential(&mut self, credential: &Credential) -> (String, String) {
        if !self.keyring.contains_key(credential) {
            let key = self.new_key();
            let holder = || {
                self.cluster.hosts.iter().find(|(_, host)| host.reachable && host.has(&credential.key_path()))
            };
            let supply = self.plan.supplies.get(credential).cloned();
            let pair = match &supply.unwrap_or_else(|| Supply::Held(holder().unwrap().0.clone())) {
                Supply::Held(host) => {
                    let read = |path: String| self.cluster.hosts[host].text(&path).unwrap().to_owned();
                    (read(credential.public_path()), read(credential.key_path()))
                }
                Supply::NewAuthority { .. } | Supply::NewKey => (certificate(&key, &key, &[]), key),
                Supply::Given(root) => (root.public.clone(), root.key.expose().to_owned()),
                Supply::NewLeaf { names, .. } => {
                    (certificate(&key, &self.credential(&self.spec.etcd_ca()).1, names), key)
                }
            };
            self.keyring.insert(credential.clone(), pair);
        }
        self.keyring[credential].clone()
    }

    fn object(&mut self, kind: &str, name: &str) -> &mut Value {
        self.cluster.api.objects.entry(format!("{kind}/{name}")).or_default()
    }

    /// Returns false when the action has to wait.
    fn perform(&mut self, name: &str, action: &Action) -> bool {
        assert!(self.cluster.hosts[name].reachable);
        let needs_api = match action {
            Action::Kubeadm { phase, .. } => !matches!(phase, Phase::Certificates | Phase::Kubeconfigs),
            Action::Write(file) => matches!(file.content, Content::Bootstrap { .. }),
            Action::Apply(_)
            | Action::Witness { .. }
            | Action::RollProxy { .. }
            | Action::Addon { .. }
            | Action::RemoveAddon { .. }
            | Action::ApproveKubelet
            | Action::ShapeNode(_)
            | Action::DeleteNode(_) => true,
            Action::RevokeToken | Action::Prove(_) | Action::PrepareProof(_) => true,
            Action::Cordon(_) | Action::Drain(_) | Action::Uncordon(_) => true,
            _ => false,
        };
        if needs_api && !self.cluster.api_serves(self.plan.anchor.as_ref().unwrap()) {
            return false;
        }
        // A client's certificate is signed at its first request, with a key that has to be there then.
        if needs_api {
            self.credential(&Credential::ClusterCa);
        } else if matches!(action, Action::Member { .. }) {
            self.credential(&self.spec.etcd_ca());
        }
        match action {
            Action::Wait(gate) => return self.holds(name, gate),
            Action::Member { via, change, peer_url } => {
                return self.cluster.etcd_serves(via) && self.change_member(*change, peer_url);
            }
            Action::EventsMember { via, change, peer_url } => {
                return self.cluster.change_events(via, *change, peer_url);
            }
            Action::Snapshot { path } => {
                if self.cluster.hosts[name].life(ETCD_UNIT) != Life::Running {
                    return false;
                }
                let host = self.cluster.host(name);
                let data = host.text(DATA).unwrap().to_owned();
                host.write(path, &data, 0o600, None);
            }
            Action::Write(file) => {
                let text = match &file.content {
                    Content::Text(text) => text.clone(),
                    Content::Public(credential) => self.credential(credential).0,
                    Content::Key(credential) => self.credential(credential).1,
                    Content::Secret(text) => text.expose().to_owned(),
                    Content::NewEncryption { cipher, resources, .. } => {
                        encryption::config(*cipher, resources, &self.new_key())
                    }
                    Content::HeldEncryption { host, reading } => {
                        let held = self.cluster.hosts[host].text(ENCRYPTION_CONFIG).unwrap();
                        if *reading { encryption::for_reading(held).unwrap() } else { held.to_owned() }
                    }
                    Content::Bootstrap { server } => server.clone(),
                    Content::CrossSigned(old) => {
                        certificate(&self.credential(&old.next()).1, &self.credential(old).1, &[])
                    }
                };
                self.cluster.host(name).write(&file.path, &text, file.mode, file.owner.as_deref());
            }
            Action::Kubeadm { program, phase, config } => {
                assert!(self.cluster.hosts[name].has(program) && self.cluster.hosts[name].has(config));
                self.kubeadm(name, *phase);
            }
            Action::Apply(object) => {
                let live = self
                    .object(object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
                *live = object.clone();
                live["status"] = json!({"availableReplicas": 1});
            }
            Action::Witness { config_map, digest } => {
                self.object("ConfigMap", config_map)["metadata"]["annotations"][DIGEST_ANNOTATION] =
                    json!(digest)
            }
            Action::ShapeNode(wish) => {
                let node = self.cluster.api.nodes.get_mut(&wish.name).unwrap();
                wish.patch(node).iter().for_each(|patch| merge(node, patch));
            }
            Action::Cordon(node) | Action::Uncordon(node) => {
                let on = matches!(action, Action::Cordon(_)).then_some(true);
                let patch =
                    json!({"spec": {"unschedulable": on}, "metadata": {"annotations": {CORDONED: on}}});
                merge(self.cluster.api.nodes.get_mut(node).unwrap(), &patch);
                self.cluster.drained.remove(node);
            }
            Action::Drain(drain) => {
                assert_eq!(self.cluster.api.nodes[&drain.node]["spec"]["unschedulable"], true);
                self.cluster.drained.insert(drain.node.clone());
            }
            Action::Addon { addon, wait } => {
                let nodes = || self.cluster.api.nodes.values();
                if *wait
                    && addon.stage != Stage::Network
                    && !nodes().any(|node| {
                        is_ready(node) && (addon.stage == Stage::Cloud || !is_uninitialised(node))
                    })
                {
                    return false;
                }
                self.cluster.api.addons.insert(addon.name.clone(), addon.digest());
            }
            Action::RemoveAddon { name, .. } => drop(self.cluster.api.addons.remove(name)),
            Action::ApproveKubelet if !self.cluster.api.nodes.contains_key(name) => return false,
            Action::ApproveKubelet => {
                self.cluster.host(name).write(KUBELET_SERVER_CERT, "signed", 0o600, None)
            }
            Action::Defragment => assert!(self.cluster.etcd_serves(name)),
            Action::Reissue(reissue) => self.reissue(name, reissue),
            Action::DeleteNode(node) => drop(self.cluster.api.nodes.remove(node)),
            Action::Prove(proof) => {
                assert!(proof.hosts.iter().all(|host| is_ready(&self.cluster.api.nodes[host])));
                self.cluster.unproven = false;
            }
            Action::RollProxy { .. }
            | Action::RollDns { .. }
            | Action::Delete(_)
            | Action::RevokeToken
            | Action::PrepareProof(_)
            | Action::LocalKubeconfig { .. }
            | Action::LocalKubectl { .. } => {}
            _ => self.on_host(name, action),
        }
        true
    }

    fn reissue(&mut self, name: &str, reissue: &Reissue) {
        let (key, issuer) = (self.new_key(), self.credential(&reissue.authority).1);
        let host = self.cluster.host(name);
        let mut names = Vec::new();
        let mut chain = "";
        if let Holder::Pair { certificate, key: path, chain: more } = &reissue.holder {
            names = serde_json::from_value(field(host.text(certificate).unwrap(), "names")).unwrap();
            host.files.get_mut(path).unwrap().text = Some(key.as_str().into());
            chain = more.and_then(|path| host.text(path)).unwrap_or_default();
        }
        let text = format!("{}\n{chain}", certificate(&key, &issuer, &names));
        // A kubelet.conf embeds nothing.
        if reissue.holder.path() != KUBELET_CONF {
            host.files.get_mut(reissue.holder.path()).unwrap().text = Some(text.into());
        }
    }

    fn change_member(&mut self, change: MemberChange, peer_url: &str) -> bool {
        let position = self.cluster.members.iter().position(|member| member.peer_url == peer_url);
        match (change, position) {
            (MemberChange::AddLearner, None) => {
                assert!(
                    !self.cluster.members.iter().any(|member| member.learner),
                    "etcd takes one learner at a time"
                );
                self.cluster.members.push(Member {
                    id: 0,
                    name: String::new(),
                    peer_url: peer_url.into(),
                    learner: true,
                });
            }
            (MemberChange::Promote, Some(position))
                if self.cluster.is_up(&self.cluster.members[position]) =>
            {
                self.cluster.members[position].learner = false
            }
            (MemberChange::Promote, _) => return false,
            (MemberChange::Remove, Some(position)) => drop(self.cluster.members.remove(position)),
            (MemberChange::AddLearner, Some(_)) | (MemberChange::Remove, None) => {}
        }
        true
    }
}
