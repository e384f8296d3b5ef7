//! Commands and flags. Those that Ansible has too mean what they mean there.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

const EXIT_STATUS: &str = "Exit status: 0 done or healthy; 1 failed after changes began; 2 bad usage or inventory; \
3 refused, no host changed; 4 status or doctor found a fault, certs list did not reach a host, or plan --exit-code \
found changes or could not read etcd or the API.";

/// Builds and runs Kubernetes clusters over SSH, from a Kubespray inventory.
#[derive(Parser)]
#[command(version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// With json, standard output is one object a line
    #[arg(long, global = true, value_enum, default_value_t = Format::Text)]
    pub output: Format,
    /// Show each action as it begins
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// Write a timeline of the run, which Perfetto opens
    #[arg(long, global = true, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter inventory
    Init {
        /// Each is [NAME=][USER@]ADDRESS[:PORT]. The first three, or the first of fewer, run the control plane
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
        /// The directory to write. It must be new or empty
        #[arg(short, long, default_value = "inventory", value_name = "DIR")]
        inventory: PathBuf,
    },
    /// Print what `ansible-inventory --list` prints
    #[command(mut_arg("bundle", |bundle| bundle.hide(true)))]
    Inventory {
        #[command(flatten)]
        common: Common,
        /// Print all groups and hosts, with their variables
        #[arg(long, required = true, conflicts_with = "bundle")]
        list: bool,
        /// Evaluate templates
        #[arg(long)]
        render: bool,
        /// Show vault values and passwords
        #[arg(long)]
        show_secrets: bool,
    },
    /// Find all that can be known to be wrong, without changing a host
    Check {
        #[command(flatten)]
        common: Common,
        /// Look only at the inventory, and touch no network
        #[arg(long)]
        offline: bool,
    },
    /// Show what apply would change, with diffs
    Plan {
        #[command(flatten)]
        common: Common,
        /// Exit with status 4 when there are changes
        #[arg(long)]
        exit_code: bool,
    },
    /// Check, then make the cluster match the inventory
    Apply(Changing),
    /// Gather all that the inventory downloads into one file, for `apply --bundle`
    #[command(mut_arg("bundle", |bundle| bundle.hide(true)), mut_arg("limit", |limit| limit.hide(true)))]
    Bundle {
        /// The file to write. It must be new
        #[arg(conflicts_with_all = ["bundle", "limit"])]
        file: PathBuf,
        /// The hosts' architectures
        #[arg(long, value_delimiter = ',', default_value = "amd64", value_parser = ["amd64", "arm64"])]
        architecture: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Show the cluster's health at a glance
    Status(Common),
    /// Find the cause of what is wrong with a cluster, without changing it
    Doctor {
        #[command(flatten)]
        common: Common,
        /// Also write the facts, findings and logs to a file, with secrets removed
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        /// Run the rules on such a file, and touch no network
        #[arg(long, value_name = "FILE", conflicts_with_all = ["report", "inventory", "extra_vars", "limit"])]
        from: Option<PathBuf>,
    },
    /// Print an admin kubeconfig that works from this machine
    Kubeconfig(Common),
    /// Drain hosts, take them out of etcd and the API, and wipe them
    RemoveNode {
        /// A host or a pattern of the inventory's, or a Node or an etcd member's address that has left it
        #[arg(required = true, value_name = "HOST", conflicts_with = "limit")]
        hosts: Vec<String>,
        #[command(flatten)]
        changing: Changing,
    },
    /// List or renew the cluster's certificates, or replace its authorities
    #[command(subcommand)]
    Certs(Certs),
    /// Keep a copy of etcd's data and the certificate authorities, then wipe the hosts
    Reset(Changing),
    /// Back up, restore, repair or defragment etcd
    #[command(subcommand)]
    Etcd(crate::commands::etcd::Command),
    /// Take the command line of ansible-playbook, for one of Kubespray's playbooks
    #[command(args_override_self = true)]
    Playbook(crate::commands::playbook::PlaybookArgs),
    /// Describe a variable, or the id of a finding
    Explain(Topic),
    /// Print the script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    Man {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Certs {
    /// Show each certificate, and when it runs out
    List(Common),
    /// Issue the certificates anew, also when they have run out and the API is down
    Renew(Changing),
    /// Replace the certificate authorities and all certificates, while the cluster serves
    #[command(mut_arg("limit", |limit| limit.hide(true)))]
    RotateCa(Changing),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Topic {
    /// A variable of kubeplant's, Kubespray's or Ansible's, or the id of a finding
    pub name: Option<String>,
    /// Print a JSON Schema of group_vars and host_vars files, for editors
    #[arg(long)]
    pub schema: bool,
    /// Print the reference of all settings, in Markdown
    #[arg(long)]
    pub reference: bool,
    /// Print the page on all findings, in Markdown
    #[arg(long)]
    pub troubleshooting: bool,
}

#[derive(Args)]
pub struct Changing {
    #[command(flatten)]
    pub common: Common,
    /// Do not ask before changing hosts
    #[arg(short, long)]
    pub yes: bool,
    /// Show the plan, with diffs, and change nothing
    #[arg(short = 'C', long)]
    pub check: bool,
}

#[derive(Args, Clone)]
pub struct Common {
    /// An inventory: a file, a directory, a script or a comma-separated list of hosts
    #[arg(short, long, visible_alias = "inventory-file", value_name = "SOURCE")]
    pub inventory: Vec<String>,
    /// Variables that win over all others: key=value, YAML, JSON or @FILE
    #[arg(short, long, value_name = "VARS")]
    pub extra_vars: Vec<String>,
    /// Work only on the hosts that match this pattern
    #[arg(short, long, value_name = "PATTERN")]
    pub limit: Option<String>,
    /// Go on in spite of the findings with this id; ID:VARIABLE waives one setting
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Take every file, image and manifest from this file of `kubeplant bundle`, and ask no server
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    /// A file or script that gives the vault's password
    #[arg(long, visible_alias = "vault-pass-file", value_name = "FILE", help_heading = "Vault")]
    pub vault_password_file: Vec<String>,
    /// A vault identity: LABEL@FILE or LABEL@prompt
    #[arg(long, value_name = "ID", help_heading = "Vault")]
    pub vault_id: Vec<String>,
    /// Ask for the vault's password
    #[arg(short = 'J', long, visible_alias = "ask-vault-password", help_heading = "Vault")]
    pub ask_vault_pass: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// With local, a host is this machine
    #[arg(short = 'c', long = "connection", value_parser = ["ssh", "smart", "local"], value_name = "TYPE")]
    pub kind: Option<String>,
    /// Log in as this user
    #[arg(short, long)]
    pub user: Option<String>,
    /// Become root with sudo. That is always done when the login is not root
    #[arg(short, long = "become")]
    pub become_root: bool,
    /// The user to become
    #[arg(long, value_parser = ["root"], value_name = "USER")]
    pub become_user: Option<String>,
    /// How to become root
    #[arg(long, value_parser = ["sudo"], value_name = "METHOD")]
    pub become_method: Option<String>,
    /// Ask for the SSH password
    #[arg(short = 'k', long)]
    pub ask_pass: bool,
    /// Ask for sudo's password
    #[arg(short = 'K', long)]
    pub ask_become_pass: bool,
    /// Log in with this key
    #[arg(long, visible_alias = "key-file", value_name = "FILE")]
    pub private_key: Option<String>,
    /// More options for ssh
    #[arg(long, allow_hyphen_values = true, value_name = "ARGS")]
    pub ssh_common_args: Option<String>,
    /// More options for ssh, after those
    #[arg(long, allow_hyphen_values = true, value_name = "ARGS")]
    pub ssh_extra_args: Option<String>,
    /// How many logins may be under way at once [default: 64]. Above 48, also how many workers `check` holds
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..))]
    pub forks: Option<u32>,
    /// How many seconds a host has to answer [default: 10]
    #[arg(short = 'T', long, value_name = "SECONDS")]
    pub timeout: Option<u16>,
    /// A directory with agents for other architectures, named kubeplant-agent-x86_64 or kubeplant-agent-aarch64
    #[arg(long, value_name = "DIR")]
    pub agent_dir: Option<PathBuf>,
}
