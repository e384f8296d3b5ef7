//! A host that is a virtual machine: Debian's own kernel under QEMU's software emulation.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::site::Site;
use crate::system;

pub const BOOT: &str = include_str!("../shell/machine-boot.sh");

/// `dir` holds the files that set the host apart from the others.
pub fn make_disk(dir: &Path, product: &Path, address: Ipv4Addr, gateway: Ipv4Addr) -> Result<()> {
    system::link(product, &dir.join("machine"))?;
    let mut script = system::tool("bash");
    script.args(["-c", include_str!("../shell/machine-disk.sh"), "disk"]).arg(dir);
    script.args([address.to_string(), gateway.to_string()]);
    system::run("make the disk of a virtual machine", &mut script).map(drop)
}

/// The arguments that the caller adds are quoted on their way, as ssh would join them with spaces.
pub fn command(site: &Site, address: Ipv4Addr, program: &OsStr) -> Command {
    let script = r#"exec ssh -F "$0" -o ConnectTimeout=30 -o ServerAliveInterval=20 "$1" "cd /; set -- ${*@Q}; shift; \"\$@\"""#;
    let mut command = site.namespace().command("bash");
    command.args(["-c", script]).arg(site.path("ssh_config")).arg(address.to_string()).arg(program);
    command.env_clear().env("PATH", system::PATH);
    command
}
