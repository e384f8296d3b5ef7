//! Passes downloads from host to host, so that the operator's machine sends each only once.
//!
//! The taker sends an offer's id, and gets the file under the offer's key. A key encrypts one file and nothing else,
//! so it needs no nonce. The taker trusts only the digest.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use kubeplant_protocol::{Response, Ticket};

use crate::error::{Context, Result};
use crate::files::absolute;
use crate::stream::{Stream, locked};
use crate::{download, net};

const BUFFER: usize = 256 << 10;
/// TCP tries a second time after one second.
const CONNECT: Duration = Duration::from_millis(1600);
const STALL: Duration = Duration::from_secs(10);

/// The files on offer, by their tickets' ids.
#[derive(Clone, Default)]
pub struct Offers(Arc<Mutex<HashMap<[u8; 16], Arc<Offer>>>>);

struct Offer {
    file: File,
    ticket: Ticket,
}

impl Offers {
    pub fn listen(&self, at: SocketAddr, stream: &Stream) -> Result<()> {
        let offers = self.clone();
        net::listen(at, stream, move |socket, _| offers.hand_over(socket)).cannot("listen on", at)
    }

    pub fn offer(&self, path: &str, ticket: Ticket, stream: &Stream) -> Result<()> {
        let file = File::open(absolute(path)?).cannot("read", path)?;
        locked(&self.0).insert(ticket.id, Arc::new(Offer { file, ticket }));
        stream.answer(Ok(Response::Done));
        stream.await_cancel();
        locked(&self.0).remove(&ticket.id);
        Ok(())
    }

    fn hand_over(&self, mut socket: &TcpStream) -> io::Result<()> {
        socket.set_read_timeout(Some(STALL))?;
        socket.set_write_timeout(Some(6 * STALL))?;
        let mut id = [0; 16];
        socket.read_exact(&mut id)?;
        let Some(offer) = locked(&self.0).get(&id).cloned() else { return Ok(()) };
        let mut offset = 0;
        let read =
            |buffer: &mut [u8]| offer.file.read_at(buffer, offset).inspect(|count| offset += *count as u64);
        pour(&offer.ticket, read, &mut socket)
    }
}

pub fn take(from: SocketAddr, ticket: Ticket, path: &str, digest: &str, stream: &Stream) -> Result<()> {
    download::receive(path, digest, |file| {
        let mut transfer = || {
            let mut socket = TcpStream::connect_timeout(&from, CONNECT)?;
            socket.set_read_timeout(Some(STALL))?;
            socket.write_all(&ticket.id)?;
            pour(&ticket, |buffer| stream.proceed().and_then(|()| socket.read(buffer)), file)
        };
        transfer().cannot("take the file from", from)
    })
}

/// Encrypts, or decrypts, all that `read` gives.
fn pour(
    ticket: &Ticket,
    mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
    to: &mut dyn Write,
) -> io::Result<()> {
    let (mut cipher, mut buffer) = (ChaCha20::new(&ticket.key.into(), &[0; 12].into()), vec![0; BUFFER]);
    loop {
        let count = read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        cipher
            .try_apply_keystream(&mut buffer[..count])
            .map_err(|_| io::Error::other("the file is too large"))?;
        to.write_all(&buffer[..count])?;
    }
}
