//! Requests to one agent, multiplexed over its standard input and output.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kubeplant_protocol::wire::{CHUNK, Frame, HEARTBEAT, SILENCE, StreamId, error};
use kubeplant_protocol::{Error, ErrorKind, Request, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdin;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::diagnose::last_lines;
use super::process::Process;
use super::stream::{Slot, Stream};
use crate::local::locked;

/// How long the agent gets to exit once it has been told to.
const FAREWELL: Duration = Duration::from_secs(2);

/// Requests run side by side, and dropping one's future cancels it. The agent ends when the last clone
/// and the last [`Stream`] are dropped.
#[derive(Clone)]
pub struct Connection {
    pub(super) streams: Arc<Mutex<Streams>>,
    /// Encoded frames. `None` ends the agent's input. Credit bounds the data in here.
    queue: mpsc::UnboundedSender<Option<Vec<u8>>>,
    /// Its sender is dropped when the connection is over.
    over: watch::Receiver<()>,
}

#[derive(Default)]
pub(super) struct Streams {
    pub slots: HashMap<StreamId, Slot>,
    last_id: StreamId,
    /// Why the connection ended.
    pub ended: Option<Error>,
}

type Answer = oneshot::Receiver<Result<Response, Error>>;

impl Connection {
    pub(super) fn new(process: Process) -> Connection {
        let (queue, frames) = mpsc::unbounded_channel();
        let (running, over) = watch::channel(());
        let streams = Arc::<Mutex<Streams>>::default();
        tokio::spawn(drive(process, frames, streams.clone(), running));
        Connection { streams, queue, over }
    }

    pub async fn call(&self, request: Request) -> Result<Response, Error> {
        let (mut stream, answer) = self.start(request)?;
        let _ = stream.shutdown().await;
        self.wait(answer).await
    }

    /// For `Upload` and `Feed`. The agent may answer before it has read all of `data`.
    pub async fn send(
        &self,
        request: Request,
        data: impl AsyncRead + Unpin + Send,
    ) -> Result<Response, Error> {
        let (mut stream, answer) = self.start(request)?;
        let pour = async {
            let (mut data, mut buffer) = (data, vec![0; CHUNK]);
            loop {
                let count = data.read(&mut buffer).await?;
                let sent = if count == 0 {
                    stream.shutdown().await
                } else {
                    stream.write_all(&buffer[..count]).await
                };
                if count == 0 || sent.is_err() {
                    return io::Result::Ok(());
                }
            }
        };
        tokio::select! {
            answer = self.wait(answer) => answer,
            Err(cause) = pour => Err(error(ErrorKind::Other, format!("cannot read the data to send: {cause}"))),
        }
    }

    /// For a tunnel, a listener and the like, which last until the stream is dropped.
    pub async fn open(&self, request: Request) -> Result<Stream, Error> {
        let (stream, answer) = self.start(request)?;
        self.wait(answer).await.map(|_| stream)
    }

    /// Ends the agent, for every clone, and waits briefly until it has let go of its locks.
    pub async fn close(&self) {
        let _ = self.queue.send(None);
        let _ = self.over.clone().changed().await;
    }

    fn start(&self, request: Request) -> Result<(Stream, Answer), Error> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut streams = locked(&self.streams);
            if let Some(cause) = &streams.ended {
                return Err(cause.clone());
            }
            streams.last_id += 1;
            let id = streams.last_id;
            streams.slots.insert(id, Slot::new(sender));
            id
        };
        let stream = Stream::new(self.clone(), id);
        self.post(&Frame::Open(id, request))
            .map_err(|cause| error(ErrorKind::Other, format!("cannot send the request: {cause}")))?;
        Ok((stream, answer))
    }

    async fn wait(&self, answer: Answer) -> Result<Response, Error> {
        answer.await.unwrap_or_else(|_| {
            let unanswered = || error(ErrorKind::Other, "the agent did not answer the request");
            Err(locked(&self.streams).ended.clone().unwrap_or_else(unanswered))
        })
    }

    /// A frame for a connection that has ended is dropped: its stream learns of the end anyway.
    pub(super) fn post(&self, frame: &Frame) -> io::Result<()> {
        let _ = self.queue.send(Some(frame.encode()?));
        Ok(())
    }
}

