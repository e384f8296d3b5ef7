//! Labs from the command line.

mod arguments;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kubeplant_lab::{Artifacts, Host, Lab, Roles, Source};

use self::arguments::{Arguments, Hosts, Program};

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    match arguments {
        Arguments::Build { source, prune } => {
            build(source)?;
            let removed = if prune { Artifacts::prune()? } else { Vec::new() };
            removed.iter().try_for_each(|dir| say(&format!("removed {}", dir.display())))
        }
        Arguments::Up { lab, hosts, source, equipped } => {
            let source = build(source)?;
            let lab = if equipped {
                Lab::start_equipped(&lab, hosts)?
            } else {
                Lab::start_from(&lab, hosts, source)?
            };
            lab.keep()?;
            lab.hosts().iter().try_for_each(|host| say(&describe(host)))
        }
        Arguments::Add { lab, remote, machine, light } => {
            let lab = Lab::open(&lab)?;
            say(&describe(&match (machine, remote) {
                (true, _) => lab.add_machine()?,
                (_, true) => lab.add_remote_host()?,
                _ if light => lab.add_light_host()?,
                _ => lab.add_host()?,
            }))
        }
        Arguments::Stop(hosts) => select(&hosts)?.iter().try_for_each(Host::stop),
        Arguments::Start(hosts) => start(&select(&hosts)?),
        Arguments::Reboot(hosts) => {
            let hosts = select(&hosts)?;
            hosts.iter().try_for_each(Host::stop)?;
            start(&hosts)
        }
        Arguments::Fault { lab, fault } => Lab::open(&lab)?.inject(&fault.into()),
        Arguments::Heal { lab } => Lab::open(&lab)?.heal(),
        Arguments::Enter { lab, host, command } => {
            let host = Lab::open(&lab)?.host(host);
            exec(&command, |program| {
                let mut command = host.command(program);
                command.envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
                command
            })
        }
        Arguments::Outside(Program { lab, command }) => {
            let lab = Lab::open(&lab)?;
            exec(&command, |program| lab.outside(program))
        }
        Arguments::Operator(Program { lab, command }) => {
            let lab = Lab::open(&lab)?;
            exec(&command, |program| lab.operator(program))
        }
        Arguments::Connect { lab, address, port, round_trip } => {
            connect(&Lab::open(&lab)?, (address, port).into(), Duration::from_millis(round_trip) / 2)
        }
        Arguments::Inventory { lab, dir, control_plane, etcd, nodes } => {
            let lab = Lab::open(&lab)?;
            let mut roles = Roles { control_plane, etcd, nodes };
            if roles == Roles::default() {
                roles = Roles::stacked(lab.hosts().last().map_or(0, Host::index));
            }
            let dir = dir.unwrap_or_else(|| lab.dir().join("inventory"));
            say(&lab.write_inventory(&dir, &roles)?.display().to_string())
        }
        Arguments::Dir { lab } => say(&Lab::open(&lab)?.dir().display().to_string()),
        Arguments::List => list(),
        Arguments::Down { lab } => {
            if !Lab::remove(&lab)? {
                note(&format!("there is no lab named {lab}"));
            }
            Ok(())
        }
    }
}

fn build(source: Option<Source>) -> Result<Source> {
    let source = source.map_or_else(Source::detect, Ok)?;
    Artifacts::build(source, |product, log| {
        note(&format!(
            "building the lab's {product}, once; this takes a minute or two (log: {})",
            log.display()
        ));
    })?;
    Ok(source)
}

/// All of the hosts, or an error before any is touched.
fn select(Hosts { lab, hosts }: &Hosts) -> Result<Vec<Host>> {
    let lab = Lab::open(lab)?;
    for index in hosts {
        ensure!(
            lab.hosts().iter().any(|host| host.index() == *index),
            "the lab {} has no node{index}",
            lab.name()
        );
    }
    Ok(hosts.iter().map(|index| lab.host(*index)).collect())
}

/// Boots hosts side by side.
fn start(hosts: &[Host]) -> Result<()> {
    std::thread::scope(|scope| {
        let boots: Vec<_> = hosts.iter().map(|host| scope.spawn(|| host.start())).collect();
        boots
            .into_iter()
            .try_for_each(|boot| boot.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn describe(host: &Host) -> String {
    format!("{} {} {}", host.name(), host.address(), if host.is_running() { "running" } else { "off" })
}

fn list() -> Result<()> {
    for lab in Lab::list()? {
        say(&format!("{}{}", lab.name, if lab.running { "" } else { " (not running; `down` removes it)" }))?;
        lab.hosts.iter().try_for_each(|host| say(&format!("  {}", describe(host))))?;
        lab.faults.iter().try_for_each(|fault| say(&format!("  fault: {fault:?}")))?;
    }
    Ok(())
}

/// Becomes the given command, or a shell if there is none.
fn exec(words: &[OsString], place: impl FnOnce(&OsStr) -> Command) -> Result<()> {
    let program = words.first().map_or(OsStr::new("bash"), OsString::as_os_str);
    let error = place(program).args(words.iter().skip(1)).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

fn connect(lab: &Lab, target: SocketAddr, delay: Duration) -> Result<()> {
    let stream =
        lab.within(|| TcpStream::connect(target))?.with_context(|| format!("cannot connect to {target}"))?;
    stream.set_nodelay(true)?;
    let sender = stream.try_clone()?;
    std::thread::spawn(move || {
        // A broken connection shows on the receiving side, which reports it.
        let _ = pump(io::stdin(), &sender, delay);
        let _ = sender.shutdown(Shutdown::Write);
    });
    let unbuffered = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match pump(stream, unbuffered, delay) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.with_context(|| format!("lost the connection to {target}")),
    }
}

/// Not `io::copy`: its splice holds a pipe's lock while it waits for the socket, which stalls the reader.
fn pump(mut from: impl Read + Send + 'static, mut to: impl Write, delay: Duration) -> io::Result<()> {
    let (queue, arrived) = std::sync::mpsc::sync_channel(1024);
    let reader = std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer)?;
            if length == 0 || queue.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() {
                return Ok(());
            }
        }
    });
    for (due, bytes) in arrived {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&bytes)?;
    }
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn say(line: &str) -> Result<()> {
    writeln!(io::stdout(), "{line}").context("cannot write to standard output")
}

fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
