//! Brings a file from the operator's cache to many hosts: once over SSH, and from there from host to host.

mod tree;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::Seek;
use std::path::Path;
use std::time::Duration;

use kubeplant_core::layout::RELAY_PORT;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_protocol::{ErrorKind, Request, Ticket};
use tokio::sync::{Notify, OnceCell, Semaphore};

use self::tree::{Links, Source, Spread};
use crate::Fleet;
use crate::failure::{Failure, Result};
use crate::ssh::Stream;

/// An upload that has not moved for this long keeps no other host waiting.
const STALL: Duration = Duration::from_secs(5);
/// Neither does the first upload of a file that moves fewer bytes in that time, if it goes to a worker.
const BRISK: u64 = 5 << 20;
/// How many uploads are under way at once. Each holds megabytes of memory.
const UPLOADS: usize = 16;

pub(crate) struct Relay<'a> {
    fleet: &'a Fleet,
    /// Each with its listener, once that has been asked for.
    hosts: HashMap<&'a str, (&'a Host, OnceCell<Option<Stream>>)>,
    /// By digest.
    files: RefCell<HashMap<String, Shared>>,
    links: RefCell<Links>,
    changed: Notify,
    uploads: Semaphore,
}

/// A file that is to be put on a host.
pub(crate) struct Parcel<'p> {
    pub from: &'p Path,
    pub to: &'p str,
    pub digest: &'p str,
    /// How many hosts may ask for it in this run.
    pub takers: usize,
}

struct Shared {
    ticket: Ticket,
    spread: Spread,
    delivered: HashSet<String>,
    was_slow: bool,
    /// Each keeps the file's space on a host taken, even after it is installed.
    offers: Vec<Stream>,
}

/// A source's share, which is given back however the transfer ends.
struct Booking<'b> {
    relay: &'b Relay<'b>,
    digest: &'b str,
    source: Source,
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        self.relay.with(self.digest, |file| file.spread.release(&self.source));
        self.relay.changed.notify_waiters();
    }
}

pub(crate) fn open(path: &Path) -> Result<std::fs::File> {
    std::fs::File::open(path)
        .map_err(|error| Failure::new(format!("cannot read {} on this machine: {error}", path.display())))
}

impl<'a> Relay<'a> {
    pub fn new(fleet: &'a Fleet, spec: &'a Spec) -> Relay<'a> {
        let hosts = spec.hosts.iter().map(|host| (host.name.as_str(), (host, OnceCell::new()))).collect();
        Relay {
            fleet,
            hosts,
            files: RefCell::default(),
            links: RefCell::default(),
            changed: Notify::new(),
            uploads: Semaphore::new(UPLOADS),
        }
    }

    fn with<T>(&self, digest: &str, work: impl FnOnce(&mut Shared) -> T) -> T {
        let new = || Shared {
            ticket: Ticket { id: crate::pki::random(), key: crate::pki::random() },
            spread: Spread::default(),
            delivered: HashSet::new(),
            was_slow: false,
            offers: Vec::new(),
        };
        work(self.files.borrow_mut().entry(digest.into()).or_insert_with(new))
    }

    pub async fn deliver(&self, parcel: &Parcel<'_>, host: &Host) -> Result {
        let ticket = self.with(parcel.digest, |file| file.ticket);
        // The booking lasts until the host offers the file itself, so that no other begins an upload meanwhile.
        let _booking = loop {
            let booking = self.book(parcel.digest, host).await;
            let Source::Host(holder) = &booking.source else {
                break self.upload(parcel, host, booking).await?;
            };
            let from = (self.hosts[&**holder].0.access_ip, RELAY_PORT).into();
            let take = Request::Take { from, ticket, path: parcel.to.into(), digest: parcel.digest.into() };
            match self.fleet.remote(&host.name)?.connection.call(take).await {
                Err(error) if error.kind == ErrorKind::Disconnected => return Err(error.into()),
                taken => {
                    self.links.borrow_mut().note(holder, &host.name, taken.is_ok());
                    if taken.is_ok() {
                        break Some(booking);
                    }
                }
            }
        };
        let is_wanted = |file: &mut Shared| file.delivered.len() < parcel.takers;
        // An upgrade asks twice for each file: to fetch it, and to install it.
        let offers =
            self.with(parcel.digest, |file| file.delivered.insert(host.name.clone()) && is_wanted(file));
        let offer = if offers { self.offer(parcel, host, ticket).await } else { None };
        self.with(parcel.digest, |file| {
            file.spread.holders.extend(offer.iter().map(|_| (host.name.clone(), 0)));
            file.offers.extend(offer);
            if !is_wanted(file) {
                file.offers.clear();
            }
        });
        self.changed.notify_waiters();
        Ok(())
    }

    async fn book<'b>(&'b self, digest: &'b str, host: &Host) -> Booking<'b> {
        loop {
            let changed = self.changed.notified();
            if let Some(source) = self.with(digest, |file| file.spread.book(&self.links.borrow(), &host.name))
            {
                return Booking { relay: self, digest, source };
            }
            changed.await;
        }
    }

    async fn upload<'b>(
        &self,
        parcel: &Parcel<'_>,
        host: &Host,
        booking: Booking<'b>,
    ) -> Result<Option<Booking<'b>>> {
        let turn = self.uploads.acquire().await;
        let (file, mut held) = (open(parcel.from)?, Some((booking, turn)));
        // The two share their position.
        let mut twin = file.try_clone().map_err(|error| Failure::new(error.to_string()))?;
        let request = Request::Upload { path: parcel.to.into(), digest: parcel.digest.into() };
        let send = self.fleet.remote(&host.name)?.connection.send(request, tokio::fs::File::from_std(file));
        let (mut send, mut position) = (std::pin::pin!(send), 0);
        loop {
            if let Ok(sent) = tokio::time::timeout(STALL, &mut send).await {
                return Ok(sent.map(|_| held.map(|(booking, _)| booking))?);
            }
            let moved = twin.stream_position().unwrap_or(position).saturating_sub(position);
            position += moved;
            let is_first = |file: &mut Shared| !std::mem::replace(&mut file.was_slow, true);
            if moved == 0 || (moved < BRISK && !host.is_core() && self.with(parcel.digest, is_first)) {
                held = None;
            }
        }
    }

    /// `None` when the host cannot serve.
    async fn offer(&self, parcel: &Parcel<'_>, host: &Host, ticket: Ticket) -> Option<Stream> {
        let connection = &self.fleet.remote(&host.name).ok()?.connection;
        let listen = async || connection.open(Request::Relay { at: (host.ip, RELAY_PORT).into() }).await.ok();
        self.hosts.get(&*host.name)?.1.get_or_init(listen).await.as_ref()?;
        connection.open(Request::Offer { path: parcel.to.into(), ticket }).await.ok()
    }
}
