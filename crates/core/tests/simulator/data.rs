//! A member's data, as text: `CONTENT@REVISION`.

use kubeplant_core::layout::*;
use kubeplant_core::plan::Stage;

use crate::host::{Host, Life};

const STAGING: &str = "/var/lib/etcd/kubeplant-staging";

pub fn parse(data: &str) -> Option<(&str, i64)> {
    let (content, revision) = data.split_once('@')?;
    Some((content, revision.parse().unwrap()))
}

pub fn stage(host: &mut Host, stage: &Stage) {
    assert!(host.has(STAGING) && host.has("/usr/local/bin/etcdutl"));
    let snapshot = format!("{STAGING}/snapshot.db");
    match stage {
        // A modelled snapshot's digest is its data.
        Stage::Upload(file) => host.write(&snapshot, &file.sha256, 0o600, None),
        Stage::Replay(directory) => {
            assert_eq!(host.life(ETCD_UNIT), Life::Stopped, "etcd's data is read while it changes");
            let data = host.text(&format!("{directory}/wal")).unwrap().to_owned();
            host.write(&snapshot, &data, 0o600, None);
        }
        Stage::Unpack { name, peer_url, revision } => {
            assert_eq!(host.tree(STAGING).len(), 2, "etcdutl wants an empty directory");
            let (content, was) = parse(host.text(&snapshot).unwrap()).unwrap();
            let data = format!("{content}@{}", if *revision > was { *revision } else { was + 1_000_000_000 });
            host.write(&format!("{STAGING}/member/wal"), &data, 0o600, None);
            host.write(&format!("{STAGING}/member/unstarted"), &format!("{name}={peer_url}"), 0o600, None);
        }
    }
}