async fn drive(
    process: Process,
    frames: mpsc::UnboundedReceiver<Option<Vec<u8>>>,
    streams: Arc<Mutex<Streams>>,
    _running: watch::Sender<()>,
) {
    let Process { stdin, stdout, mut stderr, guard } = process;
    stderr.bytes.clear();
    let complaints = async {
        loop {
            stderr.more().await;
        }
    };
    let mut closed = false;
    let cause = tokio::select! {
        Err(cause) = read_frames(stdout, &streams) => cause,
        () = write_frames(stdin, frames, &mut closed) => io::ErrorKind::UnexpectedEof.into(),
        () = complaints => io::ErrorKind::UnexpectedEof.into(),
    };
    let message = if closed {
        "the connection was closed".into()
    } else if cause.kind() == io::ErrorKind::UnexpectedEof {
        let said = last_lines(&stderr.finish().await).pop();
        format!("the connection ended{}", said.map(|line| format!(": {line}")).unwrap_or_default())
    } else {
        format!("the connection ended: {cause}")
    };
    drop(guard);
    {
        let mut streams = locked(&streams);
        streams.ended = Some(error(ErrorKind::Disconnected, message));
        streams.slots.values_mut().for_each(Slot::close);
    }
}

/// Returns when the agent has had its time to exit.
async fn write_frames(
    mut stdin: ChildStdin,
    mut frames: mpsc::UnboundedReceiver<Option<Vec<u8>>>,
    closed: &mut bool,
) {
    // The queue is read even while the pipe is full, so that a dead link cannot hold up a close.
    let (mut pending, mut written) = (std::collections::VecDeque::<Vec<u8>>::new(), 0);
    loop {
        let front = pending.front().map_or(&[][..], |frame| &frame[written..]);
        tokio::select! {
            next = timeout(HEARTBEAT, frames.recv()) => match next {
                Ok(Some(Some(frame))) => pending.push_back(frame),
                Ok(_) => break *closed = true,
                Err(_) => pending.extend(Frame::Heartbeat.encode()),
            },
            result = stdin.write(front), if !front.is_empty() => match result {
                Ok(count) if count == front.len() => (_, written) = (pending.pop_front(), 0),
                Ok(count) => written += count,
                Err(_) => break,
            },
        }
    }
    drop(stdin);
    tokio::time::sleep(FAREWELL).await;
}

async fn read_frames(
    mut stdout: BufReader<impl AsyncRead + Unpin>,
    streams: &Mutex<Streams>,
) -> io::Result<()> {
    loop {
        let mut header = [0; 4];
        fill(&mut stdout, &mut header).await?;
        let mut body = vec![0; Frame::length(header)?];
        fill(&mut stdout, &mut body).await?;
        match Frame::decode(&body)? {
            Frame::Heartbeat => {}
            Frame::Open(..) => return Err(io::Error::other("the agent sent a request")),
            frame @ (Frame::Answer(id, _)
            | Frame::Data(id, _)
            | Frame::End(id)
            | Frame::Credit(id, _)
            | Frame::Close(id)) => {
                if let Some(slot) = locked(streams).slots.get_mut(&id) {
                    slot.receive(frame)?;
                }
            }
        }
    }
}

/// Any byte shows that the agent is alive, however slowly a large frame arrives.
async fn fill(input: &mut (impl AsyncRead + Unpin), mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let silent = |_| io::Error::other(format!("the agent was silent for {} s", SILENCE.as_secs()));
        match timeout(SILENCE, input.read(buffer)).await.map_err(silent)?? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => buffer = &mut buffer[count..],
        }
    }
    Ok(())
}
