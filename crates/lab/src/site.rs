//! Where a lab keeps its state.
//!
//! ```text
//! $KUBEPLANT_LAB_DIR/
//!   artifacts/NAME-STAMP/   built once and shared
//!   locks/
//!   labs/NAME/              key, known_hosts, ssh_config, vars.yml, net, faults.json, mirror/, nodeI/
//! ```

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::lock::Lock;
use crate::namespace::Namespace;
use crate::system;

pub const HOME_VARIABLE: &str = "KUBEPLANT_LAB_DIR";

/// The folder of all labs and artifacts, created if need be.
pub fn home() -> Result<PathBuf> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the lab needs root: it makes namespaces, mounts and cgroups"
    );
    let given = std::env::var_os(HOME_VARIABLE).filter(|dir| !dir.is_empty());
    prepare_home(Path::new(&given.unwrap_or_else(|| "/var/tmp/kubeplant-lab".into())))
}

fn prepare_home(given: &Path) -> Result<PathBuf> {
    // The path goes into mount options and into nginx's and ssh's configuration, which cannot quote everything.
    let plain = |path: &Path| {
        let safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
        ensure!(
            path.is_absolute() && path.as_os_str().as_encoded_bytes().iter().all(safe),
            "{HOME_VARIABLE} must be an absolute path of letters, digits and /._-+ but is {path:?}"
        );
        Ok(())
    };
    let make = |path: &Path, mode| {
        let made = fs::DirBuilder::new().recursive(true).mode(mode).create(path);
        made.with_context(|| format!("cannot create {}", path.display()))
    };
    plain(given)?;
    make(given, 0o755)?;
    let home = given.canonicalize().with_context(|| format!("cannot resolve {}", given.display()))?;
    plain(&home)?;
    let (entry, folder) = (given.symlink_metadata()?, home.metadata()?);
    let user = rustix::process::geteuid().as_raw();
    ensure!(
        entry.uid() == user && folder.uid() == user && folder.mode() & 0o022 == 0,
        "{} must belong to root and be writable by root alone, because root runs the programs in it",
        given.display()
    );
    for (name, mode) in [("artifacts", 0o755), ("locks", 0o700), ("labs", 0o700)] {
        make(&home.join(name), mode)?;
    }
    Ok(home)
}

/// The place of one lab, whether or not it exists.
#[derive(Clone, Debug)]
pub struct Site {
    pub home: PathBuf,
    pub name: String,
}

impl Site {
    pub fn new(name: &str) -> Result<Self> {
        ensure!(
            is_name(name),
            "a lab's name is 1 to 40 letters, digits, - and _, not starting with -: {name:?}"
        );
        Ok(Self { home: home()?, name: name.into() })
    }

    pub fn all() -> Result<Vec<Self>> {
        let home = home()?;
        let dirs = system::folders(&home.join("labs"))?;
        let names = dirs.iter().filter_map(|dir| dir.file_name()?.to_str()).filter(|name| is_name(name));
        Ok(names.map(|name| Self { home: home.clone(), name: name.into() }).collect())
    }

    pub fn dir(&self) -> PathBuf {
        self.home.join("labs").join(&self.name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// The network namespace of the gateway, the mirror and the operator.
    pub fn namespace(&self) -> Namespace {
        Namespace::at(self.path("net"))
    }

    /// Held briefly, around every change to the lab.
    pub fn lock(&self) -> Result<Lock> {
        Lock::wait(&self.home.join(format!("locks/{}.change", self.name)))
    }

    /// Held by the process that started the lab, for as long as it has it. `None` if one does.
    pub fn claim(&self) -> Result<Option<Lock>> {
        Lock::attempt(&self.home.join(format!("locks/{}.owner", self.name)))
    }

    /// Whether the lab is meant to outlive the process that started it.
    pub fn is_kept(&self) -> bool {
        self.path("kept").exists()
    }
}

fn is_name(name: &str) -> bool {
    let safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=40).contains(&name.len()) && !name.starts_with('-') && name.bytes().all(safe)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        assert!(is_name("day-2_test"));
        for name in ["", ".", "..", "a/b", "a b", "-a", "é", &"a".repeat(41)] {
            assert!(!is_name(name), "{name:?}");
        }
    }

    #[test]
    fn a_home_that_others_can_write_or_tools_cannot_quote_is_refused() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let home = dir.path().join("home");
        prepare_home(&home)?;
        fs::set_permissions(&home, fs::Permissions::from_mode(0o777))?;
        assert!(prepare_home(&home).unwrap_err().to_string().contains("writable by root alone"));
        assert!(prepare_home(&dir.path().join("a,b")).unwrap_err().to_string().contains("letters, digits"));
        assert!(!dir.path().join("a,b").exists());
        Ok(())
    }
}
