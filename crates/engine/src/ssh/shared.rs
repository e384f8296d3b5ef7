//! One login to a bastion that carries the connections to many hosts.

use std::time::Duration;

use kubeplant_core::spec::Access;

use super::command::Login;
use super::process::Process;
use super::settings::Answers;

/// The login ends when this is dropped.
pub(super) struct Shared {
    /// As ssh is given it, which expands `%`.
    socket: String,
    _process: Process,
    _directory: Login,
}

fn with_options(target: &Access, options: &[&str]) -> Access {
    let options = options.iter().map(ToString::to_string);
    Access { ssh_args: options.chain(target.ssh_args.clone()).collect(), ..target.clone() }
}

impl Shared {
    /// `None` when it fails, for whatever reason. A login of each host's own will tell.
    pub async fn open(bastion: &Access, answers: &Answers) -> Option<Shared> {
        let mut directory = Login::default();
        let path = directory.file("bastion").ok()?;
        let socket = path.to_str()?.replace('%', "%%");
        // Quiet, since nothing reads what it says later.
        let options = ["-Nq", "-S", &socket, "-oControlMaster=yes", "-oControlPersist=no"];
        let (_login, command) =
            Login::prepare(&with_options(bastion, &options), "true", answers).await.ok()?;
        let mut process = Process::spawn(command, true).ok()?;
        let listens = async {
            while !path.exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let patience = Duration::from_secs(bastion.timeout() + 5);
        tokio::select! {
            listens = tokio::time::timeout(patience, listens) => listens.ok()?,
            () = process.stderr.until_closed() => return None,
        }
        Some(Shared { socket, _process: process, _directory: directory })
    }

    /// The same host, reached through this login. Should that have ended, ssh makes a new one.
    pub fn way_to(&self, target: &Access) -> Access {
        let options = ["-S", &self.socket, "-oControlMaster=no"];
        let bastion = target.bastion.as_ref().map(|bastion| Box::new(with_options(bastion, &options)));
        Access { bastion, ..target.clone() }
    }
}
