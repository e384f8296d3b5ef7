//! One host, through its agent.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use kubeplant_core::Finding;
use kubeplant_core::layout::{MANAGERS, Manager};
use kubeplant_core::render::quote;
use kubeplant_core::spec::Host;
use kubeplant_core::world::vitals::Clock;
use kubeplant_protocol::{
    Command, Depth, Endpoint, Entry, Fact, FileOp, Output, Query, Request, Response, Survey, Unit,
};

use crate::clients::cri::ContainerStatus;
use crate::clients::{Cri, Dial, Io};
use crate::failure::{Failure, Result, STEP_FAILED};
use crate::local::locked;
use crate::ssh::Connection;

/// How many lines of a log go into a finding.
const LOG_LINES: usize = 12;
const STUCK: Duration = Duration::from_secs(300);

pub(crate) struct Remote {
    pub connection: Connection,
    /// One for each of the runtimes, by its name.
    runtimes: BTreeMap<&'static str, Cri>,
    /// As it was when the host last gave its facts.
    pub clock: Mutex<Clock>,
    /// The host's latest connection, through which clients dial that outlast a reboot.
    latest: Arc<Mutex<Connection>>,
    successor: OnceLock<Box<Remote>>,
}

pub(crate) fn unexpected() -> Failure {
    Failure::new("the agent gave an answer of the wrong kind")
}

pub(crate) fn loopback(port: u16) -> Endpoint {
    Endpoint::Tcp((Ipv4Addr::LOCALHOST, port).into())
}

fn dial(latest: &Arc<Mutex<Connection>>, endpoint: Endpoint) -> Dial {
    let latest = latest.clone();
    Arc::new(move || {
        let (connection, endpoint) = (locked(&latest).clone(), endpoint.clone());
        Box::pin(async move {
            let stream = connection.open(Request::Tunnel(endpoint)).await.map_err(std::io::Error::other)?;
            Ok(Box::new(stream) as Box<dyn Io>)
        })
    })
}

/// A command that runs to its end even when kubeplant does not, so that it leaves nothing half done.
pub(crate) fn command<T: AsRef<str>>(argv: impl IntoIterator<Item = T>) -> Command {
    Command {
        argv: argv.into_iter().map(|word| word.as_ref().to_owned()).collect(),
        timeout_seconds: 600,
        ..Command::default()
    }
}

/// A command that only looks, and so may be ended at any moment.
pub(crate) fn glance<T: AsRef<str>>(argv: impl IntoIterator<Item = T>) -> Command {
    Command { timeout_seconds: 10, interruptible: true, ..command(argv) }
}

/// The end of a log, without blank lines, and with overlong ones cut.
pub(crate) fn tail(text: &str) -> Vec<String> {
    let mut lines: Vec<&str> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    lines.drain(..lines.len().saturating_sub(LOG_LINES));
    let cut = |line: &str| match line.char_indices().nth(500) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.to_owned(),
    };
    lines.into_iter().map(cut).collect()
}

/// The command's standard output, or a failure that quotes the command and what it printed.
pub(crate) fn checked(argv: &[String], response: Response) -> Result<String> {
    let Response::Output(Output { code, timed_out, stdout, stderr }) = response else {
        return Err(unexpected());
    };
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    let ending = match code {
        Some(0) => return Ok(stdout.into_owned()),
        Some(code) => format!("exited with status {code}"),
        None if timed_out => "did not finish in time".to_owned(),
        None => "was killed".to_owned(),
    };
    let program = argv.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let line = argv.iter().map(|word| quote::shell(word)).collect::<Vec<_>>().join(" ");
    let log = tail(if stderr.trim().is_empty() { &stdout } else { &stderr });
    Err(Finding::error(STEP_FAILED, format!("{program} {ending}"))
        .with("ran", line)
        .with_all("log", log)
        .into())
}

impl Remote {
    pub fn new(connection: Connection) -> Remote {
        Remote::sharing(Arc::new(Mutex::new(connection.clone())), connection)
    }

    fn sharing(latest: Arc<Mutex<Connection>>, connection: Connection) -> Remote {
        let client = |runtime: &Manager| {
            (runtime.name, Cri::new(dial(&latest, Endpoint::Unix(runtime.socket.into()))))
        };
        let runtimes = MANAGERS.map(client).into();
        Remote { runtimes, connection, clock: Mutex::default(), latest, successor: OnceLock::new() }
    }

    pub fn cri(&self, host: &Host) -> &Cri {
        &self.runtimes[host.runtime().name]
    }

    /// The same host with its latest connection.
    pub fn current(&self) -> &Remote {
        self.successor.get().map_or(self, |next| next.current())
    }

    pub fn succeed_with(&self, connection: Connection) {
        *locked(&self.latest) = connection.clone();
        self.current().successor.get_or_init(|| Box::new(Remote::sharing(self.latest.clone(), connection)));
    }

