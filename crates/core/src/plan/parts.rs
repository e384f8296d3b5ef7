//! Runs only some parts of a plan, as Kubespray's tags ask.

use std::collections::BTreeSet;

use super::{Action, Plan, Step};
use crate::layout::installed;
use crate::settings::Version;
use crate::spec::Spec;
use crate::world::records::Stamp;
use crate::world::{World, kubespray};
use crate::{Finding, Findings};

/// What a step is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// Copies and notes that other steps rely on.
    #[default]
    Safeguard,
    Download,
    Keys,
    System,
    Etcd,
    Network,
    Runtime,
    ControlPlane,
    Node,
    Labels,
    Apps,
    Client,
    /// What holds only once all the rest is done.
    Closing,
}

/// Kubespray's tags. The first for each part is the one that kubeplant names.
#[rustfmt::skip]
const TAGS: [(Part, &[&str]); 11] = [
    (Part::Download, &["download", "upload"]),
    (Part::Keys, &["etcd-secrets", "k8s-gen-certs"]),
    (Part::System, &["preinstall", "bootstrap_os", "bootstrap-os", "system-packages", "resolvconf"]),
    (Part::Etcd, &["etcd"]),
    (Part::Network, &["network", "cni", "calico", "cilium", "flannel", "kube-router", "custom_cni"]),
    (Part::Runtime, &["container-engine", "containerd", "crio", "docker"]),
    (Part::ControlPlane, &["control-plane", "master"]),
    (Part::Node, &["node", "kubelet", "kubeadm", "nginx", "haproxy", "kube-vip"]),
    (Part::Labels, &["node-label", "node-taint"]),
    (Part::Apps, &["apps", "coredns", "kube-proxy", "nodelocaldns", "metallb", "local-path-provisioner", "gateway_api", "multus", "metrics_server", "cert-manager", "argocd", "external-cloud-controller", "external-openstack"]),
    (Part::Client, &["client"]),
];

/// Tags of work that kubeplant does on every run.
const ALWAYS: [&str; 3] = ["always", "facts", "asserts"];

impl Part {
    pub fn tag(self) -> Option<&'static str> {
        TAGS.iter().find(|(part, _)| *part == self).map(|(_, tags)| tags[0])
    }

    /// Whether it runs unasked for the sake of a step that needs it.
    fn is_implied(self) -> bool {
        matches!(self, Part::Safeguard | Part::Download | Part::Keys)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `None` for all.
    wanted: Option<BTreeSet<Part>>,
    skipped: BTreeSet<Part>,
    /// The parts whose tags ask for new versions too. Those of the balancers select the node's part, but do not.
    upgraded: BTreeSet<Part>,
}

impl Selection {
    pub fn from_tags(tags: &[String], skipped: &[String]) -> Result<Selection, Box<Finding>> {
        let parts = |tags: &[String], neutral: &[&str]| {
            let part = |tag: &str| {
                let known = TAGS.iter().find(|(_, tags)| tags.contains(&tag)).map(|(part, _)| *part);
                known.ok_or_else(|| {
                    let all: Vec<&str> = TAGS.iter().map(|(_, tags)| tags[0]).collect();
                    let finding =
                        Finding::error("playbook.tag-unsupported", format!("the tag {tag} is not supported"));
                    Box::new(finding.fix(format!(
                        "leave it out, since only what differs is changed; or use {}",
                        all.join(", ")
                    )))
                })
            };
            let tags = tags.iter().map(|tag| tag.trim()).filter(|tag| !neutral.contains(tag));
            tags.map(part).collect::<Result<BTreeSet<Part>, _>>()
        };
        let wanted = parts(tags, &[&ALWAYS[..], &["all"]].concat())?;
        let is_all = tags.is_empty() || tags.iter().any(|tag| tag.trim() == "all");
        let upgraded = parts(tags, &[&ALWAYS[..], &["all", "nginx", "haproxy", "kube-vip"]].concat())?;
        let upgraded = if is_all { BTreeSet::new() } else { upgraded };
        Ok(Selection { wanted: (!is_all).then_some(wanted), upgraded, skipped: parts(skipped, &["never"])? })
    }

    /// Whether every part runs that is not skipped.
    pub fn is_open(&self) -> bool {
        self.wanted.is_none()
    }

    /// Whether the user has asked for this part by its tag.
    pub fn names(&self, part: Part) -> bool {
        self.wanted.as_ref().is_some_and(|wanted| wanted.contains(&part))
    }

    fn chooses(&self, part: Part) -> bool {
        let is_wanted = self.wanted.is_none() || self.names(part);
        is_wanted && part.tag().is_some() && !self.skipped.contains(&part)
    }

