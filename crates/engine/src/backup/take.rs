//! Takes a backup: a snapshot from one member, and the keys from the hosts that hold them.

use std::collections::BTreeMap;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use kubeplant_core::Finding;
use kubeplant_core::layout::{self, ENCRYPTION_CONFIG, ETCD_CLIENT_PORT, NODE_RECORD};
use kubeplant_core::plan::Limit;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::backup::{About, Backup, Secret};
use kubeplant_core::world::records::{Fixed, decode};
use kubeplant_core::world::survivors::{Remains, Survivor};
use kubeplant_core::world::{HostState, World};
use kubeplant_protocol::{Depth, FileOp, Request};
use tempfile::NamedTempFile;

use super::member::snapshot_in;
use super::{Recipients, format, open};
use crate::failure::{Failure, Result};
use crate::local::{Blocking, blocking, directory_of};
use crate::remote::{Remote, command};
use crate::{Fleet, timestamp};

/// Off etcd's own disk where it has one, and outside kubeplant's records, which the host may not have.
const WORK_DIR: &str = "/var/backups/.kubeplant-staging";

/// A file in the making, with mode 0600. It gets its name only once it has been read back.
pub struct Destination {
    path: PathBuf,
    draft: NamedTempFile,
    replace: bool,
}

fn exists(path: &Path) -> Failure {
    let finding = Finding::error("backup.exists", format!("{} is there already", path.display()));
    finding.fix("name another file, or pass --force to replace it").into()
}

fn unwritable(path: &Path, error: impl std::fmt::Display) -> Failure {
    let finding = Finding::error("backup.unwritable", format!("cannot write {}: {error}", path.display()));
    finding.fix("check the directory, and the free space in it").into()
}

impl Destination {
    pub fn new(path: &Path, replace: bool) -> Result<Destination> {
        match path.symlink_metadata() {
            Ok(_) if !replace => return Err(exists(path)),
            Ok(there) if !there.is_file() => return Err(unwritable(path, "it is not a regular file")),
            _ => {}
        }
        let draft = tempfile::Builder::new().prefix(".kubeplant-backup-").tempfile_in(directory_of(path));
        Ok(Destination { path: path.into(), draft: draft.map_err(|error| unwritable(path, error))?, replace })
    }

    fn commit(self) -> Result {
        let Destination { path, draft, replace } = self;
        match if replace { draft.persist(&path) } else { draft.persist_noclobber(&path) } {
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Err(exists(&path)),
            Err(failed) => Err(unwritable(&path, failed.error)),
            Ok(_) => std::fs::File::open(directory_of(&path))
                .and_then(|directory| directory.sync_all())
                .map_err(|error| unwritable(&path, error)),
        }
    }
}

/// Writes the backup, and returns it as it was read back. The hosts must be locked.
pub async fn take(
    fleet: &Fleet,
    spec: &Spec,
    world: &World,
    limit: &Limit,
    recipients: Recipients,
    destination: Destination,
) -> Result<Backup> {
    let files = keys(fleet, spec, world).await?;
    let members: Vec<_> = world.reached(spec.etcd_hosts()).filter(|(host, _)| limit.has(host)).collect();
    let opened = async {
        let (host, revision) = newest(fleet, world, &members).await?;
        let (remote, path) = (fleet.remote(&host.name)?, snapshot_in(WORK_DIR));
        let size = remote.entry(&path, Depth::Stat).await?.map_or(0, |entry| entry.size);
        Result::Ok((host, revision, size, remote.connection.open(Request::Read { path }).await?))
    };
    let opened: Result<_> = opened.await;
    // The open file lives on without its name, so a run that is killed from here on leaves nothing on a host.
    let remotes = members.iter().filter_map(|(host, _)| fleet.remote(&host.name).ok());
    join_all(remotes.map(|remote| remote.file(FileOp::RemoveTree { path: WORK_DIR.into() }))).await;
    let (host, revision, size, stream) = opened?;

    let about = About {
        created: timestamp(world.now),
        host: host.name.clone(),
        revision,
        etcd_version: etcd_version(fleet.remote(&host.name)?, host).await.unwrap_or_default(),
        kube_version: kube_version(fleet, spec, world).await.unwrap_or_default(),
    };
    let path = destination.path.clone();
    let file = destination.draft.reopen().map_err(|error| unwritable(&path, error))?;
    let (sum, identities) = blocking(move || {
        let fill = |output: &mut dyn io::Write| format::write(output, &about, &files, Blocking(stream), size);
        let written = recipients.seal(BufWriter::with_capacity(256 << 10, &file), fill);
        written
            .and_then(|written| file.sync_all().map(|()| written))
            .map_err(|error| unwritable(&path, error))
    })
    .await?;

    let backup = open(&destination.draft.path().to_string_lossy(), &identities).await?;
    if backup.snapshot.sha256 != sum {
        return Err(unwritable(&destination.path, "it reads back as another backup"));
    }
    destination.commit().map(|()| backup)
}

