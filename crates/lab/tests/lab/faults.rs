//! Faults, seen through real sockets.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use kubeplant_lab::{Action, Fault, Host, Lab, Protocol, Source};

use self::Outcome::{Arrives, Refused, Vanishes};
use crate::name;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Arrives,
    Refused,
    Vanishes,
}

impl Outcome {
    /// An answer may take long on a busy machine, while silence looks the same however long one waits.
    fn patience(self) -> Duration {
        if self == Vanishes { Duration::from_millis(300) } else { Duration::from_secs(60) }
    }

    #[track_caller]
    fn assert<T>(self, result: io::Result<T>) {
        let seen = match result.map_err(|error| error.kind()) {
            Ok(_) => Arrives,
            Err(ErrorKind::ConnectionRefused) => Refused,
            Err(ErrorKind::TimedOut | ErrorKind::WouldBlock | ErrorKind::HostUnreachable) => Vanishes,
            Err(other) => panic!("unexpected error: {other}"),
        };
        assert_eq!(seen, self);
    }
}

/// Connects, and passes a burst that is larger than any packet.
#[track_caller]
fn tcp(from: &Host, to: &Host, port: u16, wanted: Outcome) -> Result<()> {
    let listener = to.within(|| TcpListener::bind((to.address(), port)))??;
    let connected =
        from.within(|| TcpStream::connect_timeout(&(to.address(), port).into(), wanted.patience()))?;
    wanted.assert(connected.and_then(|mut sender| {
        sender.write_all(&[0; 8000])?;
        let mut receiver = listener.accept()?.0;
        receiver.set_read_timeout(Some(wanted.patience()))?;
        receiver.read_exact(&mut [0; 8000])
    }));
    Ok(())
}

/// Sends one packet of `size` bytes with its headers.
#[track_caller]
fn udp(
    from: (&Host, Ipv4Addr),
    to: (&Host, Ipv4Addr),
    port: u16,
    size: usize,
    wanted: Outcome,
) -> Result<()> {
    let receiver = to.0.within(|| UdpSocket::bind((to.1, port)))??;
    let sender = from.0.within(|| UdpSocket::bind((from.1, 0)))??;
    sender.connect((to.1, port))?;
    sender.send(&vec![0; size - 28])?;
    let listening = if wanted == Refused { &sender } else { &receiver };
    listening.set_read_timeout(Some(wanted.patience()))?;
    wanted.assert(listening.recv(&mut [0; 1500]));
    if wanted == Vanishes {
        assert!(sender.take_error()?.is_none());
    }
    Ok(())
}

fn at(host: &Host) -> (&Host, Ipv4Addr) {
    (host, host.address())
}

#[track_caller]
fn operator(lab: &Lab, to: &Host, wanted: Outcome) -> Result<()> {
    wanted.assert(lab.within(|| TcpStream::connect_timeout(&(to.address(), 22).into(), wanted.patience()))?);
    Ok(())
}

/// Two hosts on one subnet, and one on the other.
fn three(test: &str) -> Result<(Lab, [Host; 3])> {
    let lab = Lab::start_from(&name(test), 2, Source::Upstream)?;
    let hosts = [lab.host(1), lab.host(2), lab.add_remote_host()?];
    Ok((lab, hosts))
}

#[test]
fn ports_are_dropped_or_rejected_between_the_chosen_hosts() -> Result<()> {
    let (lab, [one, two, far]) = three("ports")?;
    assert!(one.sh(&format!("ip route get {}", far.address()))?.contains("via 192.0.2.1 "));
    lab.inject(&Fault::drop_tcp([22, 2379]))?;
    lab.inject(&Fault::drop_udp([4789]))?;
    lab.inject(&Fault::reject_udp([8472]))?;
    let (action, protocol) = (Action::Reject, Protocol::Tcp);
    lab.inject(&Fault::Ports { action, protocol, ports: vec![6443], from: vec![1], to: vec![2, 3] })?;
    for peer in [&two, &far] {
        tcp(&one, peer, 2379, Vanishes)?;
        tcp(&one, peer, 2380, Arrives)?;
        tcp(&one, peer, 6443, Refused)?;
        tcp(peer, &one, 6443, Arrives)?;
        udp(at(&one), at(peer), 2379, 100, Arrives)?;
        udp(at(peer), at(&one), 4789, 100, Vanishes)?;
        udp(at(peer), at(&one), 8472, 100, Refused)?;
        operator(&lab, peer, Arrives)?;
    }
    tcp(&far, &two, 6443, Arrives)?;
    assert_eq!(two.sh("nft list ruleset")?, "");

    one.reboot()?;
    tcp(&one, &two, 6443, Refused)?;
    tcp(&two, &lab.add_host()?, 2379, Vanishes)?;

    lab.heal()?;
    tcp(&one, &two, 2379, Arrives)?;
    tcp(&one, &far, 6443, Arrives)?;
    Ok(())
}

#[test]
fn a_host_is_partitioned_isolated_or_off() -> Result<()> {
    let (lab, [one, two, far]) = three("isolate")?;
    lab.inject(&Fault::Partition(2))?;
    udp(at(&one), at(&two), 80, 100, Vanishes)?;
    udp(at(&two), at(&far), 80, 100, Vanishes)?;
    tcp(&one, &far, 80, Arrives)?;
    operator(&lab, &two, Arrives)?;

    lab.heal()?;
    lab.inject(&Fault::Isolate(2))?;
    two.reboot()?;
    tcp(&one, &two, 80, Vanishes)?;
    operator(&lab, &two, Vanishes)?;
    lab.heal()?;
    tcp(&one, &two, 80, Arrives)?;

    let mut session = lab.within(|| TcpStream::connect((two.address(), 22)))??;
    BufReader::new(&session).read_line(&mut String::new())?;
    two.stop()?;
    session.set_read_timeout(Some(Vanishes.patience()))?;
    Vanishes.assert(session.read(&mut [0; 1000]));
    operator(&lab, &two, Vanishes)
}

#[test]
fn large_packets_and_pod_addresses_can_be_lost() -> Result<()> {
    let (lab, [one, two, far]) = three("mtu")?;
    let pod = (&two, Ipv4Addr::new(203, 0, 113, 2));
    two.sh("ip address add 203.0.113.2/32 dev lo")?;
    one.sh("ip route add 203.0.113.2 via 192.0.2.12")?;

    lab.inject(&Fault::MtuBlackHole { mtu: 1300, hosts: vec![2] })?;
    for (from, to) in [(at(&one), at(&two)), (at(&two), at(&far)), (at(&one), pod)] {
        udp(from, to, 80, 1300, Arrives)?;
        udp(from, to, 80, 1301, Vanishes)?;
    }
    udp(at(&one), at(&far), 80, 1500, Arrives)?;
    tcp(&one, &two, 80, Vanishes)?;
    two.sh("ip link set eth0 mtu 1300")?;
    tcp(&one, &two, 81, Arrives)?;

    lab.heal()?;
    udp(pod, at(&one), 80, 100, Arrives)?;
    lab.inject(&Fault::SourceCheck)?;
    udp(pod, at(&one), 80, 100, Vanishes)?;
    udp(at(&two), at(&one), 80, 100, Arrives)
}
