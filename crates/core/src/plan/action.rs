//! The smallest things that a step does.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;

use super::{Drain, Gate, Reissue, Stage};
use crate::Finding;
use crate::addons::Addon;
use crate::render::node::NodeWish;
use crate::settings::{Cipher, EncryptionKey, Resources};
use crate::spec::Artifact;
use crate::world::backup::Secret;
use crate::world::credentials::Credential;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Write(File),
    Directory {
        path: String,
        mode: u32,
        owner: Option<String>,
    },
    Link {
        path: String,
        target: String,
    },
    Copy {
        from: String,
        to: String,
    },
    Rename {
        from: String,
        to: String,
    },
    /// Writes these files' texts, one after the other, over `to`, which keeps its owner and mode.
    Join {
        from: Vec<String>,
        to: String,
    },
    /// Removes a file, or a directory if it is empty.
    Remove(String),
    /// Never crosses a mount. A mount point is emptied and stays.
    RemoveTree(String),
    UnmountBelow(String),
    /// Notes that something is still to do, such as a restart, before doing what makes it necessary.
    MarkPending(String),
    ClearPending(String),
    /// Writes the record of the host's settings.
    Remember(Arc<str>),
    Guard(Undo),
    Sysctl {
        name: String,
        value: String,
    },
    Systemctl(Verb, &'static str),
    Run(Run),

    /// Upgrades all of the host's packages, and says whether a reboot is due.
    UpgradePackages(Run),
    /// Reboots the host if that is due, and takes it up again.
    Reboot,

    /// Fetches a file for a later [`Action::Install`].
    Download(Artifact, Fetch),
    Install(Artifact, Fetch),
    Pull(String, Fetch),
    /// Writes containerd's base spec, from the default that this `ctr` prints.
    BaseSpec {
        ctr: String,
        open_files: u64,
    },
    Kubeadm {
        program: String,
        phase: Phase,
        config: String,
    },
    /// Has kubeadm make the control plane's manifests aside, puts those that differ in place, and records them.
    Manifests {
        kubeadm: String,
        inputs: String,
    },
    Reissue(Reissue),
    /// Stops these containers of the cluster's own pods. A kubelet that runs starts them again.
    Restart(Vec<&'static str>),
    /// Has the local balancer read its configuration again, without closing its port.
    ReloadBalancer,
    /// Gives the user's containers time to end cleanly, as far as the runtime still answers: all, or those of the
    /// pods with these ids.
    StopPods(Option<Vec<String>>),
    /// Stops and removes every pod, as far as the runtime still answers.
    RemovePods,

    /// Changes etcd's members, through the member on the host `via`.
    Member {
        via: String,
        change: MemberChange,
        peer_url: String,
    },
    /// The same for the etcd for events.
    EventsMember {
        via: String,
        change: MemberChange,
        peer_url: String,
    },
    /// Saves a verified snapshot of the host's own etcd member, in one step and with mode 0600, over any file at
    /// `path`. Missing parents are made 0700.
    Snapshot {
        path: String,
    },
    /// Gives back the free space in the database of the host's member.
    Defragment,
    Stage(Stage),
    Apply(Value),
    /// Sets the digest annotation of a ConfigMap in kube-system.
    Witness {
        config_map: &'static str,
        digest: String,
    },
    /// Replaces kube-proxy's pods one by one, unless they carry this digest.
    RollProxy {
        digest: String,
    },
    /// Replaces CoreDNS's pods, unless they carry this stamp.
    RollDns {
        stamp: String,
    },
    /// Deletes the object at this path of the API.
    Delete(String),
    /// Applies an add-on's objects, and prunes those that it no longer has. With `wait`, its pods have to run.
    Addon {
        addon: Box<Addon>,
        wait: bool,
    },
    /// Deletes the record of the add-on of this name, and with `prune` the objects that kubeplant created for it.
    RemoveAddon {
        name: String,
        prune: bool,
    },
    /// Approves the request of the host's kubelet for a serving certificate, and waits until it has one.
    ApproveKubelet,
    ShapeNode(NodeWish),
    /// Keeps new pods off a Node, and notes there that kubeplant did.
    Cordon(String),
    Drain(Drain),
    Uncordon(String),
    DeleteNode(String),
    /// Deletes the token of this host's [`Content::Bootstrap`].
    RevokeToken,

    Wait(Gate),
    Pause(u64),
    /// Goes on only when the user says yes.
    Ask(String),
    /// Tells the user something that must not be lost if the run ends early.
    Tell(Finding),
    Prove(Proof),
    /// Has the proof's pods start, so that they run by the time that it needs them.
    PrepareProof(Proof),
    /// Writes an admin kubeconfig on the operator's machine.
    LocalKubeconfig {
        path: String,
        server: String,
    },
    /// Copies the host's kubectl into a directory on the operator's machine, with kubectl.sh if `wrapper`.
    LocalKubectl {
        directory: String,
        wrapper: bool,
    },
}

/// What to do if the step fails before it clears the pending `subject`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undo {
    /// `None` for a change that `revive` alone takes back, and that is guarded to the step's end.
    pub subject: Option<String>,
    /// They are put back as they were.
    pub files: Vec<String>,
    /// What then brings the component back.
    pub revive: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: String,
    pub content: Content,
    pub mode: u32,
    /// `None` is root.
    pub owner: Option<String>,
    /// What is there now, for the diff.
    pub before: Option<String>,
    /// Whether it takes the place of another installer's file. That may hold keys, so no diff is shown.
    pub replaces: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Text(String),
    Public(Credential),
    Key(Credential),
    /// The certificate of this authority's successor, signed by this authority.
    CrossSigned(Credential),
    Secret(Secret),
    /// A configuration for encryption at rest, with a random key unless one is given.
    NewEncryption {
        cipher: Cipher,
        resources: Resources,
        key: Option<EncryptionKey>,
    },
    /// The one that `host` has; with `reading`, changed so that nothing is encrypted with it.
    HeldEncryption {
        host: String,
        reading: bool,
    },
    /// A kubeconfig with a token that is made as the file is written.
    Bootstrap {
        server: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Has systemd read the unit's file again.
    Reload,
    Enable,
    /// Returns at once; a gate does the waiting.
    Start,
    /// Waits for the old process to end, but not for the new one to be ready.
    Restart,
    /// Restarts a unit, and waits until it has done its setting up.
    Rerun,
    Stop,
    Disable,
    Mask,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Whether it is done in a moment.
    pub is_quick: bool,
    /// What it is for, as a phrase.
    pub purpose: String,
    pub argv: Vec<String>,
    pub stdin: &'static str,
    /// May hold a proxy's password, so it is never shown.
    pub env: Vec<(String, String)>,
}

/// How a download reaches the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    /// Whether the operator's machine fetches it. Otherwise it does so only when the host cannot.
    pub by_operator: bool,
    pub verify_tls: bool,
    /// Whether the host's own attempt goes through the proxy of its logins, not the inventory's.
    pub borrows_proxy: bool,
    pub cache: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Certificates,
    Kubeconfigs,
    UploadConfig,
    UploadKubeletConfig,
    BootstrapToken,
    KubeProxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberChange {
    AddLearner,
    /// Waits until the learner has caught up.
    Promote,
    Remove,
}

/// Starts a pause pod on each host, probes between them, and removes them again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    pub hosts: Vec<String>,
    pub dns: IpAddr,
    pub domain: String,
    /// Whether pods and the Service have to answer over IPv6 too.
    pub dual_stack: bool,
}

