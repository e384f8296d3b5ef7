//! Tunnels and probes.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use kubeplant_protocol::wire::Frame;
use kubeplant_protocol::{Endpoint, ErrorKind, Place, Probe, Request, Response};

use crate::client::Agent;

fn echo(place: Place, to: &str, timeout_ms: u32) -> Request {
    Request::Probe { place, probe: Probe::Echo { to: to.parse().unwrap(), bytes: 100_000, timeout_ms } }
}

#[test]
fn a_tunnel_is_closed_one_direction_at_a_time() {
    let mut agent = Agent::start();
    let listener = UnixListener::bind(agent.path("socket")).unwrap();
    let id = agent.open(Request::Tunnel(Endpoint::Unix(agent.path("socket"))));
    assert_eq!(agent.answer(id), Ok(Response::Done));
    agent.post(Frame::Data(id, "ping".into()));
    agent.post(Frame::End(id));
    let (mut peer, mut heard) = (listener.accept().unwrap().0, String::new());
    peer.read_to_string(&mut heard).unwrap();
    peer.write_all(heard.to_uppercase().as_bytes()).unwrap();
    drop(peer);
    let frames: Vec<_> =
        std::iter::repeat_with(|| agent.frame()).filter(|f| *f != Frame::Heartbeat).take(3).collect();
    assert!(frames == [Frame::Data(id, "PING".into()), Frame::End(id), Frame::Close(id)]);

    let id = agent.open(Request::Tunnel(Endpoint::Unix(agent.path("socket"))));
    agent.answer(id).unwrap();
    agent.post(Frame::Data(id, " last words".into()));
    agent.post(Frame::Close(id));
    listener.accept().unwrap().0.read_to_string(&mut heard).unwrap();
    assert_eq!(heard, "ping last words");
}

#[test]
fn probes_run_in_the_namespace_that_holds_the_address() {
    let mut agent = Agent::start();
    agent.sh("mount -t tmpfs none /run; ip netns add pod; ip netns add other; touch /run/netns/{a,z}-stale
        ip link set lo up; ip link add eth0 up type veth peer name eth0 netns pod; ip addr add 192.0.2.1/24 dev eth0
        ip -n pod addr add 192.0.2.2/24 dev eth0; ip -n pod link set eth0 up");
    let pod = |ip: &str| Place::Pod(ip.parse().unwrap());
    let serve = |place| Request::Probe { place, probe: Probe::Serve { at: "0.0.0.0:80".parse().unwrap() } };
    let seen_as = |ip: &str| Ok(Response::Echoed { seen_as: ip.parse().unwrap() });
    let in_pod = agent.open(serve(pod("192.0.2.2")));
    agent.answer(in_pod).unwrap();
    agent.call(serve(Place::Host)).unwrap();
    assert!(agent.call(serve(Place::Host)).unwrap_err().message.contains("in use"));
    assert_eq!(agent.call(echo(Place::Host, "192.0.2.2:80", 60_000)), seen_as("192.0.2.1"));
    assert_eq!(agent.call(echo(pod("192.0.2.2"), "192.0.2.1:80", 60_000)), seen_as("192.0.2.2"));

    agent.post(Frame::Close(in_pod));
    let _mute = agent.within(|| TcpListener::bind("127.0.0.1:81").unwrap());
    let mut failure = |request| agent.call(request).unwrap_err().kind;
    assert_eq!(failure(echo(Place::Host, "192.0.2.2:80", 60_000)), ErrorKind::Unreachable);
    assert_eq!(failure(echo(Place::Host, "127.0.0.1:81", 100)), ErrorKind::TimedOut);
    assert_eq!(failure(echo(pod("192.0.2.3"), "192.0.2.1:80", 100)), ErrorKind::NotFound);
}

#[test]
fn a_name_is_resolved_despite_a_lost_packet() {
    let mut agent = Agent::start();
    agent.sh("ip link set lo up");
    let server = agent.within(|| UdpSocket::bind("127.0.0.1:53").unwrap());
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        server.recv(&mut buffer).unwrap();
        while let Ok((length, client)) = server.recv_from(&mut buffer) {
            let mut reply = buffer[..length].to_vec();
            reply[2] |= 0x80;
            match &reply[12..] {
                b"\x03web\x07example\0\0\x01\0\x01" => {
                    reply[7] = 2;
                    reply.extend(b"\xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x04\x01w\xc0\x10");
                    reply.extend(b"\x01w\xc0\x10\0\x01\0\x01\0\0\0\x09\0\x04\xc0\x00\x02\x07");
                }
                [3, b'c', b'u', b't', ..] => reply[7] = 1,
                [4, b'm', b'u', b't', b'e', ..] => continue,
                _ => reply[3] = 3,
            }
            server.send_to(&reply, client).unwrap();
        }
    });
    let mut resolve = |port, name: &str, timeout_ms| {
        let probe = Probe::Resolve { server: ([127, 0, 0, 1], port).into(), name: name.into(), timeout_ms };
        agent.call(Request::Probe { place: Place::Host, probe }).map_err(|error| error.kind)
    };
    assert_eq!(resolve(53, "web.example.", 60_000), Ok(Response::Resolved(vec![[192, 0, 2, 7].into()])));
    assert_eq!(resolve(53, "absent.example", 60_000), Ok(Response::Resolved(vec![])));
    assert_eq!(resolve(53, "cut.example", 60_000), Err(ErrorKind::Other));
    assert_eq!(resolve(53, "a..b", 60_000), Err(ErrorKind::Other));
    assert_eq!(resolve(53, "mute.example", 100), Err(ErrorKind::TimedOut));
    assert_eq!(resolve(54, "web.example", 60_000), Err(ErrorKind::Unreachable));
}
