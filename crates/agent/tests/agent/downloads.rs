//! Downloads, uploads and installs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use kubeplant_protocol::wire::Frame;
use kubeplant_protocol::{Download, Error, ErrorKind, Install, Installed, Request, Response, Ticket};
use sha2::{Digest, Sha256, Sha512};

use crate::client::Agent;

fn digest(content: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

/// An agent with a web server at 127.0.0.1:80 in its network.
fn served() -> Agent {
    let mut agent = Agent::start();
    agent.sh("ip link set lo up");
    let listener = agent.within(|| TcpListener::bind("127.0.0.1:80").unwrap());
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let reply = match head[0].split(' ').nth(1).unwrap() {
                "/file[1]" | "http://files.example/proxied" => "200 OK\r\nContent-Length: 5\r\n\r\nhello",
                "/moved?token=secret" => {
                    "302 Found\r\nLocation: /file[1]\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno"
                }
                "/cut" | "/stalled" => "200 OK\r\nContent-Length: 5\r\n\r\nhel",
                _ => "404 Not Found\r\nContent-Length: 0\r\n\r\n",
            };
            write!(client, "HTTP/1.1 {reply}").unwrap();
            stalled.extend(head[0].contains("stalled").then_some(client));
        }
    });
    agent
}

fn hello(agent: &Agent, url: &str) -> Download {
    Download { url: url.into(), path: agent.path("d/file"), digest: digest("hello"), ..Download::default() }
}

#[test]
fn a_download_follows_redirects_and_proxies_and_is_not_repeated() {
    let mut agent = served();
    agent.sh("echo head >.curlrc");
    let env = vec![("HOME".into(), agent.path(""))];
    agent
        .call(Request::Download(Download { env, ..hello(&agent, "http://127.0.0.1/moved?token=secret") }))
        .unwrap();
    agent.call(Request::Download(hello(&agent, "http://127.0.0.1/absent"))).unwrap();
    assert_eq!(agent.sh("ls -A d; cat d/file; echo damaged >d/file"), "file hello");

    let env = vec![("http_proxy".into(), "http://127.0.0.1:80".into())];
    let digest = format!("sha512:{}", hex::encode_upper(Sha512::digest("hello")));
    agent
        .call(Request::Download(Download { env, digest, ..hello(&agent, "http://files.example/proxied") }))
        .unwrap();
    assert_eq!(agent.sh("cat d/file"), "hello");
}

#[test]
fn a_failed_download_says_why_and_keeps_its_secrets() {
    let mut agent = served();
    let url = "http://127.0.0.1/file[1]";
    for (download, kind) in [
        (hello(&agent, "http://ada:secret@127.0.0.1/absent?secret"), ErrorKind::Http(404)),
        (hello(&agent, "http://ada:secret@127.0.0.1:81/"), ErrorKind::Unreachable),
        (hello(&agent, "http://127.0.0.1/cut"), ErrorKind::Unreachable),
        (hello(&agent, "http://127.0.0.1/secret\"\noutput = x"), ErrorKind::Other),
        (hello(&agent, &format!("{url}\"\\")), ErrorKind::Http(404)),
        (
            Download { digest: digest("other"), ..hello(&agent, url) },
            ErrorKind::DigestMismatch { found: digest("hello") },
        ),
        (Download { digest: "md5:00".into(), ..hello(&agent, url) }, ErrorKind::Other),
        (Download { env: vec![("PATH".into(), agent.path(""))], ..hello(&agent, url) }, ErrorKind::NotFound),
    ] {
        let error = agent.call(Request::Download(download)).unwrap_err();
        assert!(error.kind == kind && !error.message.contains("secret"), "{error:?}");
        assert_eq!(agent.sh("find . -type f"), "");
    }
}

#[test]
fn a_url_is_on_no_command_line_and_a_cancelled_download_leaves_nothing() {
    let mut agent = served();
    let id = agent.open(Request::Download(hello(&agent, "http://ada:secret@127.0.0.1/stalled")));
    agent.until("pgrep -P $PPID -x curl");
    assert!(!agent.sh("cat /proc/$(pgrep -P $PPID -x curl)/{cmdline,environ}").contains("127.0.0.1"));
    agent.post(Frame::Close(id));
    assert!(agent.answer(id).is_err());
    assert_eq!(agent.sh("ls -A d"), "");
}

