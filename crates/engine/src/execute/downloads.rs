//! Brings programs and images to a host: straight from their source, or else through the operator's machine.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use kubeplant_core::layout;
use kubeplant_core::plan::{Action, Fetch, Plan, public_url};
use kubeplant_core::render::crio;
use kubeplant_core::spec::{Artifact, Packing};
use kubeplant_core::world::canonical_image;
use kubeplant_core::world::records::{Stamp, encode};
use kubeplant_core::{Finding, Severity, sha256};
use kubeplant_protocol::{
    Command, Depth, Download, ErrorKind, FileOp, Install, Installed, Request, Response,
};

use super::{Event, Job};
use crate::artifacts;
use crate::failure::{CONNECTION_LOST, Failure, Result};
use crate::gates::{Seen, Watch};
use crate::relay::{Parcel, open};
use crate::remote::{checked, command, unexpected};
use crate::sources::{architecture, mismatch, registries, staged};

/// How many hosts a plan brings each file and image to, by its URL or name.
pub(super) fn takers(plan: &Plan) -> HashMap<&str, usize> {
    let mut takers: HashMap<&str, HashSet<&str>> = HashMap::new();
    for (host, action) in
        plan.steps.iter().flat_map(|step| step.actions.iter().map(|action| (&step.host, action)))
    {
        let source = match action {
            Action::Download(artifact, _) | Action::Install(artifact, _) => &artifact.url,
            Action::Pull(image, _) => image,
            _ => continue,
        };
        takers.entry(source).or_default().insert(host);
    }
    takers.into_iter().map(|(source, hosts)| (source, hosts.len())).collect()
}

