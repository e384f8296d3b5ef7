//! One module for each command, or for a few that belong together.

mod apply;
mod bundle;
mod certs;
mod doctor;
pub mod etcd;
mod explain;
mod init;
mod inventory;
mod kubeconfig;
mod manual;
pub mod playbook;
mod remove_node;
mod reset;
mod status;

use kubeplant_core::{Findings, Severity};

use crate::Outcome;
use crate::cli::{Certs, Command};
use crate::output::Output;
use crate::project::Project;
use crate::session::View;

pub async fn run(command: Command, output: &Output) -> Outcome {
    match command {
        Command::Init { hosts, inventory } => init::init(&hosts, &inventory, output),
        Command::Inventory { common, list: _, render, show_secrets } => {
            inventory::list(&common, output, render, show_secrets)
        }
        Command::Check { common, offline } => apply::check(&Project::load(&common, output)?, offline).await,
        Command::Plan { common, exit_code } => apply::plan(&Project::load(&common, output)?, exit_code).await,
        Command::Apply(args) => apply::apply(&Project::to_change(&args, output)?, args.yes).await,
        Command::Bundle { file, architecture, common } => {
            bundle::bundle(&file, &architecture, &common, output).await
        }
        Command::Status(common) => status::status(&Project::load(&common, output)?).await,
        Command::Doctor { common, from: Some(file), .. } => doctor::replay(&file, &common.ignore, output),
        Command::Doctor { common, report, .. } => {
            doctor::doctor(&Project::load(&common, output)?, report.as_deref()).await
        }
        Command::Kubeconfig(common) => kubeconfig::kubeconfig(&Project::load(&common, output)?).await,
        Command::RemoveNode { hosts, changing } => {
            remove_node::remove_node(&Project::to_change(&changing, output)?, &hosts, changing.yes).await
        }
        Command::Certs(Certs::List(common)) => certs::list(&Project::load(&common, output)?).await,
        Command::Certs(Certs::Renew(args)) => {
            certs::renew(&Project::to_change(&args, output)?, args.yes).await
        }
        Command::Certs(Certs::RotateCa(args)) => {
            certs::rotate(&Project::to_change(&args, output)?, args.yes).await
        }
        Command::Reset(args) => reset::reset(&Project::to_change(&args, output)?, args.yes).await,
        Command::Etcd(command) => etcd::run(command, output).await,
        Command::Playbook(args) => playbook::run(&args, output).await,
        Command::Explain(topic) => explain::explain(&topic, output),
        Command::Completions { shell } => manual::completions(shell, output),
        Command::Man { directory } => manual::pages(&directory, output),
    }
}

/// The hosts that were not observed, for a command whose own rules say which hosts it needs.
fn unseen_as_warnings(view: &View) -> Findings {
    view.findings.clone().into_iter().map(|finding| finding.at_most(Severity::Warning)).collect()
}
