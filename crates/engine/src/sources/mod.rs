//! Sees, before a host is changed, that every file and image can be had, and by which way.

mod bundled;
mod digests;
mod locate;
pub(crate) mod manifests;

pub use bundled::gather;
pub use digests::{tidy, verify};
use kubeplant_core::Finding;
use kubeplant_core::layout::DOWNLOAD_DIR;
use kubeplant_core::plan::public_url;
use kubeplant_core::spec::{Artifact, Host, Spec};
use kubeplant_core::world::World;
pub(crate) use locate::try_ways;
pub use locate::{Located, locate};

use crate::artifacts::{Cache, Login, Mirror, Registries};

pub(crate) fn cache(spec: &Spec) -> Cache {
    Cache::fed_by(cache_directory(spec), spec.bundle.clone())
}

fn cache_directory(spec: &Spec) -> std::path::PathBuf {
    spec.cluster.download_cache_dir.as_ref().map_or_else(Cache::default_directory, Into::into)
}

/// Where a download lies on a host until it is installed.
pub(crate) fn staged(artifact: &Artifact) -> String {
    format!("{DOWNLOAD_DIR}/{}", artifact.name)
}

pub(crate) fn architecture(world: &World, host: &Host) -> &'static str {
    match world.hosts.get(&host.name).map(|state| state.system.architecture.as_str()) {
        Some("aarch64") => "arm64",
        _ => "amd64",
    }
}

pub(crate) fn mismatch(artifact: &Artifact, found: &str) -> Finding {
    Finding::error(
        "image.checksum-mismatch",
        format!("{} {} does not have the digest that it should", artifact.name, artifact.version),
    )
    .with("from", public_url(&artifact.url))
    .with_all("wanted", &artifact.digest)
    .with("found", found)
    .fix(format!(
        "check that the source has this version for this architecture; for another build of it, set {}",
        artifact.digest_variable
    ))
}

pub(crate) fn registries(host: &Host) -> Registries {
    let settings = &host.settings;
    let login = |login: &kubeplant_core::settings::Login| Login {
        registry: login.registry.0.clone(),
        username: login.username.clone(),
        password: login.password.clone(),
    };
    if let Some(crio) = &host.crio {
        let logins = crio.crio_registry_auth.iter().map(login).collect();
        return Registries { redirects: crio.redirects(), logins, ..Registries::default() };
    }
    if let Some(docker) = &host.docker {
        return Registries { redirects: docker.redirects(), ..Registries::default() };
    }
    let mut mirrors = Vec::new();
    for registry in &settings.containerd_registries_mirrors {
        let mirror = |host: &str, skip_verify: Option<bool>, override_path: Option<bool>| Mirror {
            prefix: registry.prefix.0.clone(),
            host: host.to_owned(),
            skip_verify: skip_verify.unwrap_or(false),
            override_path: override_path.unwrap_or(false),
        };
        mirrors
            .extend(registry.mirrors.iter().map(|own| mirror(&own.host, own.skip_verify, own.override_path)));
        mirrors.extend(registry.server.as_ref().map(|server| mirror(server, None, None)));
    }
    let logins = settings.containerd_registry_auth.iter().map(login).collect();
    Registries { mirrors, logins, ..Registries::default() }
}
