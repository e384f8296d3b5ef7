//! kubeplant's end of one request's stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use kubeplant_protocol::wire::{CHUNK, Frame, Inbox, StreamId, WINDOW};
use kubeplant_protocol::{Error, Response};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::connection::{Connection, Streams};
use crate::local::locked;

/// Bytes to and from the other end of a tunnel. Dropping it ends its request.
pub struct Stream {
    connection: Connection,
    id: StreamId,
    shut_down: bool,
}

/// What the connection knows of a stream.
#[derive(Default)]
pub(super) struct Slot {
    answer: Option<oneshot::Sender<Result<Response, Error>>>,
    inbox: Inbox,
    credit: usize,
    ended: bool,
    closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Slot {
    pub fn new(answer: oneshot::Sender<Result<Response, Error>>) -> Slot {
        Slot { answer: Some(answer), credit: WINDOW, ..Slot::default() }
    }

    pub fn receive(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Answer(_, answer) => drop(self.answer.take().map(|sender| sender.send(answer))),
            Frame::Data(_, bytes) => self.inbox.push(&bytes)?,
            Frame::End(_) => self.ended = true,
            Frame::Credit(_, bytes) => self.credit = self.credit.saturating_add(bytes as usize),
            _ => self.close(),
        }
        self.wake();
        Ok(())
    }

    pub fn close(&mut self) {
        (self.closed, self.answer) = (true, None);
        self.wake();
    }

    fn wake(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

impl Stream {
    pub(super) fn new(connection: Connection, id: StreamId) -> Stream {
        Stream { connection, id, shut_down: false }
    }
}

fn broken(streams: &Streams, kind: io::ErrorKind) -> io::Error {
    streams.ended.clone().map_or(kind.into(), |cause| io::Error::new(kind, cause))
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut streams = locked(&self.connection.streams);
        match streams.slots.get_mut(&self.id) {
            Some(slot) if !slot.inbox.is_empty() || slot.ended => {
                let (count, credit) =
                    slot.inbox.pop(buffer.initialize_unfilled_to(buffer.remaining().min(CHUNK)));
                buffer.advance(count);
                Poll::Ready(
                    credit.map_or(Ok(()), |credit| self.connection.post(&Frame::Credit(self.id, credit))),
                )
            }
            Some(slot) if !slot.closed => {
                slot.reader = Some(context.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(Err(broken(&streams, io::ErrorKind::ConnectionReset))),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut streams = locked(&self.connection.streams);
        let Some(slot) = streams.slots.get_mut(&self.id).filter(|slot| !slot.closed && !self.shut_down)
        else {
            return Poll::Ready(Err(broken(&streams, io::ErrorKind::BrokenPipe)));
        };
        if slot.credit == 0 {
            slot.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = bytes.len().min(slot.credit).min(CHUNK);
        slot.credit -= count;
        drop(streams);
        Poll::Ready(self.connection.post(&Frame::Data(self.id, bytes[..count].to_vec())).map(|()| count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let already = std::mem::replace(&mut self.shut_down, true);
        Poll::Ready(if already { Ok(()) } else { self.connection.post(&Frame::End(self.id)) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if locked(&self.connection.streams).slots.remove(&self.id).is_some_and(|slot| !slot.closed) {
            let _ = self.connection.post(&Frame::Close(self.id));
        }
    }
}
