//! What labs are made from: built once, and shared.
//!
//! A product's folder is named by a stamp of its recipe and appears by rename, so one that exists is
//! whole, and a new recipe never changes files under a running lab.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::lock::Lock;
use crate::site::{self, Site};
use crate::system;

/// Where the cluster's programs and images come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Debian's and conda-forge's packages, served by a mirror inside the lab.
    Packages,
    /// The upstream releases, which kubeplant fetches on the operator's machine.
    Upstream,
}

impl Source {
    /// `$KUBEPLANT_LAB_SOURCE` if set; otherwise packages on an x86-64 machine that has micromamba.
    pub fn detect() -> Result<Self> {
        match std::env::var_os("KUBEPLANT_LAB_SOURCE").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse().context("bad KUBEPLANT_LAB_SOURCE"),
            None if cfg!(target_arch = "x86_64") && system::on_path("micromamba") => Ok(Self::Packages),
            None => Ok(Self::Upstream),
        }
    }
}

impl FromStr for Source {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "packages" => Ok(Self::Packages),
            "upstream" => Ok(Self::Upstream),
            _ => bail!("the source is `packages` or `upstream`, not {name:?}"),
        }
    }
}

/// The folders of the built products.
#[derive(Clone, Debug)]
pub struct Artifacts {
    pub root: PathBuf,
    /// Only for [`Source::Packages`].
    pub mirror: Option<PathBuf>,
}

impl Artifacts {
    /// Builds what is missing, and tells `starting` each product's name and log file first.
    pub fn build(source: Source, mut starting: impl FnMut(&str, &Path)) -> Result<Self> {
        let home = site::home()?;
        let root = ROOT.build(&home, &mut starting)?;
        let mirror = (source == Source::Packages).then(|| MIRROR.build(&home, &mut starting)).transpose()?;
        Ok(Self { root, mirror })
    }

    /// The same, with hosts that also have firewalls, a proxy, strace and openssl, and so Python.
    pub fn equipped(self) -> Result<Self> {
        Ok(Self { root: EQUIPPED.build(&site::home()?, &mut |_, _| ())?, ..self })
    }

    /// The same, with hosts that have Docker.
    pub fn with_docker(self) -> Result<Self> {
        Ok(Self { root: DOCKER.build(&site::home()?, &mut |_, _| ())?, ..self })
    }

    /// The folder with the kernel and the files of a virtual machine.
    pub(crate) fn machine() -> Result<PathBuf> {
        for program in ["qemu-system-x86_64", "mke2fs"] {
            let found = system::tool("sh").args(["-c", "command -v \"$0\"", program]).output();
            ensure!(
                found.is_ok_and(|found| found.status.success()),
                "a virtual machine needs {program}: `scripts/setup.sh --all` installs it"
            );
        }
        MACHINE.build(&site::home()?, &mut |_, _| ())
    }

    /// Removes the products of other recipes that no lab uses, and returns their folders.
    pub fn prune() -> Result<Vec<PathBuf>> {
        let home = site::home()?;
        let _lock = Lock::wait(&home.join("locks/build"))?;
        let mut used = [ROOT, EQUIPPED, DOCKER, MACHINE, MIRROR].map(|product| product.dir(&home)).to_vec();
        for site in Site::all()? {
            used.extend(
                ["root", "mirror/artifacts"].iter().filter_map(|link| site.path(link).read_link().ok()),
            );
            let hosts = system::folders(&site.dir())?;
            used.extend(hosts.iter().filter_map(|host| host.join("machine").read_link().ok()));
        }
        let mut unused = system::folders(&home.join("artifacts"))?;
        unused.retain(|dir| !used.contains(dir));
        for dir in &unused {
            // Renamed first, so that a half-removed product is never taken for a whole one.
            let doomed = dir.with_added_extension("old");
            fs::rename(dir, &doomed).with_context(|| format!("cannot rename {}", dir.display()))?;
            system::remove_dir(&doomed)?;
        }
        Ok(unused)
    }
}

struct Product<'a> {
    name: &'a str,
    recipe: &'a str,
    needs: &'a [&'a str],
}

