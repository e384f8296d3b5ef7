//! Writes files whose content is known only when the step runs.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use kubeplant_core::layout::{
    self, CONTAINERD_BASE_SPEC, CONTROL_PLANE, ENCRYPTION_CONFIG, KUBEADM_CONFIG, MANIFESTS_RECORD,
    STAGING_DIR,
};
use kubeplant_core::plan::{Content, File};
use kubeplant_core::render::{containerd, encryption, kubeconfig};
use kubeplant_core::sha256;
use kubeplant_core::world::records::{Manifests, encode};
use kubeplant_protocol::{Command, Depth, FileOp};
use secrecy::ExposeSecret;

use super::Job;
use crate::failure::{Failure, Result};
use crate::remote::command;
use crate::{now, pki};

impl Job<'_> {
    pub(super) async fn writing(&self, file: File) -> Result<FileOp> {
        let keyring = &self.run.control.keyring;
        let content = match file.content {
            Content::Text(text) => text,
            Content::Public(credential) => keyring.get(&credential).await?.cert.clone(),
            Content::Key(credential) => keyring.get(&credential).await?.key.expose_secret().to_owned(),
            Content::CrossSigned(old) => {
                pki::cross_sign(keyring.get(&old).await?, keyring.get(&old.next()).await?, now())?
            }
            Content::Secret(text) => text.expose().to_owned(),
            Content::NewEncryption { cipher, resources, key } => match key {
                Some(key) => encryption::config(cipher, &resources, key.expose()),
                None => encryption::config(cipher, &resources, crate::pki::encryption_key().expose_secret()),
            },
            Content::HeldEncryption { host, reading } => {
                let held = self.run.job(self.step, &host)?.remote.read(ENCRYPTION_CONFIG).await?;
                let unreadable = || Failure::new(format!("{ENCRYPTION_CONFIG} on {host} is malformed"));
                if reading { encryption::for_reading(&held).ok_or_else(unreadable)? } else { held }
            }
            Content::Bootstrap { server } => {
                kubeconfig::bootstrap(&server, self.issue_token().await?.expose_secret())
            }
        };
        Ok(FileOp::Write { path: file.path, content: content.into(), mode: file.mode, owner: file.owner })
    }

    pub(super) async fn base_spec(&self, ctr: &str, open_files: u64) -> Result {
        let default = self.remote.run(command([ctr, "oci", "spec"])).await?;
        let default = serde_json::from_str(&default)
            .map_err(|error| Failure::new(format!("`ctr oci spec` printed no JSON: {error}")))?;
        self.remote.write(CONTAINERD_BASE_SPEC, containerd::base_spec(default, open_files), 0o644).await
    }

    /// kubeadm rewrites every manifest in place. Made aside, each changes in one step, and only when it differs.
    pub(super) async fn manifests(&self, kubeadm: &str, inputs: String) -> Result {
        let (remote, aside) = (self.remote, format!("{STAGING_DIR}/manifests"));
        remote.file(FileOp::Directory { path: aside.clone(), mode: 0o700, owner: None }).await?;
        let argv =
            [kubeadm, "init", "phase", "control-plane", "all", "--config", KUBEADM_CONFIG, "--dry-run"];
        remote
            .run(Command { env: vec![("KUBEADM_INIT_DRYRUN_DIR".into(), aside.clone())], ..command(argv) })
            .await?;
        let place = async |name: &str| {
            let (path, made) = (layout::manifest(name), format!("{aside}/{name}.yaml"));
            let (text, live) = tokio::try_join!(remote.read(&made), remote.entry(&path, Depth::Digest))?;
            let digest = sha256(&text);
            if live.and_then(|live| live.sha256).as_ref() != Some(&digest) {
                remote.write(&path, text, 0o600).await?;
            }
            Ok::<_, Failure>((name.to_owned(), digest))
        };
        let digests = BTreeMap::from_iter(try_join_all(CONTROL_PLANE.map(place)).await?);
        remote.file(FileOp::RemoveTree { path: aside }).await?;
        remote.write(MANIFESTS_RECORD, encode(Manifests { inputs, digests }), 0o600).await
    }
}
