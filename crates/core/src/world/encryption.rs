//! Whether the API servers encrypt, and which control planes hold the keys.

use super::{HostState, World};
use crate::layout::{CONTROL_PLANE, DECRYPTION_CONFIG, ENCRYPTION_CONFIG, manifest};
use crate::plan::CONTROL_PLANE_PENDING;
use crate::spec::{Host, Spec};

/// The API server's flag that names the file with the keys.
pub const FLAG: &str = "encryption-provider-config";
/// The reading that lists the settings which the host's file contradicts.
pub const OVERRULED: &str = "encryption-overruled";

impl HostState {
    pub fn has_api_server(&self) -> bool {
        self.has(&manifest(CONTROL_PLANE[0]))
    }

    /// The file from which its API server takes its keys.
    pub fn encryption_config(&self) -> Option<&str> {
        self.flag(CONTROL_PLANE[0], FLAG)
    }

    /// Keys without an API server are those of one that has lost its manifest, or is yet to get it.
    fn may_have_encrypted(&self) -> bool {
        self.encryption_config() == Some(ENCRYPTION_CONFIG)
            || (self.has(ENCRYPTION_CONFIG) && !self.has_api_server())
    }
}

/// The file that the API servers are to use now. What one of them encrypts, all must be able to read, also
/// after a rollback, so a live cluster that begins to encrypt first gives each the keys for reading only.
pub fn config(spec: &Spec, world: &World) -> Option<&'static str> {
    let states = || world.reached(spec.control_planes()).map(|(_, state)| state);
    let reads = |state: &HostState| state.encryption_config() == Some(DECRYPTION_CONFIG);
    if !spec.cluster.kube_encrypt_secret_data
        && !states().any(|state| state.may_have_encrypted() || reads(state))
    {
        return None;
    }
    let is_prepared =
        |state: &HostState| reads(state) && state.api_ready && !state.is_pending(CONTROL_PLANE_PENDING);
    let writes = has_begun(spec, world) || states().filter(|state| state.has_api_server()).all(is_prepared);
    Some(if writes { ENCRYPTION_CONFIG } else { DECRYPTION_CONFIG })
}

/// Whether an API server is set to write with the keys.
pub fn has_begun(spec: &Spec, world: &World) -> bool {
    world
        .reached(spec.control_planes())
        .any(|(_, state)| state.encryption_config() == Some(ENCRYPTION_CONFIG))
}

/// The control planes that hold keys, those that write with them first.
pub fn holders<'a>(spec: &'a Spec, world: &'a World) -> Vec<(&'a Host, &'a HostState)> {
    let mut holders: Vec<_> =
        world.reached(spec.control_planes()).filter(|(_, state)| state.has(ENCRYPTION_CONFIG)).collect();
    holders.sort_by_key(|(_, state)| state.encryption_config() != Some(ENCRYPTION_CONFIG));
    holders
}
