//! Builds the agent that kubeplant carries, or takes prebuilt ones from `KUBEPLANT_AGENT_DIR`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A directory with `kubeplant-agent-x86_64`, `kubeplant-agent-aarch64` or both.
const PREBUILT: &str = "KUBEPLANT_AGENT_DIR";

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let agents = match env::var_os(PREBUILT).filter(|directory| !directory.is_empty()) {
        Some(directory) => prebuilt(&workspace.join(directory))?,
        None if env::var("CARGO_CFG_TARGET_OS")? == "linux" => {
            vec![(env::var("CARGO_CFG_TARGET_ARCH")?, build(&workspace, &out)?)]
        }
        None => {
            println!("cargo::warning=no agent is embedded: set {PREBUILT}, or run with --agent-dir");
            Vec::new()
        }
    };
    let mut list = String::new();
    for (machine, path) in agents {
        fs::write(out.join(&machine), fs::read(path)?)?;
        list += &format!("({machine:?}, include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{machine}\"))),");
    }
    Ok(fs::write(out.join("agents.rs"), format!("&[{list}]"))?)
}

fn prebuilt(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    println!("cargo::rerun-if-changed={}", directory.display());
    let agents: Vec<_> = ["x86_64", "aarch64"]
        .into_iter()
        .map(|machine| (machine.to_owned(), directory.join(format!("kubeplant-agent-{machine}"))))
        .filter(|(_, path)| path.is_file())
        .collect();
    if agents.is_empty() {
        return Err(
            format!("{PREBUILT}: {} has no kubeplant-agent-x86_64 or -aarch64", directory.display()).into()
        );
    }
    Ok(agents)
}

fn build(workspace: &Path, out: &Path) -> Result<PathBuf> {
    for input in ["agent/src", "agent/Cargo.toml", "protocol/src", "protocol/Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", workspace.join("crates").join(input).display());
    }
    for input in ["Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    // OUT_DIR is below TARGET/PROFILE/build. One directory beside the profiles serves them all.
    let shared =
        out.ancestors().find(|path| path.ends_with("build")).and_then(|path| path.ancestors().nth(2));
    let directory = shared.unwrap_or(out).join("embedded-agent");
    let target = env::var("TARGET")?;

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(workspace).args(["build", "--package", "kubeplant-agent", "--profile", "agent"]);
    cargo
        .args(["--target", &target, "--target-dir"])
        .arg(&directory)
        .env("CARGO_BUILD_BUILD_DIR", &directory);
    // These outrank RUSTFLAGS and cargo's configuration. An empty wrapper is no wrapper.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "").env("RUSTC_WRAPPER", "").env("CARGO_INCREMENTAL", "0");
    if !cargo.stdout(std::io::stderr()).status()?.success() {
        return Err(
            format!("the agent did not build; {PREBUILT} can name a directory of prebuilt ones").into()
        );
    }
    Ok(directory.join(target).join("agent/kubeplant-agent"))
}
