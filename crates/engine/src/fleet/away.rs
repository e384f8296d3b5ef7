//! The hosts that a fleet does not hold yet. They log in for good, or a wave at a time, since each `ssh` takes
//! memory on the operator's machine.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use kubeplant_core::Finding;
use kubeplant_core::spec::Access;
use kubeplant_protocol::wire::error;
use kubeplant_protocol::{Download, Error, ErrorKind, Request};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use super::{Fleet, Member};
use crate::local::locked;
use crate::remote::Remote;
use crate::ssh::Connection;

/// How long the first host of a wave waits for the others.
const GATHERING: Duration = Duration::from_secs(1);

pub(super) struct Away {
    target: Access,
    /// A login that lasts until the fleet is closed, or any that has failed: a refusal is not risked twice.
    login: OnceCell<Result<Connection, Finding>>,
    /// What servers have told the host, by the hash of the request.
    answers: Mutex<HashMap<u64, Result<(), Error>>>,
    hasher: RandomState,
}

pub(crate) struct Wave {
    /// The hosts that have just logged in.
    pub new: Fleet,
    /// Those, the ones that were asked to stay, and the fleet's own.
    pub all: Fleet,
    /// The hosts that did not, each with why.
    pub unreached: Vec<(String, Finding)>,
}

/// A host's login, and its place among those that may be connected at once.
type Arrival<'a> = (&'a Away, Result<Connection, Finding>, OwnedSemaphorePermit);

impl Away {
    pub(super) fn lasting(&self) -> Option<&Connection> {
        self.login.get()?.as_ref().ok()
    }

    fn member(&self, login: Connection) -> Arc<Member> {
        Arc::new((self.target.clone(), Remote::new(login)))
    }
}

impl Fleet {
    /// Takes note of hosts to which it has yet to log in.
    pub fn expect(&mut self, hosts: Vec<Access>) {
        let away = |target: Access| {
            let (login, answers, hasher) = Default::default();
            (target.name.clone(), Away { target, login, answers, hasher })
        };
        self.away = Arc::new(hosts.into_iter().map(away).collect());
    }

    pub fn expected(&self) -> usize {
        self.away.len()
    }

    /// Connects to the expected hosts for good, all at once. There is one finding for each that was not reached.
    pub async fn connect(&mut self) -> Vec<Finding> {
        let away = std::mem::take(&mut self.away);
        let logins = join_all(away.values().map(|host| self.lasting_login(host))).await;
        let mut findings = Vec::new();
        for ((name, host), login) in away.iter().zip(logins) {
            match login {
                Ok(login) => drop(self.hosts.insert(name.clone(), host.member(login))),
                Err(finding) => findings.push(finding),
            }
        }
        findings
    }

    async fn lasting_login(&self, host: &Away) -> Result<Connection, Finding> {
        host.login.get_or_init(|| self.log_in(&host.target)).await.clone()
    }

    /// The connection to a host, for which one that is away logs in again.
    pub(crate) async fn connection(&self, name: &str) -> Result<Connection, Error> {
        let found = match (self.remote(name), self.away.get(name)) {
            (Ok(remote), _) => Ok(remote.connection.clone()),
            (_, Some(host)) => self.lasting_login(host).await,
            (Err(failure), None) => Err(*failure.0),
        };
        found.map_err(|finding| error(ErrorKind::Disconnected, finding.message))
    }

    /// Why the logins to those hosts have failed that are away, and that `was_seen` before.
    pub fn lost_again(&self, was_seen: impl Fn(&str) -> bool) -> Vec<Finding> {
        let seen = self.away.iter().filter(|(name, _)| was_seen(name));
        seen.filter_map(|(_, host)| host.login.get()?.as_ref().err().cloned()).collect()
    }

    /// Whether a server answers the host. One that is away is not asked what it has said before.
    pub(crate) async fn reach(&self, name: &str, download: Download) -> Result<(), Error> {
        let ask =
            async |download| self.connection(name).await?.call(Request::Reach(download)).await.map(drop);
        let Some(host) = self.away.get(name) else { return ask(download).await };
        let key = host.hasher.hash_one(&download);
        if let Some(answer) = locked(&host.answers).get(&key) {
            return answer.clone();
        }
        let answer = ask(download).await;
        locked(&host.answers).insert(key, answer.clone());
        answer
    }

    /// Logs in to the expected hosts in their order, with at most `at_once` of them connected, and has `visit` see
    /// each wave while the next logs in. A slow login joins a later wave. `visit` names the hosts that are to stay
    /// for the next one, or ends it all with `None`.
    pub(crate) async fn in_waves<'a>(
        &'a self,
        at_once: usize,
        mut visit: impl AsyncFnMut(Wave) -> Option<BTreeSet<String>>,
    ) -> Option<()> {
        let places = Arc::new(Semaphore::new(at_once));
        let (sender, mut arrivals) = mpsc::unbounded_channel::<Arrival>();
        let logins = async {
            let seated = stream::iter(self.away.values())
                .filter_map(async |host| Some((host, places.clone().acquire_owned().await.ok()?)));
            let arrive = async |(host, place): (&'a Away, _)| {
                let login = self.log_in(&host.target).await;
                if let Err(finding) = &login {
                    host.login.set(Err(finding.clone())).ok();
                }
                sender.send((host, login, place)).ok();
            };
            seated.for_each_concurrent(None, arrive).await;
            drop(sender);
        };
        let visits = async {
            let mut held: Vec<(Arc<Member>, OwnedSemaphorePermit)> = Vec::new();
            while let Some(arrived) = gather(&mut arrivals, at_once / 2).await {
                let (stayed, mut unreached) = (held.len(), Vec::new());
                for (host, login, place) in arrived {
                    match login {
                        Ok(login) => held.push((host.member(login), place)),
                        Err(finding) => unreached.push((host.target.name.clone(), finding)),
                    }
                }
                let members = || held.iter().map(|(member, _)| member);
                let (new, all) = (members().skip(stayed), members().chain(self.hosts.values()));
                let staying = visit(Wave { new: self.of(new), all: self.of(all), unreached }).await?;
                for (member, place) in held.extract_if(.., |(member, _)| !staying.contains(&member.0.name)) {
                    tokio::spawn(async move {
                        member.1.connection.close().await;
                        drop(place);
                    });
                }
            }
            Some(())
        };
        // A login that is under way is left to end, so that its refusal is known.
        let visits = visits.inspect(|_| places.close());
        tokio::join!(logins, visits).1
    }

    fn of<'a>(&self, members: impl Iterator<Item = &'a Arc<Member>>) -> Fleet {
        Fleet {
            connector: self.connector.clone(),
            hosts: members.map(|member| (member.0.name.clone(), member.clone())).collect(),
            away: self.away.clone(),
            owner: self.owner.clone(),
        }
    }
}

/// All that have arrived, once they are `enough` or have waited a while. `None` after the last.
async fn gather<T>(arrivals: &mut mpsc::UnboundedReceiver<T>, enough: usize) -> Option<Vec<T>> {
    let mut arrived = vec![arrivals.recv().await?];
    let deadline = Instant::now() + GATHERING;
    while arrived.len() < enough
        && matches!(timeout_at(deadline, arrivals.recv_many(&mut arrived, usize::MAX)).await, Ok(1..))
    {}
    Some(arrived)
}
