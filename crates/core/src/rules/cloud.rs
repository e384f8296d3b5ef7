//! What a cloud's controller needs of the hosts.

use crate::Finding;
use crate::addons::{OPENSTACK, openstack};
use crate::spec::Spec;
use crate::world::World;

/// Without it, the Secret would be written with no authority in it.
pub(super) fn authority(spec: &Spec, world: &World) -> Option<Finding> {
    let path = spec.features.openstack.as_ref()?.external_openstack_cacert.as_ref()?;
    let is_left = world.api.as_ref().map_or(!world.api_is_empty(spec), |api| api.foreign.contains(OPENSTACK));
    let message =
        format!("external_openstack_cacert is {path}, and no control plane has a certificate there");
    let finding = Finding::error("cloud.authority-missing", message)
        .on_all(spec.control_planes().map(|host| &host.name))
        .fix("copy the file to the control planes; the variable follows OS_CACERT unless it is set");
    (!is_left && openstack::authority(spec, world).is_none()).then_some(finding)
}
