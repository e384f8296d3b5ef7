//! Single files, directories and links.

use kubeplant_protocol::{ErrorKind, FileOp, Request};

use crate::client::Agent;

fn write(agent: &Agent, name: &str, content: &str, owner: Option<&str>) -> FileOp {
    FileOp::Write {
        path: agent.path(name),
        content: content.into(),
        mode: 0o640,
        owner: owner.map(Into::into),
    }
}

#[test]
fn a_write_makes_parents_follows_links_and_leaves_nothing_else() {
    let mut agent = Agent::start();
    agent.file(write(&agent, "a/b c/file", "one", Some("nobody"))).unwrap();
    assert_eq!(agent.sh("stat -c '%a %U' a a/* a/*/*; cat a/*/*"), "755 root 755 root 640 nobody one");

    agent.sh("mkdir d; cd d; ln -s second first; ln -s ../d/real second; touch .real.kubeplant-new");
    agent.file(write(&agent, "d/first", "two", None)).unwrap();
    assert_eq!(agent.sh("ls -AF d; cat d/real"), "first@ real second@ two");
    agent.file(write(&agent, &"n".repeat(255), "", None)).unwrap();
}

#[test]
fn a_failed_write_changes_nothing() {
    let mut agent = Agent::start();
    agent.sh(
        "mkdir d; mount -t tmpfs -o size=8k none d; cd d; echo old >file; mkfifo pipe; ln -s pipe masked",
    );
    let full = agent.file(write(&agent, "d/file", &"x".repeat(9000), None)).unwrap_err();
    assert_eq!(full.message, format!("cannot write {}: no space left on device", agent.path("d/file")));
    assert_eq!(
        agent.file(write(&agent, "d/file", "", Some("-no one"))).unwrap_err().kind,
        ErrorKind::NotFound
    );
    assert!(
        agent.file(write(&agent, "d/masked", "", None)).unwrap_err().message.contains("not a regular file")
    );
    assert!(agent.file(write(&agent, "d/../file", "", None)).is_err());
    assert_eq!(agent.sh("ls -AF d; cat d/file"), "file masked@ pipe| old");
}

#[test]
fn writes_to_one_path_never_mix() {
    let mut agent = Agent::start();
    let contents = ('a'..='t').map(|letter| letter.to_string().repeat(50_000));
    let ids: Vec<_> =
        contents.map(|text| agent.open(Request::File(write(&agent, "file", &text, None)))).collect();
    ids.into_iter().for_each(|id| drop(agent.answer(id).unwrap()));
    assert_eq!(agent.sh("ls -A; wc -c <file; tr -s a-t <file | wc -c"), "file 50000 1");
}

#[test]
fn directories_and_links_are_made_and_never_replace_data() {
    let mut agent = Agent::start();
    for mode in [0o777, 0o700] {
        agent
            .file(FileOp::Directory { path: agent.path("a/b"), mode, owner: Some("nobody".into()) })
            .unwrap();
        assert_eq!(agent.sh("stat -c '%a %U' a a/b"), format!("755 root {mode:o} nobody"));
    }
    agent.sh("touch file");
    assert!(agent.file(FileOp::Directory { path: agent.path("file"), mode: 0o700, owner: None }).is_err());
    let mut link =
        |name, target: &str| agent.file(FileOp::Link { path: agent.path(name), target: target.into() });
    assert!(link("a/b", "one").is_ok() && link("a/b", "two").is_ok() && link("new/c", "three").is_ok());
    assert!(link("a", "x").is_err() && link("file", "x").is_err());
    assert_eq!(agent.sh("readlink a/b new/c; ls -AF . a"), "two three .: a/ file new/ a: b@");
}

#[test]
fn remove_spares_full_directories_and_mount_points() {
    let mut agent = Agent::start();
    agent.sh("mkdir empty full disk; touch file .file.kubeplant-new full/data; ln -s full link; mount -t tmpfs x disk");
    for name in ["empty", "full", "disk", "file", "link/", "absent", "full/data/below"] {
        agent.file(FileOp::Remove { path: agent.path(name) }).unwrap();
    }
    assert_eq!(agent.sh("find . | sort"), ". ./disk ./full ./full/data");
}

#[test]
fn a_sysctl_is_set_by_its_dotted_name() {
    let mut agent = Agent::start();
    agent.sh("ip link add br.7 type bridge");
    let mut set =
        |name: &str, value: &str| agent.file(FileOp::Sysctl { name: name.into(), value: value.into() });
    set("net.ipv4.conf.br/7.rp_filter", "2").unwrap();
    assert_eq!(set("net.ipv4.absent", "1").unwrap_err().kind, ErrorKind::NotFound);
    assert!(set("net.ipv4.ip_forward", "maybe").is_err() && set("net.//.net.ipv4.ip_forward", "1").is_err());
    assert_eq!(agent.sh("cat /proc/sys/net/ipv4/conf/br.7/rp_filter"), "2");
}
