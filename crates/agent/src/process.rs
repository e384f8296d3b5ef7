//! Runs programs, each in a process group of its own.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use kubeplant_protocol::wire::CHUNK;
use kubeplant_protocol::{Command, ErrorKind, MAX_OUTPUT, Output};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, pidfd_open, waitid,
};

use crate::error::{Context, Result, error, other};
use crate::stream::Stream;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// An empty pipe takes this much at once.
const PIPE_BUF: usize = 4096;

/// How often a silent command's deadline and cancellation are looked at.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub fn find(program: &str) -> Option<String> {
    find_in(PATH, program)
}

fn find_in(directories: &str, program: &str) -> Option<String> {
    let runs = |path: &String| {
        std::fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    if program.contains('/') {
        return Some(program.to_owned()).filter(runs);
    }
    directories.split(':').map(|directory| format!("{directory}/{program}")).find(runs)
}

pub fn run(command: Command, stream: &Stream) -> Result<Output> {
    let interruptible = command.interruptible;
    capture(command, None, &|| interruptible && stream.is_cancelled())
}

/// The stream's data follows the command's own standard input.
pub fn feed(command: Command, stream: &Arc<Stream>) -> Result<Output> {
    let interruptible = command.interruptible;
    let more = Fed { stream: stream.clone(), hold_open: interruptible };
    capture(command, Some(more), &|| interruptible && stream.is_cancelled())
}

/// Runs a command that only looks at the host.
pub fn ask<'a>(argv: impl IntoIterator<Item = &'a str>) -> Result<Output> {
    let argv = argv.into_iter().map(String::from).collect();
    capture(Command { argv, timeout_seconds: 30, ..Command::default() }, None, &|| false)
}

fn capture(command: Command, more: Option<Fed>, stop: &dyn Fn() -> bool) -> Result<Output> {
    let mut stdout = Tail::default();
    let output = execute(command, more, &mut stdout, stop)?;
    Ok(Output { stdout: stdout.0.into(), ..output })
}

/// Runs a command with its standard output going to `stdout`. A timeout of 0 is no limit.
pub fn execute(
    command: Command,
    more: Option<Fed>,
    stdout: &mut dyn Write,
    stop: &dyn Fn() -> bool,
) -> Result<Output> {
    let mut child = spawn(&command)?;
    let limit = Duration::from_secs(command.timeout_seconds.into());
    let watched = give(&mut child, command.stdin, more).and_then(|()| watch(&mut child, stdout, limit, stop));
    if watched.is_err() {
        kill(&child);
    }
    let status = child.wait();
    let (timed_out, stderr) = watched.cannot("run", &command.argv[0])?;
    let code = status.cannot("wait for", &command.argv[0])?.code().filter(|_| !timed_out);
    Ok(Output { code, timed_out, stdout: Vec::new(), stderr })
}

fn spawn(command: &Command) -> Result<Child> {
    let (name, arguments) = command.argv.split_first().ok_or_else(|| other("the command is empty"))?;
    let directories = command.env.iter().rfind(|(key, _)| key == "PATH").map_or(PATH, |(_, value)| value);
    let program = if name.contains('/') { Some(name.clone()) } else { find_in(directories, name) };
    let program = program.ok_or_else(|| error(ErrorKind::NotFound, format!("{name} is not installed")))?;
    let mut process = std::process::Command::new(program);
    process.arg0(name).args(arguments).process_group(0).env_clear();
    process.envs([("PATH", PATH), ("HOME", "/root"), ("USER", "root"), ("LC_ALL", "C")]);
    process.envs(command.env.iter().cloned());
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A program that was just installed is still open for writing in any child between fork and exec.
    for _ in 0..50 {
        match process.spawn() {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(20));
            }
            result => return result.cannot("run", name),
        }
    }
    process.spawn().cannot("run", name)
}

fn kill(child: &Child) {
    let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    let _ = kill_process(Pid::from_child(child), Signal::KILL);
}

/// Leaves the child unreaped, so that its id is safe to signal.
fn await_exit(pid: Pid) {
    let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
}

