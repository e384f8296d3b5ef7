//! Which container runtime a host has, and whose it is.

use super::records::Stamp;
use super::{HostState, World};
use crate::layout::*;
use crate::render::HEADER;
use crate::settings::Version;
use crate::settings::crio::CrioSettings;
use crate::settings::docker::DockerSettings;
use crate::spec::Host;

/// They keep their images in CRI-O's default store.
pub const STORE_USERS: [&str; 2] = ["podman", "buildah"];

/// The directories in which Docker has one entry for each of a kind, in the wanted store and in its default one.
pub fn docker_contents(docker: &DockerSettings) -> Vec<(&'static str, String)> {
    let kinds = [
        ("containers", "containers"),
        ("volumes", "volumes"),
        ("images", "image/overlay2/imagedb/content/sha256"),
    ];
    let stores = [&*docker.docker_daemon_graph, DOCKER_STORE];
    stores.iter().flat_map(|store| kinds.map(|(kind, path)| (kind, format!("{store}/{path}")))).collect()
}

/// An image's reference as a runtime lists it.
pub fn canonical_image(reference: &str) -> String {
    match reference.split_once('/') {
        None => format!("docker.io/library/{reference}"),
        Some(("docker.io", name)) if !name.contains('/') => format!("docker.io/library/{name}"),
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => reference.to_owned(),
        Some(_) => format!("docker.io/{reference}"),
    }
}

impl HostState {
    /// Whether kubeplant has begun to install that runtime here.
    pub fn has_own(&self, runtime: &Manager) -> bool {
        self.text(&unit_file(runtime.unit)).is_some_and(|text| text.contains(HEADER))
            || self.has(&installed(runtime.program))
    }

    /// The runtime that its kubelet is set to, by any installer.
    pub fn kubelet_runtime(&self) -> Option<&'static Manager> {
        // A flag wins over the configuration.
        let places =
            [(KUBELET_ENV, "--container-runtime-endpoint"), (KUBELET_CONFIG, "containerRuntimeEndpoint")];
        let (_, rest) = places.into_iter().find_map(|(path, key)| self.text(path)?.split_once(key))?;
        let endpoint = rest.split_whitespace().find(|word| word.contains('/'))?;
        MANAGERS.into_iter().find(|runtime| endpoint.contains(runtime.socket))
    }

    /// Whether its Docker has said that it has that kind of thing.
    pub fn docker_has(&self, kind: &str) -> bool {
        self.reading(super::readings::DOCKER).is_some_and(|kinds| kinds.lines().any(|own| own == kind))
    }

    /// Whether CRI-O's store holds what Podman has put there.
    pub fn has_podman_data(&self, crio: &CrioSettings) -> bool {
        self.children(&crio.crio_root).iter().any(|name| ["libpod", "db.sql", "volumes"].contains(&&**name))
    }

    /// Whether CRI-O's store may hold more than the cluster's.
    pub fn shares_store(&self, crio: &CrioSettings) -> bool {
        let is_default = &*crio.crio_root == CONTAINERS_STORE;
        self.has(FOUND_STORE)
            || self.has_podman_data(crio)
            || (is_default && STORE_USERS.iter().any(|name| self.has_program(name)))
    }

    /// Whether the runtime's next start ends every pod, as CRI-O's does after a change of its minor version.
    pub fn runtime_ends_pods(&self, host: &Host) -> bool {
        let live =
            self.record::<Stamp>(&installed(CRIO.name)).and_then(|stamp| Version::find(&stamp.release));
        let wanted = host.crio.as_ref().map(|crio| crio.crio_version);
        self.has_joined() && live.zip(wanted).is_some_and(|(live, wanted)| live.minor() != wanted.minor())
    }
}

impl World {
    /// As [`HostState::runtime_ends_pods`]; false for a host that was not reached.
    pub fn runtime_ends_pods(&self, host: &Host) -> bool {
        self.hosts.get(&host.name).is_some_and(|state| state.runtime_ends_pods(host))
    }
}
