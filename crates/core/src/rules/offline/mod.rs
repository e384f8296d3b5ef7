//! What can be wrong in an inventory, as far as that is known without its hosts.

mod accounting;
mod addresses;
mod backups;
mod cloud;
mod combinations;
mod crio;
mod dns;
mod docker;
mod etcd;
mod groups;
mod ipv6;
mod names;
mod network;
mod overrides;
mod pod_networks;
mod reflectors;
mod support;
mod time;
mod vip;

use indexmap::IndexMap;

use crate::finding::Finding;
use crate::settings::{EtcdDeployment, Reader};
use crate::spec::{Host, Spec};

/// `classes` has the cluster's hosts by their class, the first control plane first.
pub(crate) fn inventory(reader: &mut Reader, spec: Option<&Spec>, classes: &[Vec<&str>]) {
    groups::check(reader);
    etcd::check_group(reader, spec.map_or(EtcdDeployment::Host, |spec| spec.cluster.etcd_deployment_type));
    let Some(spec) = spec else { return };
    let mut scope = Scope { reader, spec, classes };
    names::check(&mut scope);
    addresses::check(&mut scope);
    network::check(&mut scope);
    dns::check(&mut scope);
    ipv6::check(&mut scope);
    time::check(&mut scope);
    reflectors::check(&mut scope);
    etcd::check_image(&mut scope);
    etcd::check_events(&mut scope);
    etcd::check_external(&mut scope);
    backups::check(&mut scope);
    combinations::check(&mut scope);
    cloud::check(&mut scope);
    vip::check(&mut scope);
    crio::check(&mut scope);
    docker::check(&mut scope);
    overrides::check(&mut scope);
    support::check(&mut scope);
    accounting::check(&mut scope);
}

/// Whether it applies, the variable, what is wrong with it, and the fix.
type Fault = (bool, &'static str, &'static str, &'static str);

struct Scope<'s, 'a> {
    reader: &'s mut Reader<'a>,
    spec: &'s Spec,
    classes: &'s [Vec<&'s str>],
}

impl<'s> Scope<'s, '_> {
    /// Whether all these settings were read, so that none is a stand-in.
    fn sound(&self, names: &[&str]) -> bool {
        !names.iter().any(|name| self.reader.failed(name))
    }

    /// A host for which the user sets the variable.
    fn setter(&self, name: &str) -> Option<&'s str> {
        self.classes
            .iter()
            .map(|class| class[0])
            .find(|host| self.reader.resolver.origin(host, name).is_some())
    }

    /// Reports a fault of the whole cluster, at the first of `names` that the user sets.
    fn report(&mut self, names: &[&str], finding: Finding) {
        let source = names.iter().find_map(|name| self.reader.source_of(self.setter(name)?, name));
        self.reader.report(finding.at(source));
    }

    /// Reports a host's fault, at the first of `names` that the user sets for it, or else at the host.
    fn report_on(&mut self, host: &str, names: &[&str], finding: Finding) {
        let origin = names.iter().find_map(|name| self.reader.resolver.origin(host, name));
        let origin = origin.or_else(|| self.reader.inventory.host_origin(host));
        self.reader.report(finding.at(origin.map(|origin| self.reader.source(origin))).on(host));
    }

    /// The hosts, with those together that have the same roles and share their settings.
    fn alike(&self) -> Vec<Vec<&'s Host>> {
        let mut sets: IndexMap<_, Vec<&Host>> = IndexMap::new();
        for host in &self.spec.hosts {
            sets.entry(std::sync::Arc::as_ptr(&host.settings)).or_default().push(host);
        }
        sets.into_values().collect()
    }

    /// Reports a fault of hosts that are alike, at the first of `names` that the user sets for them.
    fn report_for(&mut self, hosts: &[&Host], names: &[&str], finding: Finding) {
        let source = names.iter().find_map(|name| self.reader.source_of(&hosts[0].name, name));
        self.reader.report(finding.at(source).on_all(hosts.iter().map(|host| &host.name)));
    }
}

/// A setting that is valid by itself, and does not work with the others.
fn incompatible(name: &str, wrong: &str, fix: &str) -> Finding {
    Finding::error("setting.incompatible", format!("{name} {wrong}")).fix(fix)
}

/// The first few of many names.
fn some_of(names: &[&str]) -> String {
    match names {
        [] => String::new(),
        [only] => (*only).to_owned(),
        [most @ .., last] if names.len() <= 6 => format!("{} and {last}", most.join(", ")),
        _ => format!("{} and {} more", names[..5].join(", "), names.len() - 5),
    }
}
