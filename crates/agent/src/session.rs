//! One connection, from the greeting to the release of its locks.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use kubeplant_protocol::wire::{self, CHUNK, Frame, HEARTBEAT, StreamId};
use kubeplant_protocol::{Request, Response};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Context, Result};
use crate::lock::Locks;
use crate::stream::{Stream, locked};
use crate::{download, facts, files, install, net, process, relay};

/// How long cancelled requests get to clean up. One may be stuck on a dead mount for ever.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Session {
    tasks: Mutex<HashMap<StreamId, Task>>,
    locks: Locks,
    offers: relay::Offers,
}

struct Task {
    stream: Arc<Stream>,
    wait: Wait,
}

/// How long a request holds up the agent's exit.
#[derive(Clone, Copy)]
enum Wait {
    No,
    ForCleanUp,
    ToItsEnd,
}

impl Wait {
    fn of(request: &Request) -> Wait {
        match request {
            Request::Run(command) | Request::Feed(command) if !command.interruptible => Wait::ToItsEnd,
            Request::System | Request::Survey(_) | Request::Tunnel(_) | Request::Probe { .. } => Wait::No,
            _ => Wait::ForCleanUp,
        }
    }
}

/// Serves requests until `input` ends or says nothing for `silence`.
pub fn serve(
    input: impl Read + AsFd,
    mut output: impl Write + Send + 'static,
    silence: Duration,
) -> io::Result<()> {
    output.write_all(format!("{}\n", wire::greeting()).as_bytes())?;
    let (frames, queue) = mpsc::channel();
    thread::Builder::new().spawn(move || write_frames(output, &queue))?;
    let session = Arc::new(Session::default());
    let Err(cause) = session.read_frames(BufReader::with_capacity(CHUNK, Impatient(input, silence)), &frames);
    session.wind_down();
    if cause.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(cause) }
}

fn write_frames(mut output: impl Write, queue: &Receiver<Vec<u8>>) -> io::Result<()> {
    loop {
        match queue.recv_timeout(HEARTBEAT) {
            Ok(bytes) => output.write_all(&bytes)?,
            Err(RecvTimeoutError::Timeout) => output.write_all(&Frame::Heartbeat.encode()?)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

struct Impatient<R>(R, Duration);

impl<R: Read + AsFd> Read for Impatient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = Timespec::try_from(self.1).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&limit))? {
            0 => Err(io::Error::new(io::ErrorKind::TimedOut, "kubeplant sent no heartbeat")),
            _ => self.0.read(buffer),
        }
    }
}

impl Session {
    fn read_frames(
        self: &Arc<Self>,
        mut input: impl Read,
        frames: &Sender<Vec<u8>>,
    ) -> io::Result<std::convert::Infallible> {
        loop {
            match Frame::read(&mut input)? {
                Frame::Heartbeat => {}
                Frame::Open(id, request) => self.start(id, request, frames),
                Frame::Answer(..) => return Err(io::Error::other("kubeplant sent an answer")),
                frame @ (Frame::Data(id, _) | Frame::End(id) | Frame::Credit(id, _) | Frame::Close(id)) => {
                    if let Some(task) = locked(&self.tasks).get(&id) {
                        task.stream.receive(frame)?;
                    }
                }
            }
        }
    }

    fn start(self: &Arc<Self>, id: StreamId, request: Request, frames: &Sender<Vec<u8>>) {
        let wait = Wait::of(&request);
        let stream = Arc::new(Stream::new(id, frames.clone()));
        locked(&self.tasks).insert(id, Task { stream: stream.clone(), wait });
        let (session, own) = (self.clone(), stream.clone());
        let started =
            thread::Builder::new().spawn(move || session.finish(id, &own, session.handle(id, request, &own)));
        if let Err(cause) = started.cannot("start", "a thread") {
            self.finish(id, &stream, Err(cause));
        }
    }

    fn finish(&self, id: StreamId, stream: &Stream, answer: Result<Response>) {
        stream.answer(answer);
        stream.close();
        locked(&self.tasks).remove(&id);
    }

    fn handle(&self, id: StreamId, request: Request, stream: &Arc<Stream>) -> Result<Response> {
        let done = |()| Response::Done;
        match request {
            Request::Lock { path, owner } => self.locks.take(&path, &owner, stream).map(done),
            Request::System => Ok(Response::System(Box::new(facts::system()?))),
            Request::Survey(query) => Ok(Response::Survey(Box::new(facts::survey(&query)?))),
            Request::File(operation) => files::apply(operation, stream).map(done),
            Request::Run(command) => process::run(command, stream).map(Response::Output),
            Request::Feed(command) => process::feed(command, stream).map(Response::Output),
            Request::Download(download) => download::download(&download, stream).map(done),
            Request::Verify(download) => download::verify(&download, stream).map(done),
            Request::Reach(download) => download::reach(&download, stream).map(done),
            Request::Read { path } => download::send(&path, stream).map(done),
            Request::TimeSync { directory } => facts::time_sync(&directory).map(Response::Timings),
            Request::Upload { path, digest } => download::upload(&path, &digest, stream).map(done),
            Request::Relay { at } => self.offers.listen(at, stream).map(done),
            Request::Offer { path, ticket } => self.offers.offer(&path, ticket, stream).map(done),
            Request::Take { from, ticket, path, digest } => {
                relay::take(from, ticket, &path, &digest, stream).map(done)
            }
            Request::Install(what) => install::install(&what, stream).map(Response::Installed),
            Request::Tunnel(endpoint) => net::tunnel(&endpoint, stream).map(done),
            Request::Probe { place, probe } => net::probe(&place, probe, stream),
            Request::InOrder(requests) => Ok(Response::Each(self.in_order(id, requests, stream))),
        }
    }

    fn in_order(&self, id: StreamId, requests: Vec<Request>, stream: &Arc<Stream>) -> Vec<Result<Response>> {
        let mut answers = Vec::new();
        for request in requests {
            locked(&self.tasks).entry(id).and_modify(|task| task.wait = Wait::of(&request));
            if stream.is_cancelled() {
                break;
            }
            let answer = self.handle(id, request, stream);
            let has_worked = match &answer {
                Ok(Response::Output(output)) => output.code == Some(0),
                other => other.is_ok(),
            };
            answers.push(answer);
            if !has_worked {
                break;
            }
        }
        answers
    }

    fn wind_down(&self) {
        self.locks.announce_end();
        locked(&self.tasks).values().for_each(|task| task.stream.cancel());
        let since = Instant::now();
        while locked(&self.tasks).values().any(|task| match task.wait {
            Wait::No => false,
            Wait::ForCleanUp => since.elapsed() < GRACE,
            Wait::ToItsEnd => true,
        }) {
            thread::sleep(Duration::from_millis(5));
        }
        self.locks.release();
    }
}
