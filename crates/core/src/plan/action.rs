//! The smallest things that a step does.

use std::net::Ipv4Addr;

use serde_json::Value;

use crate::Finding;
use crate::render::node::NodeWish;
use crate::spec::Artifact;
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
    /// Removes a file, or a directory if it is empty.
    Remove(String),
    /// Never crosses a mount. A mount point is emptied and stays.
    RemoveTree(String),
    UnmountBelow(String),
    /// Notes that something is still to do, such as a restart, before doing what makes it necessary.
    MarkPending(String),
    ClearPending(String),
    Sysctl {
        name: String,
        value: String,
    },
    Systemctl(Verb, &'static str),
    Run(Run),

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
    /// Stops these containers of static pods, which the kubelet then starts again.
    Restart(Vec<&'static str>),
    /// Stops a static pod's container, while the kubelet is stopped.
    StopContainer(&'static str),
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
    /// Saves a verified snapshot of the host's own etcd member, in one step and with mode 0600, over any file at
    /// `path`. Missing parents are made 0700.
    Snapshot {
        path: String,
    },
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
    ShapeNode(NodeWish),
    DeleteNode(String),
    /// Deletes the token of this host's [`Content::Bootstrap`].
    RevokeToken,

    Wait(Gate),
    /// Tells the user something that must not be lost if the run ends early.
    Tell(Finding),
    Prove(Proof),
    /// Writes an admin kubeconfig on the operator's machine.
    LocalKubeconfig {
        path: String,
        server: String,
    },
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Text(String),
    Public(Credential),
    Key(Credential),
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
    /// The proxy variables for the host's own attempt.
    pub env: Vec<(String, String)>,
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

/// A named condition on the step's host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// A copy of these paths fits into the directory for backups.
    Room(Vec<String>),
    Runtime,
    /// Its member serves a read that needs quorum.
    Etcd,
    /// At least `needed` of the members on `others` are healthy, so that this one may go down.
    EtcdSpare {
        others: Vec<String>,
        needed: usize,
    },
    /// Its three static pods run as their manifests now are, and its API server is ready.
    ControlPlane,
    Kubelet,
    Registered,
    /// Its kubelet has the certificate that it renews by itself.
    KubeletCertificate,
    NodeReady,
    /// Its kube-proxy has written its rules.
    Proxy,
    Dns,
}

/// Starts a pause pod on each host, probes between them, and removes them again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    pub hosts: Vec<String>,
    pub dns: Ipv4Addr,
    pub domain: String,
}

impl Action {
    pub fn changes(&self) -> bool {
        !matches!(
            self,
            Action::Wait(_)
                | Action::Tell(_)
                | Action::Prove(_)
                | Action::MarkPending(_)
                | Action::ClearPending(_)
        )
    }

    pub(super) fn run(purpose: impl Into<String>, argv: &[&str]) -> Action {
        Action::Run(Run::new(purpose, argv))
    }

    pub(super) fn script(purpose: &str, stdin: &'static str, arguments: &[&str]) -> Action {
        Action::Run(Run { stdin, ..Run::new(purpose, &[&["sh", "-s", "--"], arguments].concat()) })
    }
}

impl Run {
    pub(super) fn new(purpose: impl Into<String>, argv: &[&str]) -> Run {
        Run {
            purpose: purpose.into(),
            argv: argv.iter().map(ToString::to_string).collect(),
            stdin: "",
            env: Vec::new(),
        }
    }
}

impl File {
    pub fn new(path: impl Into<String>, content: Content, mode: u32) -> File {
        File { path: path.into(), content, mode, owner: None, before: None }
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
