//! Reading backups. `backup-v1.tar` has a real snapshot of one key, and text in place of each certificate and key.

use std::io::Write;

use age::secrecy::ExposeSecret;
use kubeplant_core::world::backup::{Backup, Secret};
use kubeplant_core::world::credentials::Credential;
use kubeplant_engine::backup::{Destination, Recipients, open};

const V1: &[u8] = include_bytes!("backup-v1.tar");

async fn read(bytes: &[u8], identities: &[Secret]) -> Result<Backup, (&'static str, String)> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    open(file.path().to_str().unwrap(), identities).await.map_err(|failure| (failure.0.id, failure.0.message))
}

/// Where each file's bytes lie in the fixture.
fn members() -> Vec<(String, std::ops::Range<usize>)> {
    let mut tar = tar::Archive::new(V1);
    let member = |entry: tar::Entry<_>| {
        let start = entry.raw_file_position() as usize;
        (entry.path().unwrap().display().to_string(), start..start + entry.size() as usize)
    };
    tar.entries().unwrap().map(Result::unwrap).map(member).collect()
}

fn snapshot() -> &'static [u8] {
    &V1[members().into_iter().find(|(name, _)| name == "snapshot.db").unwrap().1]
}

#[tokio::test]
async fn format_1_opens() {
    let backup = read(V1, &[]).await.unwrap();
    let about = backup.about.as_ref().unwrap();
    assert_eq!(
        (&*about.host, about.revision, &*about.etcd_version, &*about.kube_version),
        ("node1", 2, "3.5.30", "1.34.3")
    );
    assert_eq!(backup.roots.len(), 4);
    assert_eq!(backup.roots[&Credential::ServiceAccount].key.expose(), "a stand-in for sa.key\n");
    assert_eq!(backup.encryption.as_ref().unwrap().expose(), "a stand-in for secrets_encryption.yaml\n");
    assert!(!format!("{backup:?}").contains("for sa.key") && !format!("{backup:?}").contains("for secrets"));

    let plain = read(snapshot(), &[]).await.unwrap();
    assert!(plain.about.is_none() && plain.roots.is_empty());
    assert_eq!(
        (plain.snapshot.sha256, plain.snapshot.size),
        (backup.snapshot.sha256, snapshot().len() as u64)
    );
}

#[tokio::test]
async fn a_change_or_a_cut_in_any_file_is_refused() {
    for (name, range) in members() {
        // The first is in the name in the file's header.
        for at in [range.start - 510, range.start, range.start.midpoint(range.end), range.end - 2] {
            let mut changed = V1.to_vec();
            changed[at] ^= 1;
            for bytes in [&changed, &V1[..at]] {
                let (id, message) = read(bytes, &[]).await.expect_err(&name);
                assert!(id == "backup.unreadable" && !message.contains("stand-in"), "{message}");
            }
        }
    }
    let mut changed = snapshot().to_vec();
    changed[9000] ^= 1;
    for bytes in [&changed, &snapshot()[..snapshot().len() - 32], &snapshot()[..4096 + 32], b""] {
        assert_eq!(read(bytes, &[]).await.unwrap_err().0, "backup.unreadable");
    }
}

#[tokio::test]
async fn a_later_format_is_named() {
    let at = V1.windows(12).position(|bytes| bytes == br#""version": 1"#).unwrap();
    let mut later = V1.to_vec();
    later[at + 11] = b'2';
    assert!(read(&later, &[]).await.unwrap_err().1.ends_with("format 2, which needs a newer kubeplant"));
}

#[tokio::test]
#[allow(deprecated, reason = "X25519 is the kind of key that most users of age have")]
async fn an_encrypted_backup_needs_its_identity_and_its_last_byte() {
    let [own, other] = [(); 2].map(|()| age::x25519::Identity::generate());
    let sealed = age::encrypt(&own.to_public(), V1).unwrap();
    let keys = [other, own].map(|key| Secret::from(key.to_string().expose_secret().to_owned()));
    assert_eq!(read(&sealed, &keys).await.unwrap().roots, read(V1, &[]).await.unwrap().roots);
    assert_eq!(read(&sealed, &[]).await.unwrap_err().0, "backup.locked");
    assert_eq!(read(&sealed, &keys[..1]).await.unwrap_err().0, "backup.locked");
    assert_eq!(read(&sealed[..sealed.len() - 1], &keys).await.unwrap_err().0, "backup.unreadable");

    let mistaken = Recipients::read(&[keys[0].expose().into()], &[]).err().unwrap().0;
    assert!(mistaken.id == "backup.bad-key" && !format!("{mistaken:?}").contains("AGE-SECRET"));
}

#[test]
fn nothing_is_overwritten_unasked_and_no_draft_is_left() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("backup");
    std::fs::write(&path, "earlier").unwrap();
    assert_eq!(Destination::new(&path, false).err().unwrap().0.id, "backup.exists");
    assert_eq!(Destination::new(directory.path(), true).err().unwrap().0.id, "backup.unwritable");
    drop(Destination::new(&path, true).unwrap());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "earlier");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}
