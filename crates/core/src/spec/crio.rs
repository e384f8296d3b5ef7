//! What follows from a node's settings for CRI-O: its runtimes, and where it asks for an image.

use kubeplant_inventory::Value;

use super::artifacts::CRIO_HELPERS;
use crate::settings::crio::{CrioSettings, Handler, HandlerKind};
use crate::settings::{HostPath, Setting, Word};

/// Where the images are whose names begin with a prefix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Redirect {
    pub prefix: String,
    pub blocked: bool,
    /// Tried in order, then the registry.
    pub mirrors: Vec<Place>,
    pub registry: Place,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub location: String,
    /// Whether any certificate will do, or no TLS at all.
    pub insecure: bool,
}

impl Redirect {
    /// The one that decides for an image's full reference: that with the longest prefix.
    pub fn find<'r>(all: &'r [Redirect], image: &str) -> Option<&'r Redirect> {
        let fits = |own: &&Redirect| {
            // After a bare host, a colon begins a port, and so names another registry.
            let ends: &[char] = if own.prefix.contains('/') { &['/', ':', '@'] } else { &['/'] };
            image.strip_prefix(&own.prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(ends))
        };
        all.iter().filter(fits).max_by_key(|own| own.prefix.len())
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.mirrors.iter().chain([&self.registry])
    }
}

impl CrioSettings {
    pub fn helper(&self, name: &str) -> String {
        format!("{}/{name}", self.crio_libexec_dir)
    }

    pub fn storage_driver(&self) -> &str {
        self.crio_storage_driver.as_deref().unwrap_or("overlay")
    }

    pub fn handlers(&self) -> Vec<Handler> {
        let runc = || {
            let path = |text: String| HostPath::parse(&Value::String(text)).ok();
            Some(Handler {
                name: Word::parse(&Value::String("runc".into())).ok()?,
                path: path(self.helper("runc"))?,
                kind: HandlerKind::Oci,
                root: path("/run/runc".into())?,
                ..Handler::unset()
            })
        };
        let is_wanted = self.runc_enabled && self.crio_runtimes.iter().all(|own| &*own.name != "runc");
        self.crio_runtimes.iter().cloned().chain(runc().filter(|_| is_wanted)).collect()
    }

    /// The one that runs the cluster's own pods. A rule sees that there is one.
    pub fn default_handler(&self) -> Option<Handler> {
        self.handlers().into_iter().find(|own| own.name == self.crio_default_runtime)
    }

    /// The files that the settings name and that kubeplant does not bring, each after its variable.
    pub fn users_files(&self) -> Vec<(&'static str, &str)> {
        let is_brought = |path: &str| CRIO_HELPERS.iter().any(|name| self.helper(name) == path);
        let programs = self.crio_runtimes.iter().filter(|own| !is_brought(&own.path));
        let files = [
            ("crio_seccomp_profile", &self.crio_seccomp_profile),
            ("crio_signature_policy", &self.crio_signature_policy),
        ];
        let files = files.into_iter().filter_map(|(name, path)| Some((name, path.as_deref()?)));
        files.chain(programs.map(|own| ("crio_runtimes", &*own.path))).collect()
    }

    /// CRI-O is giving up its own list of insecure registries, so those are among these.
    pub fn redirects(&self) -> Vec<Redirect> {
        let place = |location: &str, insecure: Option<bool>| {
            let host = location.split('/').next();
            let is_listed = self.crio_insecure_registries.iter().any(|own| Some(&*own.0) == host);
            Place { location: location.into(), insecure: is_listed || insecure == Some(true) }
        };
        let listed = self.crio_registries.iter().map(|own| Redirect {
            prefix: own.prefix.as_ref().unwrap_or(&own.location).0.clone(),
            blocked: own.blocked == Some(true),
            mirrors: own.mirrors.iter().map(|mirror| place(&mirror.location.0, mirror.insecure)).collect(),
            registry: place(&own.location.0, own.insecure),
        });
        let mut all: Vec<Redirect> = listed.collect();
        for host in &self.crio_insecure_registries {
            if all.iter().all(|own| own.prefix != host.0) {
                let registry = place(&host.0, None);
                all.push(Redirect { prefix: host.0.clone(), blocked: false, mirrors: Vec::new(), registry });
            }
        }
        all
    }
}
