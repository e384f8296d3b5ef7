//! The command line: the only crate that prints.
//!
//! `cli` parses the arguments, and `commands` has what each does. A command loads a `project`, the inventory
//! with the `course` that the flags set, and opens a `session` with the hosts. There `checks` lead to a plan,
//! which the session confirms and runs. `check` takes many workers in `waves`. All that is printed goes through
//! `output`.

mod checks;
mod cli;
mod commands;
mod course;
mod output;
mod project;
mod session;
mod waves;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::Output;

/// The exit status. Any may end a command early, as its error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    /// Failed after changes began.
    Failed = 1,
    /// Bad usage or inventory.
    Usage = 2,
    /// Refused, with no host changed.
    Refused = 3,
    /// A fault or a pending change was found.
    Found = 4,
}

type Outcome<T = ()> = Result<T, Exit>;

fn main() -> ExitCode {
    if let Some(code) = kubeplant_engine::ssh::askpass() {
        return code;
    }
    let cli = cli::Cli::parse_from(arguments());
    let output = Output::new(cli.output, cli.verbose > 0);
    if let Some(Err(exit)) = cli.trace.map(|path| output.trace_to(&path)) {
        output.summary(exit);
        return ExitCode::from(exit as u8);
    }
    let exit = match tokio::runtime::Builder::new_multi_thread().enable_all().build() {
        Ok(runtime) => {
            let exit = runtime.block_on(run(cli.command, &output));
            // A prompt may still be reading the terminal.
            runtime.shutdown_background();
            exit
        }
        Err(error) => {
            output.stop(kubeplant_core::Finding::error("run.failed", format!("cannot start: {error}")))
        }
    };
    output.summary(exit);
    ExitCode::from(exit as u8)
}

/// Under the name of Ansible's program, kubeplant is its own `playbook`: Vagrant can be given only a program to run.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let name = arguments.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if matches!(name, Some("ansible-playbook" | "kubeplant-playbook")) {
        arguments.insert(1, "playbook".into());
    }
    arguments
}

async fn run(command: cli::Command, output: &Output) -> Exit {
    let interrupt = async {
        let (Ok(mut interrupt), Ok(mut terminate)) =
            (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        else {
            return std::future::pending().await;
        };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    tokio::select! {
        outcome = commands::run(command, output) => outcome.err().unwrap_or(Exit::Done),
        () = interrupt => {
            let finding = kubeplant_core::Finding::error("run.interrupted", "the run was interrupted");
            output.stop(finding.fix("run the same command again; it goes on from here"))
        }
    }
}