const ROOT: Product = Product {
    name: "root",
    recipe: concat!(include_str!("../shell/debian.sh"), include_str!("../shell/root.sh")),
    needs: &["mmdebstrap"],
};

const EQUIPPED: Product = Product {
    name: "equipped",
    recipe: concat!(
        include_str!("../shell/debian.sh"),
        include_str!("../shell/equipped.sh"),
        include_str!("../shell/root.sh")
    ),
    needs: &["mmdebstrap"],
};

const DOCKER: Product = Product {
    name: "docker",
    recipe: concat!(
        include_str!("../shell/debian.sh"),
        include_str!("../shell/docker.sh"),
        include_str!("../shell/root.sh")
    ),
    needs: &["mmdebstrap"],
};

const MACHINE: Product = Product {
    name: "machine",
    recipe: concat!(include_str!("../shell/debian.sh"), include_str!("../shell/machine.sh")),
    needs: &["mmdebstrap"],
};

const MIRROR: Product = Product {
    name: "mirror",
    recipe: concat!(include_str!("../shell/debian.sh"), include_str!("../shell/mirror.sh")),
    needs: &["mmdebstrap", "umoci", "gcc", "micromamba"],
};

impl Product<'_> {
    fn dir(&self, home: &Path) -> PathBuf {
        home.join(format!("artifacts/{}-{}", self.name, hex::encode(&Sha256::digest(self.recipe)[..6])))
    }

    fn build(&self, home: &Path, starting: &mut impl FnMut(&str, &Path)) -> Result<PathBuf> {
        let dir = self.dir(home);
        if dir.exists() {
            return Ok(dir);
        }
        for program in self.needs {
            let hint = match *program {
                "micromamba" => "install it, or choose the source `upstream`",
                _ => "scripts/setup.sh installs it",
            };
            ensure!(system::on_path(program), "building the lab's {} needs {program}: {hint}", self.name);
        }
        let log = home.join(format!("artifacts/{}.log", self.name));
        starting(self.name, &log);
        let lock = Lock::wait(&home.join("locks/build"))?;
        if dir.exists() {
            return Ok(dir);
        }
        let partial = home.join(format!("artifacts/{}.partial", self.name));
        system::remove_dir(&partial)?;
        system::make_dir(&partial)?;
        let output = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        // If we are killed, the recipe's processes and mounts end too, and hold the lock until they have.
        let status = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "unshare", "--mount", "--pid", "--mount-proc", "--kill-child"])
            .args(["bash", "-c", self.recipe, self.name])
            .current_dir(&partial)
            .stdin(lock.share()?)
            .stdout(output.try_clone()?)
            .stderr(output)
            .status()
            .context("cannot run setpriv, which is part of util-linux")?;
        ensure!(status.success(), "cannot build the lab's {} ({status}); {}", self.name, system::tail(&log));
        // Products hold set-user-ID programs, which are not for the machine's other users.
        fs::set_permissions(&partial, fs::Permissions::from_mode(0o700))?;
        rustix::fs::syncfs(File::open(&partial)?).context("cannot flush the build to disk")?;
        fs::rename(&partial, &dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_appears_whole_and_is_rebuilt_only_for_a_new_recipe() -> Result<()> {
        let home = tempfile::tempdir()?;
        let home = home.path();
        system::make_dir(&home.join("artifacts"))?;
        system::make_dir(&home.join("locks"))?;
        let mut builds = 0;
        let mut build =
            |recipe| Product { name: "toy", recipe, needs: &[] }.build(home, &mut |_, _| builds += 1);

        let error = build("touch half; echo no network; exit 1").unwrap_err().to_string();
        assert!(error.contains("no network"), "{error}");
        assert_eq!(system::folders(&home.join("artifacts"))?, [home.join("artifacts/toy.partial")]);

        let first = build("echo 1 >file")?;
        assert!(!first.join("half").exists());
        assert_eq!(build("echo 1 >file")?, first);
        let second = build("echo 2 >file")?;
        assert_eq!(system::read(first.join("file"))? + &system::read(second.join("file"))?, "1\n2\n");
        assert_eq!(builds, 3);
        Ok(())
    }
}
