//! `etcd restore`: puts a backup's data and keys in place, then goes on as `apply`.

use clap::Args;
use kubeplant_core::world::backup::{Backup, Secret};
use kubeplant_core::world::encryption;
use kubeplant_core::{Finding, plan, rules};
use kubeplant_engine::{Failure, backup};

use super::scene::{self, Lost};
use crate::commands::apply::converge;
use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

#[derive(Args, Default)]
pub struct RestoreArgs {
    /// A backup or a plain snapshot of etcd, on this machine
    pub file: String,
    /// A file with an age identity that opens it
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<String>,
    /// Another backup of the same cluster, for the keys that the file lacks
    #[arg(long, value_name = "FILE")]
    pub keys_from: Option<String>,
    #[command(flatten)]
    pub lost: Lost,
}

/// Also returns the encryption keys of `--keys-from`. They may be older than the hosts', so they come last.
async fn open(args: &RestoreArgs) -> Result<(Backup, Option<Secret>), Failure> {
    let identities = backup::identities(&args.identity)?;
    let mut backup = backup::open(&args.file, &identities).await?;
    let Some(file) = &args.keys_from else { return Ok((backup, None)) };
    let other = backup::open(file, &identities).await?;
    for (credential, root) in other.roots {
        if backup.roots.entry(credential).or_insert(root.clone()).identity != root.identity {
            let finding =
                Finding::error("restore.other-cluster", format!("{file} has other keys than {}", args.file));
            return Err(finding.fix("name a backup of the same cluster with --keys-from").into());
        }
    }
    backup.node_record = backup.node_record.or(other.node_record);
    Ok((backup, other.encryption))
}

pub async fn restore(project: &Project<'_>, args: &RestoreArgs, yes: bool) -> Outcome {
    let output = project.output;
    output.busy(&format!("checking {}", args.file));
    let (mut backup, spare_keys) = open(args).await.map_err(|failure| output.stop(*failure.0))?;
    let what = backup.about.as_ref().map_or(args.file.clone(), |about| format!("{} ({about})", args.file));
    with_hosts(project, Needs::Everything, Some("etcd restore"), async |session| {
        let gone = args.lost.leave_out(session).await?;
        let mut view = scene::look(session).await?;
        if backup.encryption.is_none() && encryption::holders(&view.spec, &view.world).is_empty() {
            backup.encryption = spare_keys;
        }
        let mut findings = std::mem::take(&mut view.findings);
        findings.extend(rules::before_restore(&view.spec, &view.world, &project.limit, &backup, &gone));
        if view.world.is_restoring(&view.spec, &backup.snapshot) {
            let note = Finding::note(
                "restore.resumed",
                "etcd serves from this backup already, so its restore goes on from there",
            );
            findings
                .push(note.fix("nothing; once it has finished, the same command restores the backup anew"));
        }
        project.judge(findings, Exit::Refused)?;

        let plan = plan::restore(&view.spec, &view.world, &project.limit, &backup);
        session.confirm(&plan, yes, &format!("Replace all of the cluster's data with {what}?")).await?;
        session.run(&view, &plan).await?;
        scene::warn_of(session, &gone);
        converge(session, yes).await?;
        output.conclude(format!("The cluster runs from {what}."));
        Ok(())
    })
    .await
}
