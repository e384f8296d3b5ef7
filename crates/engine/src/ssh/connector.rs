//! Opens connections, a bounded number at a time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kubeplant_core::spec::Access;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::bootstrap::{self, Failure, Progress};
use super::command::Login;
use super::process::Process;
use super::settings::Answers;
use super::shared::Shared;
use super::{AccessError, Agents, Connection, diagnose};
use crate::local::locked;

/// sshd starts to drop connections when ten are waiting to log in.
const PER_BASTION: usize = 8;

pub struct Connector {
    agents: Agents,
    handshakes: Arc<Semaphore>,
    queues: Mutex<HashMap<String, Arc<Semaphore>>>,
    answers: Answers,
    /// By their names in the inventory.
    bastions: Mutex<HashMap<String, Arc<Bastion>>>,
}

#[derive(Default)]
struct Bastion {
    /// How many logins it has been asked for.
    logins: AtomicUsize,
    shared: OnceCell<Option<Shared>>,
    /// Whether it has rejected its password, once the first login has shown that.
    rejection: OnceCell<Option<AccessError>>,
}

impl Connector {
    /// Logs in to at most `handshakes` hosts at once, and to at most 8 through one bastion.
    /// Raises this process's limit of open files, since each host takes several.
    pub fn new(agents: Agents, handshakes: usize) -> Connector {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS refuses more than 10240, whatever its hard limit says.
        let _ =
            [65536, 10240].into_iter().map(|wanted| maximum.unwrap_or(wanted).min(wanted)).any(|wanted| {
                current.is_none_or(|current| current >= wanted)
                    || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
            });
        let handshakes = Arc::new(Semaphore::new(handshakes.clamp(1, Semaphore::MAX_PERMITS)));
        let (queues, answers, bastions) = Default::default();
        Connector { agents, handshakes, queues, answers, bastions }
    }

    /// Logs in, becomes root and starts the agent. Never asks anything on the terminal.
    pub async fn connect(&self, target: &Access) -> Result<Connection, AccessError> {
        check_passwords(target)?;
        let Some(hop) = target.bastion.as_deref().filter(|_| !target.local) else {
            return self.log_in(target).await;
        };
        let bastion = locked(&self.bastions).entry(hop.name.clone()).or_default().clone();
        // The first few hosts behind a bastion log in to it by themselves. The others share one login.
        let shares = bastion.logins.fetch_add(1, Ordering::Relaxed) >= PER_BASTION;
        // A wrong password that is tried for every host would lock the account.
        if hop.password.is_some() {
            let mut own = None;
            let first = async {
                let error = own.insert(self.log_in(target).await).as_ref().err().cloned();
                error.filter(|error| {
                    error.id == "access.bastion" && error.message.ends_with(diagnose::WRONG_PASSWORD)
                })
            };
            let rejection = bastion.rejection.get_or_init(|| first).await.clone();
            if let Some(outcome) = own.or(rejection.map(Err)) {
                return outcome;
            }
        }
        if shares && let Some(shared) = bastion.shared.get_or_init(|| Shared::open(hop, &self.answers)).await
        {
            // A shared login does not say why a host is out of reach. One that has said no is not asked twice.
            const ANSWERS: [&str; 4] =
                ["access.denied", "access.host-key-changed", "access.sudo-denied", "access.sudo-password"];
            match self.log_in(&shared.way_to(target)).await {
                Err(error) if !ANSWERS.contains(&error.id) => {}
                outcome => return outcome,
            }
        }
        self.log_in(target).await
    }

    async fn log_in(&self, target: &Access) -> Result<Connection, AccessError> {
        let agents = self.agents.all()?;
        let arguments = bootstrap::arguments(target, agents);
        let (login, command) = if target.local {
            let mut command = Command::new("sh");
            command.args(arguments);
            (Login::default(), command)
        } else {
            let remote = format!("sh '{}'", arguments.join("' '"));
            let _turn = self.handshakes.acquire().await;
            tokio::time::timeout(Duration::from_secs(60), Login::prepare(target, &remote, &self.answers))
                .await
                .map_err(|_| {
                    let fix = "look for a `Match exec` in ~/.ssh/config that waits for something";
                    AccessError::new("access.failed", "ssh does not finish reading its configuration", fix)
                })??
        };

        let turn = self.turn(&login).await;
        let mut process = Process::spawn(command, !target.local).map_err(|cause| {
            let fix = "check this machine's limits on processes and open files";
            AccessError::new("access.failed", "cannot start a process on this machine", fix).with([cause])
        })?;
        let mut progress = Progress::default();
        match bootstrap::start(&mut process, target, agents, &mut progress, turn).await {
            Ok(()) => Ok(Connection::new(process)),
            Err(failure) => {
                let said = match failure {
                    Failure::Ended | Failure::Nowhere => process.stderr.finish().await,
                    _ => process.stderr.text(),
                };
                drop(process);
                Err(diagnose::explain(target, &login, failure, &progress, &said).await)
            }
        }
    }

    /// Bastions come first, so that their queues hold up no other host.
    async fn turn(&self, login: &Login) -> Vec<OwnedSemaphorePermit> {
        let own = login.hops.iter().find(|hop| hop.has_own_proxy());
        let mut names: Vec<_> = login
            .hops
            .iter()
            .skip(1)
            .map(|hop| format!("{} {}", hop.setting("hostname"), hop.setting("port")))
            .collect();
        names.extend(own.map(|hop| format!("{}{}", hop.setting("proxyjump"), hop.setting("proxycommand"))));
        // One order for all, so that no two logins wait for each other.
        names.sort();
        names.dedup();
        let queue = |name| {
            locked(&self.queues).entry(name).or_insert_with(|| Semaphore::new(PER_BASTION).into()).clone()
        };
        let queues: Vec<_> = names.into_iter().map(queue).chain([self.handshakes.clone()]).collect();
        let mut permits = Vec::new();
        for queue in queues {
            permits.extend(queue.acquire_owned().await);
        }
        permits
    }
}

/// ssh and sudo read one line. The rest would be taken for the agent's input.
fn check_passwords(target: &Access) -> Result<(), AccessError> {
    let mut passwords = target.hops().map(|hop| &hop.password).chain([&target.become_password]).flatten();
    if passwords
        .any(|password| password.expose_secret().trim_end_matches(['\r', '\n']).contains(['\r', '\n']))
    {
        let fix = "correct ansible_password or ansible_become_password";
        return Err(AccessError::new("access.failed", "a password has more than one line", fix));
    }
    Ok(())
}
