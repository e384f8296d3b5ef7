use std::fs::File;
use std::os::fd::AsFd;

use kubeplant_protocol::wire::SILENCE;

fn main() -> std::io::Result<()> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    std::env::set_current_dir("/")?;
    let input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    kubeplant_agent::serve(input, output, SILENCE)
}
