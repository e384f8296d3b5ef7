//! Tries the paths that the cluster will use, between the agents and on the real ports.

mod detours;
pub(crate) mod stall;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::World;
use kubeplant_core::world::paths::{DISCARD_PORT, Network, Path, Probed, Purpose, Reach};
use kubeplant_protocol::{Error, ErrorKind, Place, Probe, Query, Request, Response};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{Semaphore, watch};

use crate::Fleet;
use crate::remote::Remote;
use crate::ssh::Stream;

/// TCP tries a second time after one second, so one lost packet is no fault.
const TIMEOUT_MS: u32 = 1600;
/// How many paths are tried at a time.
const AT_ONCE: usize = 128;
/// Several packets even on a link with jumbo frames.
const FULL_BYTES: u32 = 32 << 10;
/// The MTUs that networks commonly have.
const MTUS: [u32; 19] = [
    576, 1000, 1200, 1280, 1300, 1350, 1380, 1400, 1420, 1440, 1450, 1460, 1480, 1492, 1500, 4000, 8950,
    9000, 9001,
];
/// IP's and TCP's headers, with time stamps.
const HEADERS: u32 = 52;
const HEADERS_IPV6: u32 = 72;

/// The agent's words for a greeting that is not a test listener's.
const DIVERTED: &str = "another program answered";

/// One host for the length of the probes. Its listeners end when this is dropped.
struct Station<'a> {
    host: &'a Host,
    remote: &'a Remote,
    /// Its position in the spec, which tells its stand-in for a pod from the others.
    index: usize,
    listeners: BTreeMap<u16, Stream>,
    /// The source and port of what has arrived; `None` when the host cannot watch.
    arrivals: Option<watch::Receiver<BTreeSet<SocketAddr>>>,
}

pub(crate) fn on_host(probe: Probe) -> Request {
    Request::Probe { place: Place::Host, probe }
}

/// A control plane that all hosts tried at once would be too busy to answer in time.
async fn in_batches<T>(attempts: impl Iterator<Item: Future<Output = Option<T>>>) -> Vec<T> {
    let turns = &Semaphore::new(AT_ONCE);
    let in_turn = attempts.map(|attempt| async move {
        let _turn = turns.acquire().await;
        attempt.await
    });
    join_all(in_turn).await.into_iter().flatten().collect()
}

/// Tries those of the `paths` of which the fleet holds both ends.
pub(crate) async fn probe(fleet: &Fleet, spec: &Spec, world: &World, mut paths: Vec<Path>) -> Network {
    paths.retain(|path| [&path.from, &path.to].iter().all(|end| fleet.remote(end).is_ok()));
    let mut inbound: BTreeMap<&str, Vec<&Path>> = BTreeMap::new();
    for path in &paths {
        inbound.entry(&path.to).or_default().push(path);
        inbound.entry(&path.from).or_default();
    }
    let hosts = spec.hosts.iter().enumerate().filter_map(|(index, host)| {
        Some((index, host, fleet.remote(&host.name).ok()?, inbound.get(&*host.name)?))
    });
    let stations =
        join_all(hosts.map(|(index, host, remote, inbound)| Station::open(index, host, remote, inbound)))
            .await;
    let stations: BTreeMap<&str, Station> =
        stations.into_iter().map(|station| (station.host.name.as_str(), station)).collect();

    let mut sized = BTreeSet::new();
    let attempts = paths.iter().filter_map(|path| {
        let (from, to) = (stations.get(&*path.from)?, stations.get(&*path.to)?);
        // One path of each pair is enough to find their MTU.
        let size = path.purpose.protocol() == "tcp"
            && to.listeners.contains_key(&path.port)
            && sized.insert((&path.from, &path.to));
        Some(async move {
            let reach = from.reach(spec, world, path, to, size).await?;
            Some(Probed { path: path.clone(), reach, arrived: None })
        })
    });
    let mut probed: Vec<Probed> = in_batches(attempts).await;

    // A refusal can be quicker than the news that its packet arrived.
    if probed.iter().any(Probed::is_stopped) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    for probed in
        probed.iter_mut().filter(|probed| probed.is_stopped() && probed.path.purpose != Purpose::Loopback)
    {
        probed.arrived =
            stations[&*probed.path.to].has_seen(stations[&*probed.path.from].host, probed.path.port);
    }
    let detours = detours::find(fleet, spec, world, &probed).await;
    Network { probed, detours }
}

