//! Puts new certificates in the place of old ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use kubeplant_core::plan::{Holder, Reissue};
use kubeplant_core::render::kubeconfig;
use kubeplant_core::world::credentials::Credential;
use kubeplant_protocol::{Depth, FileOp};
use secrecy::ExposeSecret;

use super::Job;
use crate::failure::{Failure, Result};
use crate::keyring::aside;
use crate::now;
use crate::pki::{self, Pair};
use crate::remote::command;

const NEW: &str = ".kubeplant-new";
/// Renames each `FILE.kubeplant-new` over its file. A command runs to its end even when kubeplant is killed.
const SWAP: &str = r#"set -e; new=$1; shift
for file; do [ ! -e "$file" ] || other=$file; done
for file; do
  if [ -e "$file" ]; then like=$file; else like=${other:-}; fi
  [ -z "$like" ] || chown --reference="$like" "$file$new"
done
for file; do mv -f "$file$new" "$file"; done
sync "$@""#;

impl Job<'_> {
    /// Replaces the files together. Each keeps its owner and mode, and a link stays a link. One that was lost
    /// is private to the others' owner.
    async fn replace(&self, files: Vec<(&str, String)>) -> Result {
        let mut argv = ["sh", "-c", SWAP, "mv", NEW].map(String::from).to_vec();
        for (path, text) in files {
            let entry = self.remote.entry(path, Depth::Stat).await?;
            let (path, mode) = entry.map_or((path.to_owned(), 0o600), |entry| (entry.real_path, entry.mode));
            self.remote
                .file(FileOp::Write { path: format!("{path}{NEW}"), content: text.into(), mode, owner: None })
                .await?;
            argv.push(path);
        }
        self.remote.run(command(argv)).await.map(drop)
    }

    pub(super) async fn join(&self, from: &[String], to: &str) -> Result {
        let mut text = String::new();
        for path in from {
            text += self.remote.read(path).await?.trim_end();
            text.push('\n');
        }
        self.replace(vec![(to, text)]).await
    }

    async fn successor(&self, old: &[u8], reissue: &Reissue) -> Result<Pair> {
        let authority = self.run.control.keyring.get(&reissue.authority).await?.clone();
        let leaf =
            pki::like(old, reissue.valid_seconds, self.run.spec.cluster.kube_asymmetric_encryption_algorithm)
                .map_err(|error| Failure::new(format!("{}: {error}", reissue.holder.path())))?;
        aside(move || pki::issue(&authority, &leaf, now())).await
    }

    pub(super) async fn reissue(&self, reissue: &Reissue) -> Result {
        let old = self.remote.read(reissue.holder.path()).await?;
        match &reissue.holder {
            Holder::Pair { certificate, key, chain } => {
                let mut new = self.successor(old.as_bytes(), reissue).await?;
                if let Some(chain) = chain
                    && self.remote.entry(chain, Depth::Stat).await?.is_some()
                {
                    new.cert += &self.remote.read(chain).await?;
                }
                self.replace(vec![(key, new.key.expose_secret().to_owned()), (certificate, new.cert)]).await
            }
            Holder::Combined(path) => {
                let new = self.successor(old.as_bytes(), reissue).await?;
                self.replace(vec![(path, new.cert + new.key.expose_secret())]).await
            }
            Holder::Kubeconfig { path, twin } => {
                let embed = |text: &str, key: &str, pem: &str| {
                    kubeconfig::with_field(text, key, &BASE64_STANDARD.encode(pem))
                };
                let trusted = self.remote.read(&Credential::ClusterCa.public_path()).await?;
                let mut text = embed(&old, "certificate-authority-data", &trusted);
                if let Some(client) = kubeconfig::data(&old, "client-certificate-data") {
                    let new = self.successor(&client, reissue).await?;
                    text = embed(
                        &embed(&text, "client-certificate-data", &new.cert),
                        "client-key-data",
                        new.key.expose_secret(),
                    );
                }
                self.replace(
                    [path.as_str()].into_iter().chain(*twin).map(|path| (path, text.clone())).collect(),
                )
                .await
            }
        }
    }
}
