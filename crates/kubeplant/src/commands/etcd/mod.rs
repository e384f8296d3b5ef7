//! The commands on etcd's data.

mod backup;
mod defrag;
mod recover;
mod restore;
mod scene;

use clap::Subcommand;

pub use self::backup::{BackupArgs, backup};
pub use self::recover::recover;
pub use self::restore::{RestoreArgs, restore};
pub use self::scene::Lost;
use kubeplant_core::rules;
use kubeplant_core::spec::Variables;

use crate::Outcome;
use crate::cli::{Changing, Common};
use crate::output::Output;
use crate::project::Project;

#[derive(Subcommand)]
pub enum Command {
    /// Write a snapshot of etcd and the cluster's keys to one file
    Backup {
        #[command(flatten)]
        args: BackupArgs,
        #[command(flatten)]
        common: Common,
    },
    /// Rebuild the cluster from a backup or a plain snapshot, on the same hosts or on blank ones
    Restore {
        #[command(flatten)]
        args: RestoreArgs,
        #[command(flatten)]
        changing: Changing,
    },
    /// Repair a lost member or a lost quorum from the best survivor
    Recover {
        #[command(flatten)]
        lost: Lost,
        #[command(flatten)]
        changing: Changing,
    },
    /// Give back the free space in each member's database, one at a time
    #[command(alias = "defragment")]
    Defrag(Changing),
}

/// The `apply` that ends a restore or a recovery upgrades no packages, and reboots nothing.
fn to_mend<'a>(changing: &'a Changing, output: &'a Output) -> Outcome<Project<'a>> {
    let mut project = Project::to_change(changing, output)?;
    project.course.overrule = Some(|settings| settings.system_upgrade = false);
    managed(project)
}

/// Refuses an external etcd before any host or file is touched.
pub fn refuse_external(project: &Project) -> Outcome {
    let systems = Default::default();
    let (spec, _) = Variables::new(&project.inventory, &systems).spec();
    spec.as_ref()
        .and_then(rules::refuse_external)
        .map_or(Ok(()), |finding| Err(project.output.reject(finding)))
}

fn managed(project: Project) -> Outcome<Project> {
    refuse_external(&project).map(|()| project)
}

pub async fn run(command: Command, output: &Output) -> Outcome {
    match command {
        Command::Backup { args, common } => backup(&managed(Project::load(&common, output)?)?, &args).await,
        Command::Restore { args, changing } => {
            restore(&to_mend(&changing, output)?, &args, changing.yes).await
        }
        Command::Defrag(changing) => {
            defrag::defrag(&managed(Project::to_change(&changing, output)?)?, changing.yes).await
        }
        Command::Recover { lost, changing } => {
            recover(&to_mend(&changing, output)?, &lost, changing.yes).await
        }
    }
}