impl<'a> Station<'a> {
    async fn open(index: usize, host: &'a Host, remote: &'a Remote, inbound: &[&Path]) -> Station<'a> {
        let vacant = inbound.iter().filter(|path| path.vacant && path.purpose != Purpose::Pods);
        let vacant: BTreeSet<(u16, Purpose)> = vacant.map(|path| (path.port, path.purpose)).collect();
        let listen = vacant.into_iter().map(async |(port, purpose)| {
            let at = SocketAddr::from((host.ip, port));
            let probe = if purpose == Purpose::Tunnel { Probe::ServeUdp { at } } else { Probe::Serve { at } };
            remote.connection.open(on_host(probe)).await.ok().map(|stream| (port, stream))
        });
        let ports: BTreeSet<u16> = inbound.iter().map(|path| path.port).collect();
        let watch = remote
            .connection
            .open(on_host(Probe::Watch { ports: ports.into_iter().collect(), ipv4: host.ip.is_ipv4() }));
        let (listeners, watch) = tokio::join!(join_all(listen), watch);
        Station {
            host,
            remote,
            index,
            listeners: listeners.into_iter().flatten().collect(),
            arrivals: watch.ok().map(collect),
        }
    }

    fn has_seen(&self, from: &Host, port: u16) -> Option<bool> {
        let seen = self.arrivals.as_ref()?.borrow();
        Some([from.ip, from.access_ip].iter().any(|ip| seen.contains(&SocketAddr::new(*ip, port))))
    }

    async fn call(&self, probe: Probe) -> Result<Response, Error> {
        self.remote.connection.call(on_host(probe)).await
    }

    /// `None` when the attempt says nothing about the path.
    async fn reach(
        &self,
        spec: &Spec,
        world: &World,
        path: &Path,
        to: &Station<'_>,
        size: bool,
    ) -> Option<Reach> {
        let (address, listening) =
            (SocketAddr::from((path.address(to.host), path.port)), to.listeners.contains_key(&path.port));
        let attempt = match path.purpose {
            Purpose::Pods => return self.send_as_pod(spec, to).await,
            // The kernel's tunnel answers no probe, so all there is to see is whether one arrives.
            Purpose::Tunnel if !listening => {
                let send = self.call(Probe::EchoUdp { to: address, timeout_ms: TIMEOUT_MS });
                let from = [self.host.ip, self.host.access_ip].map(|ip| SocketAddr::new(ip, path.port));
                return to.awaits(&from, send).await;
            }
            Purpose::Tunnel => self.call(Probe::EchoUdp { to: address, timeout_ms: TIMEOUT_MS }).await,
            _ => self.call(Probe::Connect { to: address, timeout_ms: TIMEOUT_MS }).await,
        };
        let answers =
            listening || world.hosts.get(&path.to).is_some_and(|state| state.accepts(to.host, path.port));
        // A component that keeps crashing may have listened only for a moment.
        let still_answers = async || {
            let survey = to.remote.survey(Query { ports: [path.port].into(), ..Query::default() });
            listening || !survey.await.is_ok_and(|survey| survey.listeners.is_empty())
        };
        let is_refused = attempt.as_ref().is_err_and(|error| error.message.ends_with("connection refused"));
        let is_stopped = is_refused && !(answers && still_answers().await);
        match attempt {
            Ok(_) if listening && path.purpose != Purpose::Tunnel => Some(self.exchange(address, size).await),
            Ok(_) => Some(Reach::Open(None)),
            Err(error) if error.kind == ErrorKind::TimedOut => Some(Reach::Dropped),
            Err(error) if error.kind == ErrorKind::Disconnected => None,
            // That is how a host answers for a component that is stopped.
            Err(_) if is_stopped => None,
            Err(error) => {
                Some(Reach::Rejected(error.message.rsplit(": ").next().unwrap_or_default().to_owned()))
            }
        }
    }

    async fn exchange(&self, to: SocketAddr, size: bool) -> Reach {
        let echo = async |bytes: u32| match self.call(Probe::Echo { to, bytes, timeout_ms: TIMEOUT_MS }).await
        {
            Ok(Response::Echoed { seen_as }) => Some(seen_as),
            _ => None,
        };
        let seen_as = match self
            .call(Probe::Echo { to, bytes: if size { FULL_BYTES } else { 0 }, timeout_ms: TIMEOUT_MS })
            .await
        {
            Ok(Response::Echoed { seen_as }) => Some(seen_as),
            Err(error) if error.message.ends_with(DIVERTED) => return Reach::Rejected(DIVERTED.into()),
            _ => None,
        };
        if seen_as.is_some() || !size {
            return Reach::Open(seen_as);
        }
        let headers = if to.is_ipv4() { HEADERS } else { HEADERS_IPV6 };
        // A busy host fails at any size. A narrow path fails again, while smaller packets pass beside it.
        let (full, by_size) = tokio::join!(echo(FULL_BYTES), join_all(MTUS.map(|mtu| echo(mtu - headers))));
        let largest = MTUS.iter().zip(by_size).take_while(|(_, passed)| passed.is_some()).last();
        match (full, largest) {
            (None, Some((mtu, _))) if Some(mtu) != MTUS.last() => Reach::Narrow(*mtu),
            _ => Reach::Open(full),
        }
    }

    /// Hands the other node a packet between two addresses from the end of the pod range.
    async fn send_as_pod(&self, spec: &Spec, to: &Station<'_>) -> Option<Reach> {
        let pod = |station: &Station| -> IpAddr {
            let back = 1 + station.index as u32;
            match spec.pods().broadcast() {
                IpAddr::V4(end) => Ipv4Addr::from_bits(end.to_bits().wrapping_sub(back)).into(),
                IpAddr::V6(end) => Ipv6Addr::from_bits(end.to_bits().wrapping_sub(back.into())).into(),
            }
        };
        let (source, target) = (pod(self), SocketAddr::new(pod(to), DISCARD_PORT));
        let send = async {
            for _ in 0..6 {
                self.call(Probe::SendAs { source, to: target, via: to.host.ip }).await?;
                tokio::time::sleep(Duration::from_millis((TIMEOUT_MS / 6).into())).await;
            }
            Ok(Response::Done)
        };
        to.awaits(&[SocketAddr::new(source, DISCARD_PORT)], send).await
    }

    /// Whether a packet from one of `sources` arrives here while `send` lasts.
    async fn awaits(
        &self,
        sources: &[SocketAddr],
        send: impl Future<Output = Result<Response, Error>>,
    ) -> Option<Reach> {
        let mut arrivals = self.arrivals.clone()?;
        let sent = async {
            let sent = send.await;
            // The news comes over this host's connection, which may be slower than the sender's.
            self.remote.survey(Default::default()).await.ok();
            tokio::time::sleep(Duration::from_millis(200)).await;
            sent
        };
        tokio::select! {
            biased;
            seen = arrivals.wait_for(|seen| sources.iter().any(|source| seen.contains(source))) => seen.ok().map(|_| Reach::Open(None)),
            sent = sent => match sent {
                Err(error) if error.kind != ErrorKind::TimedOut => None,
                _ => Some(Reach::Dropped),
            },
        }
    }
}

/// Gathers what a watch reports, until nobody is left to look.
fn collect(stream: Stream) -> watch::Receiver<BTreeSet<SocketAddr>> {
    let (sender, receiver) = watch::channel(BTreeSet::new());
    tokio::spawn(async move {
        let mut lines = BufReader::new(stream).lines();
        let read = async {
            while let Ok(Some(line)) = lines.next_line().await {
                sender.send_modify(|seen| seen.extend(line.parse::<SocketAddr>()));
            }
        };
        tokio::select! {
            () = read => {}
            () = sender.closed() => {}
        }
    });
    receiver
}
