//! Backups of etcd: the file, taking one, and trying the data that a failure has left.

mod format;
mod member;
mod seal;
mod survivors;
mod take;
mod wal;

use std::fs::File;
use std::io::{self, BufReader, Write};

use kubeplant_core::world::backup::{Backup, Root, Secret, Snapshot};
use kubeplant_core::world::credentials::{Credential, ROOTS};
use kubeplant_core::{Finding, layout, sha256};

pub use self::seal::{Recipients, identities};
pub use self::survivors::{answering, survivors};
pub use self::take::{Destination, take};
use crate::failure::{Failure, Result};
use crate::local::blocking;
use crate::pki;

/// Reads a backup or a plain snapshot to its end, and checks all of it.
pub async fn open(file: &str, identities: &[Secret]) -> Result<Backup> {
    let (file, identities) = (file.to_owned(), identities.to_vec());
    blocking(move || read(&file, &identities, &mut io::sink())).await
}

/// The same, while the snapshot goes to `sink`.
fn read(file: &str, identities: &[Secret], sink: &mut dyn Write) -> Result<Backup> {
    let unreadable = |error: io::Error| -> Failure {
        let finding = Finding::error("backup.unreadable", format!("{file} cannot be restored: {error}"));
        finding.fix("use another copy of it or another backup; for a later format, a newer kubeplant").into()
    };
    let input = BufReader::new(File::open(file).map_err(unreadable)?);
    let plain = seal::open(input, identities).map_err(|error| match error {
        seal::Error::Damaged(error) => unreadable(error),
        seal::Error::Locked => {
            let finding =
                Finding::error("backup.locked", format!("{file} is encrypted, and no identity opens it"));
            finding.fix("pass the file with its age identity as --identity").into()
        }
    })?;
    let format::Contents { about, files, sha256: sum, size } =
        format::read(plain, sink).map_err(unreadable)?;
    let root = |credential: Credential| {
        // In the middle of a rotation the file has two authorities, of which the first belongs to the key.
        let text = files.get(&credential.public_path())?.expose();
        let public = text.split_inclusive("-----END CERTIFICATE-----\n").next()?.to_owned();
        let identity =
            pki::summarize(public.as_bytes()).map_or_else(|_| sha256(&public), |summary| summary.fingerprint);
        let key = files.get(&credential.key_path())?.clone();
        Some((credential, Root { identity, public, key }))
    };
    Ok(Backup {
        snapshot: Snapshot { file: file.to_owned(), identities: identities.to_vec(), sha256: sum, size },
        about,
        roots: [Credential::KubeadmEtcdCa].into_iter().chain(ROOTS).filter_map(root).collect(),
        encryption: files.get(layout::ENCRYPTION_CONFIG).cloned(),
        node_record: files.get(layout::NODE_RECORD).map(|text| text.expose().to_owned()),
    })
}