async fn keys(fleet: &Fleet, spec: &Spec, world: &World) -> Result<BTreeMap<String, Secret>> {
    let roots = spec.roots().into_iter().filter_map(|root| Some((root.holder(spec, world)?, root)));
    let roots = roots.flat_map(|(host, root)| [(host, root.public_path()), (host, root.key_path())]);
    let encryption = kubeplant_core::world::encryption::holders(spec, world).first().copied();
    let records = world.reached(spec.control_planes()).filter_map(|(_, state)| state.text(NODE_RECORD));
    let record = records.min_by_key(|text| decode::<Fixed>(text).is_none());
    let mut files = BTreeMap::from_iter(record.map(|text| (NODE_RECORD.to_owned(), text.to_owned().into())));
    for (host, path) in roots.chain(encryption.map(|(host, _)| (host, ENCRYPTION_CONFIG.to_owned()))) {
        let text = fleet.remote(&host.name)?.read(&path).await.map_err(|failure| failure.0.on(&host.name))?;
        files.insert(path, text.into());
    }
    Ok(files)
}

/// Has a snapshot made in [`WORK_DIR`]: by the first member with quorum that can, or else by all, of which the
/// one with the newest data counts.
async fn newest<'a>(
    fleet: &Fleet,
    world: &World,
    members: &[(&'a Host, &HostState)],
) -> Result<(&'a Host, i64)> {
    let attempt = async |host: &Host, state: &HostState| {
        let remote = fleet.remote(&host.name)?;
        remote.clear(WORK_DIR).await?;
        if state.listens(ETCD_CLIENT_PORT) {
            let saved = remote.snapshot(host, &snapshot_in(WORK_DIR)).await;
            // The files of a member that takes writes cannot be copied.
            if saved.is_ok() || state.etcd_healthy || !state.has(&host.etcd_log_dir()) {
                return saved;
            }
        }
        remote
            .replay_all(host, &host.etcd_member_dir(), WORK_DIR)
            .await?
            .map_err(|log| Failure::new(log.join(" ")))
    };
    let has_quorum = members.iter().any(|(_, state)| state.etcd_healthy);
    let mut results = Vec::new();
    if has_quorum {
        for (host, state) in members.iter().filter(|(_, state)| state.etcd_healthy) {
            match attempt(host, state).await {
                Ok(revision) => return Ok((host, revision)),
                failed => results.push((*host, failed)),
            }
        }
    } else {
        results =
            join_all(members.iter().map(async |(host, state)| (*host, attempt(host, state).await))).await;
    }
    let saved = results.iter().filter_map(|(host, result)| Some((*host, *result.as_ref().ok()?)));
    let survivor = async |(host, revision): (&Host, i64)| {
        let (directory, remote) = (host.etcd_member_dir(), fleet.remote(&host.name).ok());
        let log = match remote.filter(|_| world.logs_compare()) {
            Some(remote) => remote.last_entry(&directory).await,
            None => None,
        };
        Survivor { host: host.name.clone(), directory, revision: Ok(revision), log }
    };
    let remains = Remains { survivors: join_all(saved.clone().map(survivor)).await, ..Remains::default() };
    let best = remains.best().and_then(|best| saved.clone().find(|(host, _)| host.name == best.host));
    best.ok_or_else(|| {
        let failed = results.iter().filter_map(|(host, result)| {
            Some(format!("{}: {}", host.name, result.as_ref().err()?.summary()))
        });
        Finding::error("backup.no-member", "no etcd host that was reached could give a snapshot")
            .with_all("saw", failed)
            .on_all(results.iter().map(|(host, _)| &host.name))
            .fix("make an etcd host reachable, or mend what one of them says")
            .into()
    })
}

async fn etcd_version(remote: &Remote, host: &Host) -> Option<String> {
    let printed =
        remote.run(command(["env", "ETCDCTL_API=3", &host.program("etcdctl"), "version"])).await.ok()?;
    printed.lines().find_map(|line| line.strip_prefix("etcdctl version: ")).map(String::from)
}

/// The version that runs, whatever the inventory says.
async fn kube_version(fleet: &Fleet, spec: &Spec, world: &World) -> Option<String> {
    let path = layout::manifest(layout::CONTROL_PLANE[0]);
    let (host, _) = world.reached(spec.control_planes()).find(|(_, state)| state.has(&path))?;
    let manifest = fleet.remote(&host.name).ok()?.read(&path).await.ok()?;
    let (_, tag) =
        manifest.lines().find_map(|line| line.trim().strip_prefix("image: "))?.rsplit_once(":v")?;
    tag.split(|c: char| c != '.' && !c.is_ascii_digit()).next().map(String::from)
}