    /// The plan without the other parts, and what there is to say about those.
    pub fn narrow(&self, plan: Plan, spec: &Spec, world: &World) -> (Plan, Findings) {
        // A step needs only steps before it, so one pass from the end finds all that the chosen ones wait for.
        let (mut awaited, mut kept) = (vec![false; plan.steps.len()], vec![false; plan.steps.len()]);
        for (index, step) in plan.steps.iter().enumerate().rev() {
            let is_implied = awaited[index] && step.part.is_implied() && !self.skipped.contains(&step.part);
            kept[index] = self.chooses(step.part) || is_implied;
            if kept[index] || awaited[index] {
                step.needs.iter().for_each(|need| awaited[*need] = true);
            }
        }
        let left_out = || {
            let steps = plan.steps.iter().enumerate();
            steps.filter(|(index, step)| !kept[*index] && step.changes() && step.part.tag().is_some())
        };
        let Some(mut finding) = about(left_out().map(|(_, step)| step), |tags| {
            Finding::note(
                "playbook.left-out",
                format!("changes that belong to {tags} are left for another run"),
            )
        }) else {
            return (plan, Findings::default());
        };
        let needed = left_out().filter(|(index, step)| awaited[*index] && is_vital(step, spec, world));
        if let Some(error) = about(needed.map(|(_, step)| step), |tags| {
            Finding::error(
                "playbook.tag-needed",
                format!("what the tags select cannot be done without {tags}"),
            )
        }) {
            finding = error;
        }

        // For each step, the new positions of the steps that stand in for it.
        let (mut places, mut steps) = (Vec::<BTreeSet<usize>>::new(), Vec::new());
        for (step, kept) in plan.steps.into_iter().zip(kept) {
            let needs: BTreeSet<usize> = step.needs.iter().flat_map(|need| &places[*need]).copied().collect();
            if kept {
                places.push([steps.len()].into());
                steps.push(Step { needs: needs.into_iter().collect(), ..step });
            } else {
                places.push(needs);
            }
        }
        // With the API up, only a step that is in the plan can call for another round.
        let partial = plan.partial && (world.api.is_none() || !steps.is_empty());
        (Plan { steps, partial, ..plan }, [finding].into_iter().collect())
    }
}

fn about<'a>(steps: impl Iterator<Item = &'a Step>, finding: impl Fn(&str) -> Finding) -> Option<Finding> {
    let (tags, hosts): (BTreeSet<&str>, BTreeSet<&String>) =
        steps.filter_map(|step| Some((step.part.tag()?, &step.host))).unzip();
    let tags = Vec::from_iter(tags).join(",");
    let fix = format!("run without --tags and --skip-tags, or select {tags} too");
    (!hosts.is_empty()).then(|| finding(&tags).on_all(hosts).fix(fix))
}

/// Whether later steps need its outcome, and do not merely wait their turn. A change to a component that runs can wait.
fn is_vital(step: &Step, spec: &Spec, world: &World) -> bool {
    step.part.is_implied()
        || world.reached(spec.host(&step.host)).all(|(host, state)| {
            let is_upgrade = step.part == Part::ControlPlane && world.is_outdated(spec, host);
            is_upgrade || !state.is_installed(host) || state.kubespray.node || state.kubespray.etcd
        })
}

/// Refuses the steps that would put another version in the place of one that runs, unless their tag was given.
pub fn unasked_upgrade(plan: &Plan, selection: &Selection, spec: &Spec, world: &World) -> Option<Finding> {
    let (mut lines, mut hosts) = (BTreeSet::new(), BTreeSet::new());
    for step in plan.steps.iter().filter(|step| !selection.upgraded.contains(&step.part)) {
        let Some((host, state)) = world.reached(spec.host(&step.host)).next() else { continue };
        for action in &step.actions {
            let Action::Install(artifact, _) = action else { continue };
            let stamped = state
                .record::<Stamp>(&installed(artifact.name))
                .and_then(|stamp| Version::find(&stamp.release));
            let is_other = stamped
                .or_else(|| kubespray::version(state, artifact.name))
                .is_some_and(|live| live != artifact.version);
            if is_other && !artifact.optional && state.is_installed(host) {
                lines.insert(format!("{} would become {}", artifact.name, artifact.version));
                hosts.insert(&host.name);
            }
        }
    }
    let finding =
        Finding::error("playbook.upgrade-unasked", "this playbook does not change the versions that run");
    let fix = "run upgrade-cluster.yml; or pass -e upgrade_cluster_setup=true to upgrade without draining";
    (!hosts.is_empty()).then(|| finding.with_all("saw", lines).on_all(hosts).fix(fix))
}