impl Action {
    pub fn changes(&self) -> bool {
        !matches!(
            self,
            Action::Wait(_)
                | Action::Tell(_)
                | Action::Prove(_)
                | Action::PrepareProof(_)
                | Action::MarkPending(_)
                | Action::ClearPending(_)
                | Action::Remember(_)
                | Action::Guard(_)
                | Action::Pause(_)
                | Action::Ask(_)
        )
    }

    pub(super) fn run(purpose: impl Into<String>, argv: &[&str]) -> Action {
        Action::Run(Run::new(purpose, argv))
    }

    pub(super) fn quick(purpose: impl Into<String>, argv: &[&str]) -> Action {
        Action::Run(Run { is_quick: true, ..Run::new(purpose, argv) })
    }

    pub(super) fn script(purpose: &str, stdin: &'static str, arguments: &[&str]) -> Action {
        Action::Run(Run { stdin, ..Run::new(purpose, &[&["sh", "-s", "--"], arguments].concat()) })
    }
}

impl Run {
    pub(super) fn new(purpose: impl Into<String>, argv: &[&str]) -> Run {
        Run {
            is_quick: false,
            purpose: purpose.into(),
            argv: argv.iter().map(ToString::to_string).collect(),
            stdin: "",
            env: Vec::new(),
        }
    }
}

impl File {
    pub fn new(path: impl Into<String>, content: Content, mode: u32) -> File {
        File { path: path.into(), content, mode, owner: None, before: None, replaces: false }
    }

    pub fn text(path: impl Into<String>, text: impl Into<String>, mode: u32) -> File {
        File::new(path, Content::Text(text.into()), mode)
    }
}

impl Phase {
    /// The words after `kubeadm init phase`.
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Phase::Certificates => &["certs", "all"],
            Phase::Kubeconfigs => &["kubeconfig", "all"],
            Phase::UploadConfig => &["upload-config", "kubeadm"],
            Phase::UploadKubeletConfig => &["upload-config", "kubelet"],
            Phase::BootstrapToken => &["bootstrap-token", "--skip-token-print"],
            Phase::KubeProxy => &["addon", "kube-proxy"],
        }
    }
}
