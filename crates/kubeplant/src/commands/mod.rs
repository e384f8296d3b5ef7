//! One file a command.

mod apply;
mod doctor;
mod explain;
mod init;
mod inventory;
mod kubeconfig;
mod reset;
mod status;

use crate::Outcome;
use crate::cli::Command;
use crate::output::Output;
use crate::project::Project;

pub async fn run(command: Command, output: &Output) -> Outcome {
    match command {
        Command::Init { hosts, inventory } => init::init(&hosts, &inventory, output),
        Command::Inventory { common, list: _, render, show_secrets } => {
            inventory::list(&common, output, render, show_secrets)
        }
        Command::Check { common, offline } => apply::check(&Project::load(&common, output)?, offline).await,
        Command::Plan { common, exit_code } => apply::plan(&Project::load(&common, output)?, exit_code).await,
        Command::Apply(args) => apply::apply(&Project::load(&args.common, output)?, args.yes).await,
        Command::Status(common) => status::status(&Project::load(&common, output)?).await,
        Command::Doctor { common, from: Some(file), .. } => doctor::replay(&file, &common.ignore, output),
        Command::Doctor { common, report, .. } => {
            doctor::doctor(&Project::load(&common, output)?, report.as_deref()).await
        }
        Command::Kubeconfig(common) => kubeconfig::kubeconfig(&Project::load(&common, output)?).await,
        Command::Reset(args) => reset::reset(&Project::load(&args.common, output)?, args.yes).await,
        Command::Explain(topic) => explain::explain(&topic, output),
    }
}