impl Job<'_> {
    pub(super) async fn install(&self, artifact: &Artifact, fetch: &Fetch) -> Result<bool> {
        let digest = artifact.digest.clone().unwrap_or_default();
        let mut stamp = Stamp {
            release: artifact.version.to_string(),
            digest,
            directory: artifact.directory.clone(),
            files: Vec::new(),
            unavailable: None,
        };
        match self.download(artifact, fetch).await {
            Ok(()) => {
                let files = self.unpack(artifact).await?;
                let state = self.run.world.hosts.get(&self.host.name);
                let earlier =
                    state.and_then(|state| state.record::<Stamp>(&layout::installed(artifact.name)));
                let own: Vec<String> = earlier.into_iter().flat_map(Stamp::added).collect();
                // Kubespray's programs are the cluster's too.
                let inherited = state.is_some_and(|state| state.kubespray.node || state.kubespray.etcd);
                stamp.files = files
                    .into_iter()
                    .map(|file| Installed {
                        existed: file.existed && !inherited && !own.contains(&file.path),
                        ..file
                    })
                    .collect();
            }
            Err(Failure(finding)) if artifact.optional && finding.id != CONNECTION_LOST => {
                let message = format!(
                    "{} is left out, because it could not be fetched; nothing depends on it",
                    artifact.name
                );
                let fix = format!("to have it, point {}_download_url at a copy", artifact.name);
                self.report(Event::Finding(
                    Finding { severity: Severity::Warning, message, fix, ..*finding }.on(&self.host.name),
                ));
                stamp.unavailable = Some(sha256(&artifact.url));
            }
            Err(failure) => return Err(failure),
        }
        let installed = stamp.unavailable.is_none();
        self.remote.write(&layout::installed(artifact.name), encode(stamp), 0o600).await?;
        Ok(installed)
    }

    async fn unpack(&self, artifact: &Artifact) -> Result<Vec<Installed>> {
        let (from, mut installs) = (staged(artifact), Vec::new());
        let archive = |from: String, directory: &str, only: &[&str]| Install::Archive {
            from,
            directory: directory.into(),
            only: only.iter().map(ToString::to_string).collect(),
        };
        if let Some((directory, names)) = &artifact.helpers {
            // A package may have left a link there, and an install would go through it.
            for path in names.iter().map(|name| format!("{directory}/{name}")) {
                if self.remote.entry(&path, Depth::Stat).await?.is_some_and(|entry| entry.link.is_some()) {
                    self.remote.file(FileOp::Remove { path }).await?;
                }
            }
            // An install uses its source up.
            let copy = format!("{from}-helpers");
            self.remote.file(FileOp::Remove { path: copy.clone() }).await?;
            self.remote.file(FileOp::Copy { from: from.clone(), to: copy.clone() }).await?;
            installs.push(archive(copy, directory, names));
        }
        installs.push(match artifact.packing {
            Packing::Program => {
                Install::Program { from, to: format!("{}/{}", artifact.directory, artifact.name) }
            }
            Packing::Archive(only) => archive(from, &artifact.directory, only),
        });
        let mut all = Vec::new();
        for install in installs {
            let Response::Installed(files) = self.remote.connection.call(Request::Install(install)).await?
            else {
                return Err(unexpected());
            };
            all.extend(files);
        }
        Ok(all)
    }

    /// Nothing is fetched when the file is there already.
    pub(super) async fn download(&self, artifact: &Artifact, fetch: &Fetch) -> Result {
        let (digest, path) = (artifact.digest.as_deref().unwrap_or_default(), &staged(artifact));
        let mut failed = Finding::error(
            "download.failed",
            format!("{} {} cannot be fetched", artifact.name, artifact.version),
        )
        .with("from", public_url(&artifact.url))
        .fix("check the URL and the version, and that the host or this machine can reach the source");
        if !fetch.by_operator {
            let state = self.run.world.hosts.get(&self.host.name);
            let download = Download {
                url: artifact.url.clone(),
                path: path.into(),
                digest: digest.into(),
                env: state
                    .map(|state| fetch.environment(self.run.spec, self.host, state))
                    .unwrap_or_default(),
                verify_tls: fetch.verify_tls,
            };
            let Err(error) = self.remote.connection.call(Request::Download(download)).await else {
                return Ok(());
            };
            match error.kind {
                ErrorKind::DigestMismatch { found } => return Err(mismatch(artifact, &found).into()),
                ErrorKind::Disconnected => return Err(error.into()),
                // The source was reached, and would tell this machine the same.
                ErrorKind::Http(404) => return Err(failed.with("saw", error.message).into()),
                _ => failed = failed.with("saw", format!("on the host: {}", error.message)),
            }
        }
        let file =
            self.run.cache.file(&artifact.url, digest, fetch.verify_tls).await.map_err(
                |error| match error {
                    artifacts::Error::DigestMismatch { found } => mismatch(artifact, &found),
                    other => failed.with("saw", format!("on this machine: {other}")),
                },
            )?;
        let parcel = Parcel { from: &file, to: path, digest, takers: self.takers(&artifact.url) };
        self.run.relay.deliver(&parcel, self.host).await
    }

    fn takers(&self, source: &str) -> usize {
        self.run.takers.get(source).copied().unwrap_or(1)
    }

    pub(super) async fn pull(&self, image: &str, fetch: &Fetch) -> Result<bool> {
        let (cri, reference) = (self.remote.cri(self.host), canonical_image(image));
        if cri.images().await?.contains(&reference) {
            return Ok(false);
        }
        let variable = match self.host.has_containerd() {
            true => "containerd_registries_mirrors".to_owned(),
            false => format!("{}_insecure_registries", self.host.runtime().name),
        };
        let mut failed = Finding::error("image.missing", format!("{image} cannot be pulled"))
            .fix(format!("check the repository and the tag, and {variable} for a registry without TLS"));
        if !fetch.by_operator {
            let Err(error) = cri.pull(image).await else { return Ok(true) };
            failed = failed.with("saw", format!("on the host: {error}"));
        }
        let archive = self
            .run
            .cache
            .image(image, architecture(self.run.world, self.host), &registries(self.host))
            .await;
        let archive = archive.map_err(|error| failed.with("saw", format!("on this machine: {error}")))?;
        self.import(&archive, &reference, self.takers(image)).await?;
        let listed = async || Seen::when(cri.images().await?.contains(&reference), "it is not listed");
        self.until("the runtime lists the image", Watch::nothing(), listed).await?;
        Ok(true)
    }

    /// An archive that no other host needs is not kept on the way.
    async fn import(&self, archive: &Path, reference: &str, takers: usize) -> Result {
        const FROM_FILE: &str = r#"file=$1; shift; exec <"$file" && rm -f "$file" && exec "$@""#;
        let import = Command { interruptible: true, ..self.importer(reference) };
        let argv = import.argv.clone();
        let response = if takers > 1 {
            let digest =
                self.run.cache.digest(archive).await.map_err(|error| Failure::new(error.to_string()))?;
            let file = format!("{}/archive-{}", layout::DOWNLOAD_DIR, sha256(reference));
            self.run
                .relay
                .deliver(&Parcel { from: archive, to: &file, digest: &digest, takers }, self.host)
                .await?;
            let argv = [command(["sh", "-c", FROM_FILE, "import", &file]).argv, import.argv].concat();
            self.remote.connection.call(Request::Run(Command { argv, ..import })).await
        } else {
            self.remote
                .connection
                .send(Request::Feed(import), tokio::fs::File::from_std(open(archive)?))
                .await
        };
        checked(&argv, response?).map(drop)
    }

    /// The command that stores the OCI archive on its input.
    fn importer(&self, reference: &str) -> Command {
        if let Some((own, state)) = self.host.crio.as_ref().zip(self.run.world.hosts.get(&self.host.name)) {
            // skopeo reads an archive only from a file.
            const SPOOL: &str =
                r#"file=$1; shift; trap 'rm -f "$file"' EXIT; mkdir -p "${file%/*}" && cat >"$file" && "$@""#;
            let (skopeo, policy) = (own.helper("skopeo"), crio::policy_path(own, state));
            let file = format!("{}/image-{}", layout::DOWNLOAD_DIR, sha256(reference));
            let (from, to) = (format!("oci-archive:{file}"), format!("containers-storage:{reference}"));
            let argv = [
                "sh", "-c", SPOOL, "skopeo", &file, &skopeo, "--policy", policy, "copy", "--quiet", &from,
                &to,
            ];
            return Command {
                env: vec![(crio::STORE_VARIABLE.into(), layout::CRIO_STORAGE.into())],
                ..command(argv)
            };
        }
        if self.host.docker.is_some() {
            return command(["docker", "load", "--quiet"]);
        }
        let snapshotter = format!("--snapshotter={}", self.host.settings.containerd_snapshotter);
        let ctr = self.host.program("ctr");
        // The kubelet collects unused images when the disk fills, and these could not be pulled again.
        let pin = self.run.spec.bundle.is_some().then_some("--label=io.cri-containerd.pinned=pinned");
        let argv = [&*ctr, "--namespace=k8s.io", "images", "import", &snapshotter];
        command(argv.into_iter().chain(pin).chain(["-"]))
    }
}