/// Writes the child's standard input, without waiting for the child to read it.
fn give(child: &mut Child, input: Vec<u8>, more: Option<Fed>) -> io::Result<()> {
    let (pid, Some(mut stdin)) = (Pid::from_child(child), child.stdin.take()) else { return Ok(()) };
    let is_quick = more.is_none() && input.len() <= PIPE_BUF;
    let write = move || {
        let written = stdin
            .write_all(&input)
            .and_then(|()| more.map_or(Ok(0), |mut more| io::copy(&mut more, &mut stdin)));
        // A command must not take input that was cut short for the whole of it.
        if written.is_err_and(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
            await_exit(pid);
        }
    };
    if is_quick {
        write();
        return Ok(());
    }
    thread::Builder::new().spawn(write).map(drop)
}

/// Becomes ready when the child has exited. Before Linux 5.3 that takes a thread.
fn exit_of(pid: Pid) -> io::Result<OwnedFd> {
    pidfd_open(pid, PidfdFlags::empty()).or_else(|_| exit_by_thread(pid))
}

fn exit_by_thread(pid: Pid) -> io::Result<OwnedFd> {
    let (exit, alive) = io::pipe()?;
    thread::Builder::new().spawn(move || {
        await_exit(pid);
        drop(alive);
    })?;
    Ok(exit.into())
}

/// Moves the child's output until it exits, however long a daemon that it started keeps its pipes open.
fn watch(
    child: &mut Child,
    stdout: &mut dyn Write,
    limit: Duration,
    stop: &dyn Fn() -> bool,
) -> io::Result<(bool, Vec<u8>)> {
    let (exit, started) = (exit_of(Pid::from_child(child))?, Instant::now());
    let mut stderr = Tail::default();
    let mut pipes: Vec<(File, &mut dyn Write)> = Vec::new();
    pipes.extend(child.stdout.take().map(|pipe| (OwnedFd::from(pipe).into(), stdout as _)));
    pipes.extend(child.stderr.take().map(|pipe| (OwnedFd::from(pipe).into(), &mut stderr as _)));
    let (mut buffer, mut timed_out) = (vec![0; CHUNK], false);
    loop {
        let mut fds: Vec<_> = pipes.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::IN)).collect();
        fds.push(PollFd::new(&exit, PollFlags::IN));
        match poll(&mut fds, Some(&TICK)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let mut ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready.pop() == Some(true) {
            break;
        }
        for index in (0..ready.len()).rev().filter(|index| ready[*index]) {
            match pipes[index].0.read(&mut buffer)? {
                0 => drop(pipes.remove(index)),
                count => pipes[index].1.write_all(&buffer[..count])?,
            }
        }
        timed_out |= !limit.is_zero() && started.elapsed() > limit;
        if timed_out || stop() {
            kill(child);
        }
    }
    for (pipe, sink) in pipes {
        io::copy(&mut (&pipe).take(ioctl_fionread(&pipe)?), sink)?;
    }
    Ok((timed_out, stderr.0.into()))
}

/// A stream as standard input. When it is cancelled, a command that will be killed sees no end of input.
pub struct Fed {
    stream: Arc<Stream>,
    hold_open: bool,
}

impl Read for Fed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.stream).read(buffer).or_else(|cause| if self.hold_open { Err(cause) } else { Ok(0) })
    }
}

/// Keeps the last [`MAX_OUTPUT`] bytes.
#[derive(Default)]
struct Tail(VecDeque<u8>);

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(MAX_OUTPUT));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_is_seen_with_and_without_the_kernels_help() {
        for exit_of in [exit_of, exit_by_thread] {
            let mut child = std::process::Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let exit = exit_of(Pid::from_child(&child)).unwrap();
            let ready = |limit| poll(&mut [PollFd::new(&exit, PollFlags::IN)], limit).unwrap();
            assert_eq!(ready(Some(&TICK)), 0);
            drop(child.stdin.take());
            assert_eq!(ready(None), 1);
            assert!(child.wait().unwrap().success());
        }
    }
}
