//! Keys and certificates for one run: each is read from its host or made once, and kept only in memory.

use std::collections::BTreeMap;

use kubeplant_core::plan::Supply;
use kubeplant_core::settings::KeyKind;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::world::credentials::Credential;
use tokio::sync::OnceCell;

use crate::failure::{Failure, Result};
use crate::local::blocking;
use crate::pki::{self, Leaf, Pair};
use crate::{Fleet, now};

pub(crate) struct Keyring<'a> {
    fleet: &'a Fleet,
    pub etcd_ca: Credential,
    kind: KeyKind,
    entries: BTreeMap<Credential, (Supply, OnceCell<Pair>)>,
}

/// Making an RSA key takes long enough to hold up every other step.
pub(crate) async fn aside(make: impl FnOnce() -> Result<Pair, pki::Error> + Send + 'static) -> Result<Pair> {
    blocking(move || make().map_err(Failure::from)).await
}

impl<'a> Keyring<'a> {
    /// The roots that the hosts hold, and whatever else `supplies` names.
    pub fn new(
        fleet: &'a Fleet,
        spec: &Spec,
        world: &World,
        supplies: &BTreeMap<Credential, Supply>,
    ) -> Keyring<'a> {
        let held = spec.roots().into_iter().filter_map(|root| {
            let holder = root.holder(spec, world)?.name.clone();
            Some((root, Supply::Held(holder)))
        });
        let entries = held
            .chain(supplies.clone())
            .map(|(credential, supply)| (credential, (supply, OnceCell::new())))
            .collect();
        Keyring {
            fleet,
            etcd_ca: spec.etcd_ca(),
            kind: spec.cluster.kube_asymmetric_encryption_algorithm,
            entries,
        }
    }

    pub async fn get(&self, credential: &Credential) -> Result<&Pair> {
        let missing = || Failure::new(format!("no host that was reached holds {}", credential.title()));
        let (supply, cell) = self.entries.get(credential).ok_or_else(missing)?;
        cell.get_or_try_init(|| self.obtain(credential, supply.clone())).await
    }

    /// Whether getting it reads no file, which an earlier action might change.
    pub fn needs_no_host(&self, credential: &Credential) -> bool {
        self.entries.get(credential).is_some_and(|(supply, cell)| match supply {
            Supply::Held(_) => cell.initialized(),
            Supply::NewLeaf { .. } => self.needs_no_host(&self.etcd_ca),
            Supply::NewAuthority { .. } | Supply::NewKey | Supply::Given(_) => true,
        })
    }

    async fn obtain(&self, credential: &Credential, supply: Supply) -> Result<Pair> {
        let kind = self.kind;
        match supply {
            Supply::Held(host) => {
                let (remote, public, key) =
                    (self.fleet.remote(&host)?, credential.public_path(), credential.key_path());
                let (cert, key) = tokio::try_join!(remote.read(&public), remote.read(&key))?;
                Ok(Pair { cert, key: key.into() })
            }
            Supply::NewAuthority { common_name, valid_seconds } => {
                aside(move || pki::authority(&common_name, kind, now(), valid_seconds)).await
            }
            Supply::Given(root) => Ok(Pair { cert: root.public, key: root.key.expose().into() }),
            Supply::NewKey => {
                aside(move || {
                    pki::service_account_key(kind)
                        .and_then(|key| Ok(Pair { cert: pki::public_key(&key)?, key }))
                })
                .await
            }
            Supply::NewLeaf { common_name, names, valid_seconds } => {
                let authority = Box::pin(self.get(&self.etcd_ca)).await?.clone();
                let leaf = Leaf {
                    common_name,
                    organization: None,
                    server: !names.is_empty(),
                    names,
                    client: true,
                    valid_seconds,
                    key: kind,
                };
                aside(move || pki::issue(&authority, &leaf, now())).await
            }
        }
    }

    /// A client certificate from `authority`, with the authority's own.
    pub async fn client(
        &self,
        authority: &Credential,
        name: &str,
        group: Option<&str>,
        valid_seconds: i64,
    ) -> Result<(String, Pair)> {
        let authority = self.get(authority).await?;
        let (common_name, organization) = (name.to_owned(), group.map(String::from));
        let leaf = Leaf {
            common_name,
            organization,
            names: Vec::new(),
            server: false,
            client: true,
            valid_seconds,
            // It is far quicker to make than the others.
            key: KeyKind::Ecdsa,
        };
        Ok((authority.cert.clone(), pki::issue(authority, &leaf, now())?))
    }
}
