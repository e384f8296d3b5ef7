//! The agent's end of one request's stream.

use std::io::{self, Read, Write};
use std::sync::mpsc::Sender;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use kubeplant_protocol::Response;
use kubeplant_protocol::wire::{CHUNK, Frame, Inbox, StreamId, WINDOW};

use crate::error::{Result, other};

pub struct Stream {
    id: StreamId,
    frames: Sender<Vec<u8>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    inbox: Inbox,
    credit: usize,
    ended: bool,
    answered: bool,
    cancelled: bool,
    on_cancel: Option<Box<dyn FnOnce() + Send>>,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cancelled() -> io::Error {
    io::Error::other("the request was cancelled")
}

impl Stream {
    pub fn new(id: StreamId, frames: Sender<Vec<u8>>) -> Stream {
        let state = Mutex::new(State { credit: WINDOW, ..State::default() });
        Stream { id, frames, state, changed: Condvar::new() }
    }

    /// Takes in a frame from the other side.
    pub fn receive(&self, frame: Frame) -> io::Result<()> {
        let mut state = locked(&self.state);
        match frame {
            Frame::Data(_, bytes) => state.inbox.push(&bytes)?,
            Frame::End(_) => state.ended = true,
            Frame::Credit(_, bytes) => state.credit = state.credit.saturating_add(bytes as usize),
            _ => {
                state.cancelled = true;
                if let Some(hook) = state.on_cancel.take() {
                    hook();
                }
            }
        }
        self.changed.notify_all();
        Ok(())
    }

    pub fn cancel(&self) {
        let _ = self.receive(Frame::Close(self.id));
    }

    pub fn is_cancelled(&self) -> bool {
        locked(&self.state).cancelled
    }

    pub fn await_cancel(&self) {
        drop(self.wait_until(|_| false));
    }

    /// For long work to call between its parts.
    pub fn proceed(&self) -> io::Result<()> {
        if self.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    /// `hook` wakes whatever the request is blocked on. It must not block.
    pub fn on_cancel(&self, hook: impl FnOnce() + Send + 'static) {
        let mut state = locked(&self.state);
        if state.cancelled { hook() } else { state.on_cancel = Some(Box::new(hook)) }
    }

    /// Only a stream's first answer is sent.
    pub fn answer(&self, answer: Result<Response>) {
        if std::mem::replace(&mut locked(&self.state).answered, true) {
            return;
        }
        if let Err(cause) = self.send(Frame::Answer(self.id, answer)) {
            let _ = self.send(Frame::Answer(self.id, Err(other(format!("cannot answer: {cause}")))));
        }
    }

    pub fn end(&self) {
        let _ = self.send(Frame::End(self.id));
    }

    pub fn close(&self) {
        self.cancel();
        let _ = self.send(Frame::Close(self.id));
    }

    fn send(&self, frame: Frame) -> io::Result<()> {
        self.frames.send(frame.encode()?).map_err(|_| cancelled())
    }

    fn wait_until(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(locked(&self.state), |state| !ready(state) && !state.cancelled)
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// A stream that is cancelled before its end gives an error, never a short read.
impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.wait_until(|state| !state.inbox.is_empty() || state.ended);
        if state.inbox.is_empty() && !state.ended {
            return Err(cancelled());
        }
        let (count, credit) = state.inbox.pop(buffer);
        if let Some(credit) = credit {
            let _ = self.send(Frame::Credit(self.id, credit));
        }
        Ok(count)
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.wait_until(|state| state.credit > 0);
        if state.cancelled {
            return Err(cancelled());
        }
        let count = bytes.len().min(state.credit).min(CHUNK);
        state.credit -= count;
        drop(state);
        self.send(Frame::Data(self.id, bytes[..count].to_vec()))?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
