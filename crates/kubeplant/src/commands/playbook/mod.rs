//! `playbook`: does what one of Kubespray's playbooks does, given ansible-playbook's command line.

mod inputs;
mod name;
mod recover;

use clap::Args;
use kubeplant_core::Finding;
use kubeplant_core::plan::{Limit, Selection};
use kubeplant_core::spec::{CONTROL_PLANE, ETCD, KUBE_NODE};
use kubeplant_inventory::Config;

use self::inputs::Inputs;
use self::name::Playbook;
use super::{apply, remove_node, reset};
use crate::Outcome;
use crate::cli::Changing;
use crate::output::Output;
use crate::project::Project;

#[derive(Args)]
pub struct PlaybookArgs {
    /// cluster.yml, scale.yml, upgrade-cluster.yml, remove-node.yml, reset.yml or recover-control-plane.yml. The file
    /// need not exist
    playbook: String,
    /// Run only these parts
    #[arg(short, long, value_delimiter = ',')]
    tags: Vec<String>,
    /// Leave out these parts
    #[arg(long, value_delimiter = ',', value_name = "TAGS")]
    skip_tags: Vec<String>,
    /// Show the plan, with diffs, before it runs
    #[arg(short = 'D', long)]
    diff: bool,
    /// Only check the inventory, and touch no network
    #[arg(long)]
    syntax_check: bool,
    /// Always so: facts are gathered on every run
    #[arg(long)]
    flush_cache: bool,
    #[command(flatten)]
    changing: Changing,
}

pub async fn run(args: &PlaybookArgs, output: &Output) -> Outcome {
    let playbook = Playbook::named(&args.playbook).map_err(|finding| output.reject(*finding))?;
    let mut project = Project::to_change(&args.changing, output)?;
    let selection = selection(playbook, args, &project.config).map_err(|finding| output.reject(*finding))?;
    (project.course.selection, project.course.shows_plan) = (selection, args.diff);
    if args.syntax_check {
        return apply::check(&project, true).await;
    }
    let inputs = Inputs::read(&project)?;
    // Kubespray asks only before it removes something.
    let yes = args.changing.yes;
    match playbook {
        Playbook::Facts => {
            output.conclude("There is nothing to do: facts are gathered on every run.");
            Ok(())
        }
        Playbook::Upgrade => {
            if !project.course.selection.is_open() {
                spare_the_system(&mut project, &inputs);
            }
            apply::apply(&project, true).await
        }
        Playbook::Cluster | Playbook::Scale => {
            if playbook == Playbook::Scale {
                project.limit = workers(&project)?;
            }
            spare_the_system(&mut project, &inputs);
            project.course.keeps_versions = !inputs.upgrade_cluster_setup;
            project.course.overrule =
                Some(|settings| (settings.drain_nodes, settings.system_upgrade) = (false, false));
            apply::apply(&project, true).await
        }
        Playbook::RemoveNode if inputs.node.is_empty() => {
            let finding = Finding::error("playbook.input", "remove-node.yml needs the variable node");
            Err(output.reject(finding.fix("pass -e node=HOST")))
        }
        Playbook::RemoveNode => {
            remove_node::remove_node(&project, &inputs.node, yes || inputs.skip_confirmation).await
        }
        Playbook::Reset if !inputs.node.is_empty() && project.args.limit.is_none() => {
            let finding =
                Finding::error("playbook.input", "reset.yml would wipe every host, whatever node says");
            Err(output.reject(finding.fix("use --limit or remove-node.yml for some hosts, or take node out")))
        }
        Playbook::Reset if inputs.reset_confirmation == Some(false) => {
            let finding = Finding::error("run.unconfirmed", "reset_confirmation is not yes");
            Err(output.stop(finding.fix("pass -e reset_confirmation=yes")))
        }
        Playbook::Reset => reset::reset(&project, yes || inputs.reset_confirmation.is_some()).await,
        Playbook::Recover => {
            spare_the_system(&mut project, &inputs);
            super::etcd::refuse_external(&project)?;
            recover::run(&mut project, inputs.etcd_snapshot).await
        }
    }
}

fn selection(playbook: Playbook, args: &PlaybookArgs, config: &Config) -> Result<Selection, Box<Finding>> {
    let (tags, skipped) =
        ([&config.run_tags[..], &args.tags].concat(), [&config.skip_tags[..], &args.skip_tags].concat());
    let has_parts = matches!(playbook, Playbook::Cluster | Playbook::Scale | Playbook::Upgrade);
    match tags.iter().filter(|tag| *tag != "all").chain(&skipped).next() {
        Some(tag) if !has_parts => {
            let message = format!("the tag {tag} is not supported: {} runs only as a whole", args.playbook);
            Err(Finding::error("playbook.tag-unsupported", message).fix("leave it out").into())
        }
        _ => Selection::from_tags(&tags, &skipped),
    }
}

/// Only a whole upgrade-cluster.yml upgrades the hosts' packages.
fn spare_the_system(project: &mut Project, inputs: &Inputs) {
    project.course.overrule = Some(|settings| settings.system_upgrade = false);
    if inputs.system_upgrade {
        let note = Finding::note("playbook.variable-unused", "system_upgrade has no effect in this run");
        project.output.finding(note.fix("run upgrade-cluster.yml without --tags for it"));
    }
}

/// The hosts in `--limit` that are workers and nothing else.
fn workers(project: &Project) -> Outcome<Limit> {
    let core = [CONTROL_PLANE, ETCD].map(|group| project.inventory.members(group)).concat();
    let mut workers = project.inventory.members(KUBE_NODE);
    workers.retain(|host| {
        !core.contains(host) && project.limit.hosts.as_ref().is_none_or(|hosts| hosts.contains(*host))
    });
    if workers.is_empty() {
        let finding = Finding::error("playbook.input", "scale.yml is for workers, and the run has none");
        return Err(project.output.reject(finding.fix("run cluster.yml for control planes and etcd hosts")));
    }
    Ok(Limit::to(workers))
}
