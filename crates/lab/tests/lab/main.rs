//! The lab on real hosts, without Kubernetes. These tests need root.

mod access;
mod crashes;
mod faults;
mod hosts;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use kubeplant_lab::Lab;

/// A name that another checkout's tests do not use at the same time.
fn name(test: &str) -> String {
    format!("{test}-{}", std::process::id())
}

/// Removes a lab that outlives its process, also when the test fails.
struct Cleanup(String);

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _ = Lab::remove(&self.0);
    }
}

fn cli(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubeplant-lab"));
    command.args(arguments).stdin(Stdio::null());
    command
}

fn stdout(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The standard error of a command that has to fail.
fn refusal(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(!output.status.success(), "{command:?} succeeded");
    Ok(String::from_utf8(output.stderr)?)
}