    pub fn dial(&self, port: u16) -> Dial {
        dial(&self.latest, loopback(port))
    }

    /// The same to any address that the host can reach.
    pub fn dial_at(&self, address: SocketAddr) -> Dial {
        dial(&self.latest, Endpoint::Tcp(address))
    }

    /// For a request that takes no time on a sound host. One with a stuck disk still sends its heartbeats.
    pub async fn quickly(&self, request: Request) -> Result<Response> {
        let stuck = |_| {
            let message = format!("the host has not finished a small request in {} s", STUCK.as_secs());
            Finding::error(STEP_FAILED, message).fix("look for a stuck disk or a dead mount there")
        };
        Ok(tokio::time::timeout(STUCK, self.connection.call(request)).await.map_err(stuck)??)
    }

    pub async fn file(&self, operation: FileOp) -> Result {
        match operation {
            FileOp::Copy { .. } | FileOp::RemoveTree { .. } | FileOp::UnmountBelow { .. } => {
                self.connection.call(Request::File(operation)).await?
            }
            _ => self.quickly(Request::File(operation)).await?,
        };
        Ok(())
    }

    pub async fn write(&self, path: &str, content: impl Into<Vec<u8>>, mode: u32) -> Result {
        self.file(FileOp::Write { path: path.into(), content: content.into(), mode, owner: None }).await
    }

    pub async fn run(&self, command: Command) -> Result<String> {
        let argv = command.argv.clone();
        checked(&argv, self.connection.call(Request::Run(command)).await?)
    }

    pub async fn survey(&self, query: Query) -> Result<Survey> {
        match self.quickly(Request::Survey(query)).await? {
            Response::Survey(survey) => Ok(*survey),
            _ => Err(unexpected()),
        }
    }

    pub async fn entry(&self, path: &str, depth: Depth) -> Result<Option<Entry>> {
        let mut survey =
            self.survey(Query { paths: [(path.to_owned(), depth)].into(), ..Query::default() }).await?;
        match survey.paths.remove(path) {
            Some(Fact::Present(entry)) => Ok(Some(entry)),
            Some(Fact::Unknown(reason)) => Err(Failure::new(format!("{path} cannot be read: {reason}"))),
            _ => Ok(None),
        }
    }

    pub async fn read(&self, path: &str) -> Result<String> {
        let content = self.entry(path, Depth::Content).await?.and_then(|entry| entry.content);
        String::from_utf8(content.ok_or_else(|| Failure::new(format!("{path} is missing")))?)
            .map_err(|_| Failure::new(format!("{path} is not text")))
    }

    pub async fn units(&self, names: &[&str]) -> Result<Vec<(String, Unit)>> {
        let survey = self
            .survey(Query { units: names.iter().map(ToString::to_string).collect(), ..Query::default() })
            .await?;
        Ok(survey
            .units
            .into_iter()
            .filter_map(|(name, unit)| Some((name, unit.present()?.clone())))
            .collect())
    }

    /// What each script prints, however it ends. One that hangs is left out.
    pub async fn readings(&self, scripts: Vec<(&'static str, String)>) -> Vec<(String, String)> {
        let read = async |(name, script): (&str, String)| match self
            .connection
            .call(Request::Run(glance(["sh", "-c", &script])))
            .await
        {
            Ok(Response::Output(output)) if !output.timed_out => {
                Some((name.to_owned(), String::from_utf8_lossy(&output.stdout).into_owned()))
            }
            _ => None,
        };
        futures_util::future::join_all(scripts.into_iter().map(read)).await.into_iter().flatten().collect()
    }

    pub async fn container_log(&self, status: &ContainerStatus) -> String {
        let log = self.run(glance(["tail", "-n", "400", "--", &status.log_path])).await.unwrap_or_default();
        // Each line starts with its time, its stream and a flag. Docker's are JSON.
        let text = |line: &str| match serde_json::from_str::<serde_json::Value>(line) {
            Ok(entry) => entry["log"].as_str().unwrap_or_default().trim_end().to_owned(),
            Err(_) => line.splitn(4, ' ').nth(3).unwrap_or_default().to_owned(),
        };
        log.lines().map(text).chain([status.message.clone()]).collect::<Vec<_>>().join("\n")
    }

    /// What the unit's latest process logged.
    pub async fn journal(&self, unit: &str) -> String {
        let invocation = self
            .units(&[unit])
            .await
            .ok()
            .and_then(|units| units.into_iter().next())
            .map(|(_, unit)| unit.invocation);
        let read = async |filter: String| {
            let argv =
                ["journalctl", "--no-pager", "--quiet", "--all", "--output=cat", "--lines=400", &filter];
            self.run(glance(argv)).await.unwrap_or_default()
        };
        let own = read(format!("_SYSTEMD_INVOCATION_ID={}", invocation.unwrap_or_default())).await;
        if own.trim().is_empty() { read(format!("--unit={unit}")).await } else { own }
    }
}
