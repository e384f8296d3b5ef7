//! The settings of a node that runs CRI-O.

use kubeplant_inventory::Value;

use super::declare::{choice, record};
use super::types::from_line;
use super::{Digest, Duration, HostPath, Login, RegistryName, Setting, Shape, Url, Version, Word, settings};

choice!(LogLevel {
    Info = "info", Fatal = "fatal", Panic = "panic", Error = "error", Warn = "warn", Debug = "debug", Trace = "trace"
});
choice!(HandlerKind { Oci = "oci", Pod = "pod", Vm = "vm" });

/// A registry, or a part of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location(pub String);

from_line!(
    Location,
    Shape::Text("a registry's host, or a path in it, with no scheme"),
    Location::default(),
    |text| {
        let word = Word::parse(&Value::String(text.trim_end_matches('/').into()))?;
        match word.contains("//") || word.contains('@') || word.starts_with(['/', '.']) {
            true => Err(String::new()),
            false => Ok(Location(word.to_string())),
        }
    }
);

/// A directory of the host's, and where every container gets a copy of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopiedMount(pub String);

from_line!(CopiedMount, Shape::Text("/HOST/PATH:/CONTAINER/PATH"), CopiedMount::default(), |text| {
    let fits = text.split(':').count() <= 2 && text.split(':').all(|path| path.starts_with('/'));
    fits.then(|| CopiedMount(text.into())).ok_or_else(String::new)
});

record!(CrioRegistry {
    prefix: Option<Location>,
    location: Location,
    insecure: Option<bool>,
    blocked: Option<bool>,
    unqualified: Option<bool>,
    mirrors: Vec<CrioMirror>
});
record!(CrioMirror { location: Location, insecure: Option<bool> });
record!(
    /// An OCI runtime that pods can ask for.
    Handler {
        name: Word,
        path: HostPath,
        kind: HandlerKind as "type",
        root: HostPath,
        privileged_without_host_devices: Option<bool>,
        allowed_annotations: Vec<String>
    }
);

settings! {
    pub struct CrioSettings {
        /// The version of CRI-O, 1.33 or later. By default it follows `kube_version`.
        crio_version: Version = "{{ {'1.33': '1.33.9', '1.34': '1.34.11', '1.35': '1.35.6'}.get(kube_major_version, '1.36.3') }}";
        /// Where CRI-O's archive comes from. It also holds conmon, crun and runc.
        crio_download_url: Url = "{{ storage_googleapis_url }}/cri-o/artifacts/cri-o.{{ image_arch }}.v{{ _crio }}.tar.gz";
        /// The digest of CRI-O's archive.
        crio_archive_checksum: Option<Digest> = "{{ crio_archive_checksums[image_arch][_crio] | default('') }}";
        /// The version of skopeo, which stores the images that the operator's machine hands over.
        skopeo_version: Version = "1.16.1";
        /// Where skopeo comes from.
        skopeo_download_url: Url = "{{ github_url }}/lework/skopeo-binary/releases/download/v{{ _skopeo }}/skopeo-linux-{{ image_arch }}";
        /// skopeo's digest.
        skopeo_binary_checksum: Option<Digest> = "{{ skopeo_binary_checksums[image_arch][_skopeo] | default('') }}";
        /// Where conmon, crun, runc and skopeo are installed.
        crio_libexec_dir: HostPath = "/usr/libexec/crio";

        /// Where CRI-O keeps images and containers.
        crio_root: HostPath = "/var/lib/containers/storage";
        /// How it keeps them. By default, overlay.
        crio_storage_driver: Option<Word>;
        /// CRI-O's log level.
        crio_log_level: LogLevel = "info";
        /// The port on the loopback address through which the kubelet reaches exec and port-forward.
        crio_stream_port: u16 = "10010";
        /// Whether CRI-O serves its metrics on the loopback address.
        crio_enable_metrics: bool = "false";
        /// The port at which it does so.
        crio_metrics_port: u16 = "9090";

        /// The runtimes that pods can ask for. Programs other than crun and runc must be on the host.
        crio_runtimes: Vec<Handler> = "{{ [dict(name='crun', path=crio_runtime_bin_dir ~ '/crun', type='oci', root='/run/crun')] }}";
        /// Whether runc is one of them too.
        runc_enabled: bool = "false";
        /// The runtime of pods that ask for none.
        crio_default_runtime: Word = "crun";
        /// The capabilities of a container that asks for no others.
        crio_default_capabilities: Vec<Word> = "[CHOWN, DAC_OVERRIDE, FSETID, FOWNER, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, KILL]";
        /// A file on the host that replaces CRI-O's default seccomp profile.
        crio_seccomp_profile: Option<HostPath> = "";
        /// Whether CRI-O labels containers for SELinux.
        crio_selinux: bool = "{{ preinstall_selinux_state == 'enforcing' }}";
        /// Whether containers can be checkpointed, on a host that has criu.
        crio_criu_support_enabled: bool = "false";
        /// The directories of which every container gets a copy, in place of those in the host's mounts.conf.
        crio_additional_mounts: Vec<CopiedMount> = "[]";
        /// Whether /etc/subuid and /etc/subgid set ids aside for the pods' user namespaces.
        crio_remap_enable: bool = "false";
        /// The name under which they do so.
        crio_remap_user: Word = "containers";
        /// The first of those user ids.
        crio_subuid_start: u32 = "2130706432";
        /// How many user ids there are.
        crio_subuid_length: u32 = "16777216";
        /// The first of those group ids.
        crio_subgid_start: u32 = "2130706432";
        /// How many group ids there are.
        crio_subgid_length: u32 = "16777216";

        /// The image that holds a pod's namespaces.
        crio_pause_image: Word = "{{ pod_infra_image_repo }}:{{ pod_infra_image_tag }}";
        /// Registries with their mirrors. Only those that are `unqualified` are asked for a name without a registry.
        crio_registries: Vec<CrioRegistry> = "[]";
        /// The registries that are reached without TLS, or with any certificate.
        crio_insecure_registries: Vec<RegistryName> = "[]";
        /// Logins, by registry.
        crio_registry_auth: Vec<Login> = "[]";
        /// The file on the host that says which images are trusted. By default, the host's own policy.json; without one, all are.
        crio_signature_policy: Option<HostPath> = "";
        /// How long a pull may make no progress.
        crio_pull_progress_timeout: Duration = "10s";
    }
}
