//! `etcd backup`: needs one etcd host and one control plane, and nothing that runs on them.

use std::path::PathBuf;

use clap::Args;
use kubeplant_core::rules;
use kubeplant_engine::backup::{Destination, Recipients, take};
use serde_json::json;

use crate::commands::unseen_as_warnings;
use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

#[derive(Args, Default)]
pub struct BackupArgs {
    /// The file to write on this machine
    pub file: PathBuf,
    /// Replace the file if it is there
    #[arg(long)]
    pub force: bool,
    /// Encrypt the file for this age recipient
    #[arg(short, long, value_name = "KEY")]
    pub recipient: Vec<String>,
    /// Encrypt the file for the age recipients in this file, one a line
    #[arg(short = 'R', long, value_name = "FILE")]
    pub recipients_file: Vec<String>,
}

pub async fn backup(project: &Project<'_>, args: &BackupArgs) -> Outcome {
    let output = project.output;
    let recipients = Recipients::read(&args.recipient, &args.recipients_file)
        .map_err(|failure| output.reject(*failure.0))?;
    let destination =
        Destination::new(&args.file, args.force).map_err(|failure| output.reject(*failure.0))?;
    with_hosts(project, Needs::Layout, Some("etcd backup"), async |session| {
        let view = session.look().await?;
        let mut findings = unseen_as_warnings(&view);
        findings.extend(rules::before_backup(&view.spec, &view.world, &project.limit));
        project.judge(findings, Exit::Refused)?;

        output.busy("taking the snapshot");
        let taken =
            take(&session.fleet, &view.spec, &view.world, &project.limit, recipients, destination).await;
        let backup = taken.map_err(|failure| output.stop(*failure.0))?;
        let (file, size) = (args.file.display().to_string(), backup.snapshot.size);
        output.document("", || {
            let mut event = json!({"type": "backup", "file": file, "snapshot_bytes": size});
            for (name, value) in json!(backup.about).as_object().into_iter().flatten() {
                event[name] = value.clone();
            }
            event
        });
        let about = backup.about.map(|about| about.to_string()).unwrap_or_default();
        output.conclude(format!("Wrote {file} ({} MB): {about}.", size.div_ceil(1 << 20)));
        Ok(())
    })
    .await
}
