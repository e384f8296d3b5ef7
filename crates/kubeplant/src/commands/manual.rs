//! Shell completions and manual pages, made from the command line's own description.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use kubeplant_core::Finding;
use serde_json::json;

use crate::Outcome;
use crate::cli::Cli;
use crate::output::Output;

pub fn completions(shell: Shell, output: &Output) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubeplant", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.document(&script, || json!({"type": "completions", "content": script}));
    Ok(())
}

pub fn pages(directory: &Path, output: &Output) -> Outcome {
    let written =
        std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(Cli::command(), directory));
    written.map_err(|error| {
        let message = format!("cannot write the pages to {}: {error}", directory.display());
        output.reject(Finding::error("usage.unwritable", message).fix("name another directory"))
    })
}
