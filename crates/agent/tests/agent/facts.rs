//! What the agent observes.

use std::net::TcpListener;

use kubeplant_protocol::{Depth, Fact, Kind, Query, Request, Response, Survey};

use crate::client::Agent;

fn survey(agent: &mut Agent, query: Query) -> Survey {
    let Response::Survey(survey) = agent.call(Request::Survey(query)).unwrap() else { panic!() };
    *survey
}

#[test]
fn links_routes_and_mounts_are_as_they_were_made() {
    let mut agent = Agent::start();
    agent.sh("ip link add eth0 address 02:00:00:00:00:0a mtu 1400 type veth peer name eth1; ip link set eth0 addrgenmode none up
        ip link set eth1 addrgenmode none up; for a in 192.0.2.5 192.0.2.6 198.51.100.5; do ip addr add $a/24 dev eth0; done
        ip addr add 2001:db8::5/64 dev eth0 nodad
        ip route add default via 192.0.2.1 src 192.0.2.6 metric 7 proto 77
        ip route add 203.0.113.0/25 nexthop via 192.0.2.2 nexthop via 192.0.2.3
        ip route add 203.0.113.128/25 via 192.0.2.1 table 300; ip route add blackhole 2001:db8:1::/48
        mkdir 'a b'; mount -t tmpfs -o noexec 'my disk' 'a b'");
    let Ok(Response::System(system)) = agent.call(Request::System) else { panic!() };
    let link = |name| system.links.iter().find(|link| link.name == name).unwrap();
    assert_eq!((link("eth0").mtu, &*link("eth0").mac), (1400, "02:00:00:00:00:0a"));
    assert!(link("eth0").up && !link("lo").up);
    let addresses: Vec<_> = link("eth0").addresses.iter().map(|a| format!("{}/{}", a.ip, a.prefix)).collect();
    assert_eq!(addresses, ["192.0.2.5/24", "198.51.100.5/24", "2001:db8::5/64", "192.0.2.6/24"]);
    let routes: Vec<_> = (system.routes.iter())
        .map(|r| {
            format!(
                "{}/{} {:?} {} {:?} {} {}",
                r.to.ip, r.to.prefix, r.via, r.link, r.source, r.metric, r.protocol
            )
        })
        .collect();
    let expected = [
        "0.0.0.0/0 Some(192.0.2.1) eth0 Some(192.0.2.6) 7 77",
        "192.0.2.0/24 None eth0 Some(192.0.2.5) 0 2",
        "198.51.100.0/24 None eth0 Some(198.51.100.5) 0 2",
        "203.0.113.0/25 Some(192.0.2.2) eth0 None 0 3",
        "203.0.113.0/25 Some(192.0.2.3) eth0 None 0 3",
        "2001:db8::/64 None eth0 None 256 2",
        "2001:db8:1::/48 None  None 1024 3",
    ];
    assert_eq!(routes, expected);
    let mount = system.mounts.last().unwrap();
    assert_eq!((&mount.path, &*mount.source, &*mount.fs_type), (&agent.path("a b"), "my disk", "tmpfs"));
    assert!(mount.options.contains(&"noexec".into()));
    let basics = format!("{} {} {}", system.hostname, system.kernel, system.architecture);
    assert_eq!(basics, agent.sh("uname -nrm"));
    assert!(system.cpus > 0 && system.memory_bytes > 1 << 26 && system.boot_id.len() == 36);
}

#[test]
fn a_path_is_present_absent_or_unknown() {
    let mut agent = Agent::start();
    agent.sh("mkdir d; touch d/{b,a}; echo hi >file; chmod 640 file; ln -s file link; ln -s no lost; ln -s loop loop
        mkfifo pipe; truncate -s 5M big; cp big hashed");
    let names = ["d", "link", "lost", "loop", "pipe", "big", "absent", "file/below"];
    let mut query =
        Query { paths: names.map(|name| (agent.path(name), Depth::Content)).into(), ..Query::default() };
    query.paths.extend([(agent.path("file"), Depth::Stat), (agent.path("hashed"), Depth::Digest)]);
    let sums = agent.sh("sha256sum hashed file | cut -c-64");
    let found = survey(&mut agent, query).paths;
    let fact = |name| &found[&agent.path(name)];
    let entry = |name| fact(name).present().unwrap();
    assert_eq!((entry("d").kind, entry("d").children.join(" ")), (Kind::Directory, "a b".into()));
    let link = entry("link");
    assert_eq!(
        (link.link.as_deref(), &link.real_path, link.mode),
        (Some("file"), &agent.path("file"), 0o640)
    );
    assert_eq!(link.content.as_deref(), Some(&b"hi\n"[..]));
    assert_eq!(["hashed", "link"].map(|name| entry(name).sha256.clone().unwrap()).join(" "), sums);
    assert!(entry("file").sha256.is_none() && entry("hashed").content.is_none() && entry("file").size == 3);
    assert_eq!([entry("lost").kind, entry("pipe").kind], [Kind::Other; 2]);
    assert!(fact("absent").is_absent() && fact("file/below").is_absent());
    assert!(matches!((fact("big"), fact("loop")), (Fact::Unknown(_), Fact::Unknown(_))));
}

#[test]
fn sysctls_programs_users_and_listeners_are_found() {
    let mut agent = Agent::start();
    agent.sh("ip link set lo up; echo 4000 5000 >/proc/sys/net/ipv4/ip_local_port_range");
    let addresses = ["127.0.0.1:80", "[::1]:81", "127.0.0.1:82"];
    let _sockets = agent.within(|| addresses.map(|address| TcpListener::bind(address).unwrap()));
    let and_absent = |name: &str| [name.into(), "absent".into()].into();
    let range = "net.ipv4.ip_local_port_range";
    let query = Query {
        sysctls: and_absent(range),
        programs: and_absent("sh"),
        users: and_absent("root"),
        ports: [80, 81, 83].into(),
        ..Query::default()
    };
    let found = survey(&mut agent, query);
    assert_eq!(found.sysctls[range], Fact::Present("4000 5000".into()));
    assert!(found.programs["sh"].present().unwrap().ends_with("/bin/sh"));
    assert_eq!(found.users["root"], Fact::Present(0));
    assert!(found.sysctls["absent"].is_absent() && found.programs["absent"].is_absent());
    assert!(found.users["absent"].is_absent());
    let listeners: Vec<_> = found.listeners.iter().map(|l| (l.ip.to_string(), l.port, l.pid)).collect();
    let us = Some(std::process::id());
    assert_eq!(listeners, [("127.0.0.1".into(), 80, us), ("::1".into(), 81, us)]);
    for (port, count) in [(80, 1), (81, 1), (83, 0)] {
        let alone = survey(&mut agent, Query { ports: [port].into(), ..Query::default() });
        assert_eq!(alone.listeners.len(), count, "{port}");
    }
}
