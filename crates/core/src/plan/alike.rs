//! Renders once what is the same on many hosts.

use std::collections::HashMap;
use std::sync::Arc;

use crate::settings::NodeSettings;
use crate::spec::Host;

/// Values that follow from one spec and a host's `settings` alone. Hosts that are alike share those settings.
pub(super) struct BySettings<T>(HashMap<*const NodeSettings, T>);

impl<T> BySettings<T> {
    pub fn new() -> BySettings<T> {
        BySettings(HashMap::new())
    }

    pub fn get(&mut self, host: &Host, make: impl FnOnce(&NodeSettings) -> T) -> &T {
        self.0.entry(Arc::as_ptr(&host.settings)).or_insert_with(|| make(&host.settings))
    }
}
