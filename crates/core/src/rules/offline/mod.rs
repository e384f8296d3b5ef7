//! What can be wrong in an inventory, as far as that is known without its hosts.

mod support;

use crate::finding::Finding;
use crate::settings::Reader;
use crate::spec::{CONTROL_PLANE, ETCD, Spec};

/// `samples` has one host of each class.
pub(crate) fn inventory(reader: &mut Reader, spec: Option<&Spec>, samples: &[&str]) {
    for group in [CONTROL_PLANE, ETCD] {
        if reader.inventory.members(group).is_empty() {
            let source = reader.inventory.group_origin(group).map(|origin| reader.source(origin));
            let finding = Finding::error("inventory.group-empty", format!("the group {group} has no hosts"));
            reader.report(
                finding
                    .at(source)
                    .fix(format!("put one host in {group}, or three to survive the loss of one")),
            );
        }
    }
    if let Some(spec) = spec {
        support::check(reader, spec, samples[0]);
    }
}
