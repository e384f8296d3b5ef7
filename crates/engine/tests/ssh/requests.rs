//! What a connection carries, and how it ends.

use std::io::Write;
use std::process::ExitCode;

use kubeplant_core::spec::Access;
use kubeplant_engine::ssh::{Agents, Connector, EMBEDDED};
use kubeplant_protocol::wire::WINDOW;
use kubeplant_protocol::{Endpoint, ErrorKind, Fact, FileOp, Place, Probe, Query, Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::site::{Site, root, run, runtime, shell, until};

fn lock(owner: &str) -> Request {
    Request::Lock { path: "/run/test.lock".into(), owner: owner.into() }
}

/// Stands in for kubeplant when `OPERATOR` is set: to `local`, or to a lab's folder.
pub fn operator() -> Option<ExitCode> {
    let place = std::env::var("OPERATOR").ok()?;
    let connector = Connector::new(Agents::new(None, EMBEDDED), 1);
    runtime().block_on(async {
        if place == "local" {
            let connection = connector.connect(&Access { local: true, ..Access::default() }).await.unwrap();
            return std::io::stdout().write_all(run(&connection, "id -u").await.as_bytes()).unwrap();
        }
        let connection = connector.connect(&root(place.as_ref(), 1)).await.unwrap();
        connection.call(lock("the first run")).await.unwrap();
        let work = "touch /run/began; until [ -e /run/go ]; do sleep 0.05; done; touch /run/finished";
        connection.call(Request::Run(shell(work, false))).await.unwrap();
    });
    Some(ExitCode::SUCCESS)
}

pub async fn a_killed_operator(site: &Site<'_>) {
    let mut operator = tokio::process::Command::new(std::env::current_exe().unwrap());
    let mut operator = operator.env("OPERATOR", site.lab.dir()).kill_on_drop(true).spawn().unwrap();
    until("the first run works", || site.sh(1, "ls /run").contains("began")).await;
    let second = site.connector.connect(&site.target(1, "root")).await.unwrap();
    let refused = second.call(lock("the second run")).await.unwrap_err();
    assert_eq!(refused.kind, ErrorKind::Locked { owner: "the first run".into() });

    operator.kill().await.unwrap();
    let sessions = || site.sh(1, "ss -Htn state established sport = 22").lines().count();
    until("the first run's ssh has ended", || sessions() == 1).await;
    let (taken, _) = tokio::join!(
        async {
            second.call(lock("the second run")).await.unwrap();
            run(&second, "ls /run/finished; cat /run/test.lock").await
        },
        run(&second, "sleep 1.5; touch /run/go"),
    );
    assert_eq!(taken, "/run/finished\nthe second run");

    second.close().await;
    until("the lock is free", || site.lab.host(1).sh("flock -n /run/test.lock true").is_ok()).await;
    assert_eq!(second.call(Request::System).await.unwrap_err().kind, ErrorKind::Disconnected);
}

pub async fn streams(site: &Site<'_>) {
    let connection = site.connector.connect(&site.target(1, "root")).await.unwrap();
    let data: Vec<u8> = (0..3 * WINDOW + 7).map(|index| (index % 253) as u8).collect();
    let sum = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &data));
    let at = "127.0.0.1:7000".parse().unwrap();
    let server =
        connection.open(Request::Probe { place: Place::Host, probe: Probe::Serve { at } }).await.unwrap();

    // A tunnel that is full in both directions holds up nothing else.
    let mut stuck = connection.open(Request::Tunnel(Endpoint::Tcp(at))).await.unwrap();
    while tokio::time::timeout(std::time::Duration::from_millis(500), stuck.write(&data)).await.is_ok() {}
    let (mut from, mut to) =
        tokio::io::split(connection.open(Request::Tunnel(Endpoint::Tcp(at))).await.unwrap());
    let upload = || Request::Upload { path: "/root/data".into(), digest: format!("sha256:{sum}") };
    let mut echoed = Vec::new();
    let (written, read, uploaded, fed) = tokio::join!(
        async { to.write_all(&data).await.and(to.shutdown().await) },
        from.read_to_end(&mut echoed),
        connection.send(upload(), &data[..]),
        connection.send(Request::Feed(shell("sha256sum", true)), &data[..]),
    );
    assert!(written.is_ok() && read.is_ok() && echoed == [b"kubeplant-echo 127.0.0.1\n", &data[..]].concat());
    assert_eq!(uploaded, Ok(Response::Done));
    assert!(matches!(fed, Ok(Response::Output(output)) if output.stdout.starts_with(sum.as_bytes())));
    assert!(run(&connection, "sha256sum /root/data").await.starts_with(&sum));
    assert_eq!(
        connection.send(upload(), tokio::io::repeat(0)).await,
        Ok(Response::Done),
        "it is there already"
    );

    drop(server);
    let refused = connection.open(Request::Tunnel(Endpoint::Tcp(at))).await.err().unwrap();
    assert_eq!(refused.kind, ErrorKind::Unreachable);

    let sleeping = || site.lab.host(1).sh("pgrep -x sleep").is_ok();
    tokio::select! {
        _ = run(&connection, "sleep 1000; true") => panic!("it ended by itself"),
        () = until("the command runs", sleeping) => {}
    }
    until("dropping the future ends the command", || !sleeping()).await;

    let died = connection.call(Request::Run(shell("kill -9 $PPID", true))).await.unwrap_err();
    assert_eq!(died.kind, ErrorKind::Disconnected);
    assert!(stuck.write_all(&data).await.is_err());
}

pub async fn facts_from_systemd(site: &Site<'_>) {
    site.sh(1, "ln -s /dev/null /etc/systemd/system/hidden.service; systemctl daemon-reload");
    let connection = site.connector.connect(&site.target(1, "root")).await.unwrap();
    let Ok(Response::System(system)) = connection.call(Request::System).await else { panic!() };
    assert!(system.systemd && system.hostname == "node1" && system.os_release["ID"] == "debian");
    assert_eq!(system.machine_id, site.sh(1, "cat /etc/machine-id").trim());

    let units =
        ["-.mount", "absent.service", "getty@.service", "hidden.service", "ss*.service", "ssh.service"];
    let query = Query { units: units.map(String::from).into(), ports: [22].into(), ..Query::default() };
    let Ok(Response::Survey(survey)) = connection.call(Request::Survey(query)).await else { panic!() };
    let states = units.map(|name| match &survey.units[name] {
        Fact::Present(unit) if unit.file_state == "masked" => "masked",
        Fact::Present(unit) => &unit.sub,
        Fact::Absent => "absent",
        Fact::Unknown(_) => "unknown",
    });
    assert_eq!(states, ["mounted", "absent", "unknown", "masked", "unknown", "running"]);
    assert_eq!(survey.units["ssh.service"].present().unwrap().invocation.len(), 32);
    assert_eq!((&*survey.listeners[0].program, &*survey.listeners[0].unit), ("sshd", "ssh.service"));
}

/// This is tried on a disposable host, in case it fails.
pub async fn the_root_directory_is_safe(site: &Site<'_>) {
    site.sh(1, "ln -s / /root/top");
    let connection = site.connector.connect(&site.target(1, "root")).await.unwrap();
    for path in ["", ".", "/", "//.", "/etc/..", "/root/top"].map(String::from) {
        for operation in [FileOp::RemoveTree { path: path.clone() }, FileOp::UnmountBelow { path }] {
            let refused = connection.call(Request::File(operation)).await.unwrap_err().message;
            assert!(
                refused.contains("the root directory") || refused.contains("not an absolute path"),
                "{refused}"
            );
        }
    }
}
