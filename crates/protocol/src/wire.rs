//! The bytes of a connection: the agent's [`greeting`] line, then [`Frame`]s in both directions.
//!
//! Each request has a stream of its own. A side may have [`WINDOW`] bytes of a stream's data unread
//! at the other side, so a stream that nobody reads delays no other.

use std::io::{self, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Request, Response};

/// The longest frame, without its length.
pub const MAX_FRAME: usize = 64 << 20;
/// The most data that a sender puts in one frame.
pub const CHUNK: usize = 64 << 10;
/// The credit that each direction of a stream starts with.
pub const WINDOW: usize = 2 << 20;
/// A side that has nothing to say sends a heartbeat this often.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// A side that hears nothing for this long ends the connection.
pub const SILENCE: Duration = Duration::from_secs(60);

/// What every version's greeting starts with.
pub const GREETING_PREFIX: &str = "kubeplant-agent protocol ";

/// The agent's first line, without the line feed. Frames do not describe themselves, so both sides
/// must have been built from the same source.
pub fn greeting() -> String {
    const SOURCES: [&[u8]; 3] =
        [include_bytes!("facts.rs"), include_bytes!("request.rs"), include_bytes!("wire.rs")];
    const HASH: u64 = fnv(fnv(fnv(0xcbf2_9ce4_8422_2325, SOURCES[0]), SOURCES[1]), SOURCES[2]);
    format!("{GREETING_PREFIX}{HASH:016x}")
}

const fn fnv(mut hash: u64, mut bytes: &[u8]) -> u64 {
    while let [byte, rest @ ..] = bytes {
        hash = (hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
        bytes = rest;
    }
    hash
}

pub type StreamId = u64;

/// Frames for a stream that the receiver has closed are dropped.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    /// To the agent: starts a stream.
    Open(StreamId, Request),
    /// From the agent, once for each stream.
    Answer(StreamId, Result<Response, Error>),
    Data(StreamId, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The sender has no more data, but still reads.
    End(StreamId),
    /// The sender has consumed this many bytes.
    Credit(StreamId, u32),
    /// The sender is done with the stream. To the agent, this cancels the request.
    Close(StreamId),
    Heartbeat,
}

impl Frame {
    /// A big-endian length of four bytes, then the frame in postcard's format.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = postcard::to_extend(self, vec![0; 4]).map_err(invalid)?;
        let length = bounded(bytes.len() - 4)? as u32;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(bytes)
    }

    /// The length of the body that follows this header.
    pub fn length(header: [u8; 4]) -> io::Result<usize> {
        bounded(u32::from_be_bytes(header) as usize)
    }

    pub fn decode(body: &[u8]) -> io::Result<Frame> {
        match postcard::take_from_bytes(body).map_err(invalid)? {
            (frame, []) => Ok(frame),
            _ => Err(invalid("a frame has bytes left over")),
        }
    }

    pub fn read(input: &mut impl Read) -> io::Result<Frame> {
        let mut header = [0; 4];
        input.read_exact(&mut header)?;
        let mut body = vec![0; Frame::length(header)?];
        input.read_exact(&mut body)?;
        Frame::decode(&body)
    }
}

fn bounded(length: usize) -> io::Result<usize> {
    if length > MAX_FRAME {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {MAX_FRAME}")));
    }
    Ok(length)
}

fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// The data that one side of a stream has received and not yet read.
#[derive(Default)]
pub struct Inbox {
    bytes: std::collections::VecDeque<u8>,
    /// Read, but not yet credited to the sender.
    owed: usize,
}

impl Inbox {
    /// Fails when the sender has gone beyond its credit.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.bytes.len() + self.owed + bytes.len() > WINDOW {
            return Err(invalid("a stream went beyond its credit"));
        }
        self.bytes.extend(bytes);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Gives the number of bytes read, and the credit to send when enough is owed.
    pub fn pop(&mut self, buffer: &mut [u8]) -> (usize, Option<u32>) {
        let front = self.bytes.as_slices().0;
        let count = front.len().min(buffer.len());
        buffer[..count].copy_from_slice(&front[..count]);
        self.bytes.drain(..count);
        self.owed += count;
        (count, (self.owed >= CHUNK).then(|| std::mem::take(&mut self.owed) as u32))
    }
}

/// An error of this kind.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error { kind, message: message.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_back_and_no_prefix_of_one_is_a_frame() {
        let lock = Request::Lock { path: "/run/lock".into(), owner: "ada".into() };
        let answer = Frame::Answer(u64::MAX, Err(error(ErrorKind::Http(404), "gone")));
        for frame in [Frame::Open(1, lock), answer, Frame::Data(2, vec![7; 300]), Frame::Heartbeat] {
            let bytes = frame.encode().unwrap();
            assert!(Frame::read(&mut &bytes[..]).unwrap() == frame);
            for cut in 4..bytes.len() {
                assert!(Frame::read(&mut &bytes[..cut]).is_err());
                assert!(Frame::decode(&bytes[4..cut]).is_err());
            }
            assert!(Frame::decode(&[&bytes[4..], &[0]].concat()).is_err());
        }
    }

    #[test]
    fn lengths_are_bounded_both_ways() {
        assert!(Frame::length(*b"Welc").is_err());
        assert!(Frame::Data(1, vec![0; MAX_FRAME]).encode().is_err());
    }

    #[test]
    fn an_inbox_takes_only_what_it_has_credited() {
        let mut inbox = Inbox::default();
        inbox.push(&vec![1; WINDOW]).unwrap();
        assert_eq!(inbox.pop(&mut [0; 10]), (10, None));
        assert!(inbox.push(&[1]).is_err());
        assert_eq!(inbox.pop(&mut [0; CHUNK]), (CHUNK, Some(CHUNK as u32 + 10)));
        inbox.push(&[1; CHUNK + 10]).unwrap();
        assert!(inbox.push(&[1]).is_err());
    }
}