#[test]
fn killed_uploads_leave_one_dot_file_which_the_next_removes() {
    let mut agent = Agent::start();
    let upload = Request::Upload { path: agent.path("file"), digest: digest("hello") };
    for part in ["one", "two"] {
        let mut doomed = agent.beside();
        let id = doomed.open(upload.clone());
        doomed.post(Frame::Data(id, part.into()));
        agent.until(&format!("grep -qs {part} .file*"));
        doomed.child.kill().unwrap();
    }
    assert_eq!(agent.sh("ls -A"), ".file.kubeplant-new");
    let id = agent.open(upload);
    agent.post(Frame::Data(id, "hello".into()));
    agent.post(Frame::End(id));
    agent.answer(id).unwrap();
    assert_eq!(agent.sh("ls -A; cat file"), "file hello");
}

#[test]
fn a_relay_serves_a_removed_file_encrypted_and_only_to_its_ticket() {
    let mut agent = Agent::start();
    agent.sh("ip link set lo up; printf 'a private image' >offered");
    let (at, ticket) = ("127.0.0.1:90".parse().unwrap(), Ticket { id: [1; 16], key: [2; 32] });
    agent.call(Request::Relay { at }).unwrap();
    agent.call(Request::Offer { path: agent.path("offered"), ticket }).unwrap();
    agent.sh("rm offered");

    let mut wire = Vec::new();
    let mut socket = agent.within(|| TcpStream::connect(at).unwrap());
    socket.write_all(&ticket.id).unwrap();
    socket.read_to_end(&mut wire).unwrap();
    assert!(wire.len() == 15 && wire != b"a private image");

    let path = agent.path("taken");
    let take =
        |ticket| Request::Take { from: at, ticket, path: path.clone(), digest: digest("a private image") };
    for wrong in [Ticket { id: [3; 16], ..ticket }, Ticket { key: [3; 32], ..ticket }] {
        assert!(matches!(agent.call(take(wrong)).unwrap_err().kind, ErrorKind::DigestMismatch { .. }));
        assert_eq!(agent.sh("ls -A"), "");
    }
    agent.call(take(ticket)).unwrap();
    assert_eq!(agent.sh("cat taken"), "a private image");
}

fn unpack(agent: &mut Agent, only: &[&str]) -> Result<Response, Error> {
    let only = only.iter().map(|name| name.to_string()).collect();
    agent.call(Request::Install(Install::Archive {
        from: agent.path("a.tgz"),
        directory: agent.path("bin"),
        only,
    }))
}

#[test]
fn an_archive_gives_its_programs_or_nothing() {
    let mut agent = Agent::start();
    agent.sh("mkdir -p s/sub; cd s; seq 99999 >sub/one; echo 2 >two; chmod 700 sub/one two; touch README; ln -s two link");
    agent.sh("tar -czf whole -C s .; head -c 20000 whole >a.tgz");
    assert!(unpack(&mut agent, &[]).unwrap_err().message.starts_with("cannot unpack"));
    agent.sh("cp whole a.tgz");
    assert_eq!(unpack(&mut agent, &["two", "README"]).unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(agent.sh("ls -A bin"), "");

    let Ok(Response::Installed(first)) = unpack(&mut agent, &["one"]) else { panic!() };
    assert_eq!(
        agent.sh("ls -A bin; stat -c '%a %s' bin/one; [ ! -e a.tgz ]"),
        format!("one 755 {}", first[0].size)
    );
    let inode = agent.sh("cp whole a.tgz; echo 3 >bin/two; ls -i bin/one");
    let Ok(Response::Installed(second)) = unpack(&mut agent, &[]) else { panic!() };
    assert!(!first[0].existed && second[1].existed);
    assert_eq!((second.len(), &second[0]), (2, &Installed { existed: true, ..first[0].clone() }));
    assert_eq!(
        agent.sh("ls -i bin/one; cmp bin/one s/sub/one; ls -A bin; cat bin/two"),
        format!("{inode} one two 2")
    );
}

#[test]
fn a_running_program_is_replaced_and_a_right_one_left_alone() {
    let mut agent = Agent::start();
    let install = |agent: &mut Agent, from| {
        agent
            .call(Request::Install(Install::Program { from: agent.path(from), to: agent.path("tool") }))
            .unwrap()
    };
    agent.sh("cp /bin/bash tool; echo 'echo new' >new");
    agent.open(Request::Run(agent.script("./tool -c 'touch runs; sleep 100; true'")));
    agent.until("rm runs");
    let first = install(&mut agent, "new");
    assert_eq!(agent.sh("./tool; ls -A; cp tool new; chmod 600 tool"), "new tool");
    assert_eq!(install(&mut agent, "new"), first);
    assert_eq!(install(&mut agent, "tool"), first);
    assert_eq!(agent.sh("ls -A; stat -c %a tool"), "tool 755");
}
