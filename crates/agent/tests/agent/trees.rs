//! The operations that stand between a reset and users' data.

use kubeplant_protocol::{Error, ErrorKind, FileOp};

use crate::client::Agent;

/// Works in `w`, a file system with shared propagation as under systemd. `w/data` is the user's.
fn host(script: &str) -> Agent {
    let mut agent = Agent::start();
    agent.sh(&format!(
        "mkdir w; mount -t tmpfs root w; mount --make-shared w; cd w
         disk() {{ mkdir -p \"$1\"; mount -t tmpfs disk \"$1\"; }}
         bind() {{ mkdir -p \"$2\"; mount --rbind \"$1\" \"$2\"; }}
         mkdir -p data k/pods; echo precious >data/file; touch k/config
         {script}"
    ));
    agent
}

impl Agent {
    fn remove_tree(&mut self, name: &str) -> Result<(), Error> {
        self.file(FileOp::RemoveTree { path: self.path(&format!("w/{name}")) })
    }

    fn unmount_below(&mut self, name: &str) -> Result<(), Error> {
        self.file(FileOp::UnmountBelow { path: self.path(&format!("w/{name}")) })
    }

    fn copy(&mut self, from: &str, to: &str) -> Result<(), Error> {
        self.file(FileOp::Copy { from: self.path(&format!("w/{from}")), to: self.path(&format!("w/{to}")) })
    }

    fn tree(&mut self) -> String {
        self.sh("cd w; find . -mindepth 1 -printf '%P\n' | sort")
    }

    fn mounts(&mut self) -> String {
        self.sh("cut -d' ' -f5 /proc/self/mountinfo | sed -n \"s,^$PWD/w/,,p\" | sort")
    }
}

#[test]
fn a_tree_goes_but_not_what_its_links_lead_to() {
    let mut agent = host(
        "ln -s $PWD/data k/pods/link; ln -s ../data/file k/up; mkfifo k/pipe; mkdir k/lost+found k/$'\\377 \\n'
         disk k-other; touch k-other/file
         cd k; for i in 1 2 3; do deep=$(printf 'd/%.0s' {1..1000}); mkdir -p $deep; cd -P $deep; done",
    );
    agent.remove_tree("k").unwrap();
    agent.remove_tree("k").unwrap();
    assert_eq!(agent.tree(), "data data/file k-other k-other/file");
}

#[test]
fn any_mount_below_stops_a_removal_before_it_begins() {
    for mount in
        ["bind data 'k/pods/a b'", "disk k/pods/$'a\\tb\\n\\\\c\\377'", "mount --bind data/file k/config"]
    {
        let mut agent = host(&format!("{mount}; ln -s k link; ln -s . here"));
        let before = agent.tree();
        for name in ["k", "k/", "link", "here/k"] {
            assert!(agent.remove_tree(name).unwrap_err().message.ends_with("is mounted"), "{mount}: {name}");
        }
        assert_eq!(agent.tree(), before);
        agent.unmount_below("link").unwrap();
        agent.remove_tree("k").unwrap();
        assert_eq!(agent.tree(), "data data/file here link");
    }
}

#[test]
fn a_mount_point_or_a_link_is_emptied_and_stays() {
    let mut agent =
        host("disk own; mkdir real; bind real bound; ln -s k link; ln -s data/file single; ln -s no lost");
    agent.sh("cd w; mkdir -p {own,bound,k}/{lost+found,member/lost+found}; touch {own,bound,k}/member/db");
    for name in ["own", "bound", "link/", "single", "lost"] {
        agent.remove_tree(name).unwrap();
    }
    assert_eq!(
        agent.tree(),
        "bound bound/lost+found data data/file k k/lost+found link lost own own/lost+found real real/lost+found single"
    );
    assert_eq!(agent.mounts(), "bound own");
}

#[test]
fn unmounting_never_reaches_the_source_of_a_bind_mount() {
    let mut agent = host(
        "disk data/early; disk data/early/inner; echo kept >data/early/inner/file
         bind data 'k/pods/a volume'; bind data/early k/pods/other; disk data/late
         disk k/pods/outer; bind data k/pods/outer/nested; bind . k/pods/all",
    );
    agent.unmount_below("k").unwrap();
    assert_eq!(agent.mounts(), "data/early data/early/inner data/late");
    agent.remove_tree("k").unwrap();
    assert_eq!(agent.sh("cat w/data/file w/data/early/inner/file"), "precious kept");
    assert_eq!(agent.sh("findmnt -no PROPAGATION w; findmnt -no PROPAGATION w/data/early"), "shared shared");
}

#[test]
fn stacked_hidden_and_busy_mounts_go_and_the_path_stays_mounted() {
    let mut agent = host(
        "disk data/disk; disk k; disk k/a; disk k/a/b; disk k/a; disk k/a; bind data/disk k/twice; bind data/disk k/twice
         disk k/hidden/disk; disk k/hidden; ln -s $PWD/data/disk k/hidden/disk
         disk k/busy; pid=$PWD/../pid; cd k/busy; sleep 100 & echo $! >$pid",
    );
    let result = agent.unmount_below("k");
    agent.sh("kill $(cat pid)");
    result.unwrap();
    assert_eq!(agent.mounts(), "data/disk k");
    agent.unmount_below("absent").unwrap();
}

#[test]
fn a_directory_bound_from_another_disk_is_cleared_in_both_places() {
    let mut agent =
        host("disk big; mkdir big/k; bind big/k k; disk k/token; disk k/token; bind data k/volume");
    agent.unmount_below("k").unwrap();
    agent.remove_tree("k").unwrap();
    assert_eq!((agent.mounts(), agent.tree()), ("big k".into(), "big big/k data data/file k".into()));
}

#[test]
fn a_disk_mounted_over_a_bound_source_is_not_unmounted_with_it() {
    let mut agent = host("bind data k/pods/volume; disk data; touch data/on-disk");
    let refused = agent.unmount_below("k").unwrap_err();
    assert!(refused.message.ends_with(&format!("would also unmount {}", agent.path("w/data"))), "{refused}");
    assert_eq!(agent.sh("ls w/data"), "on-disk");
}

#[test]
fn a_copy_keeps_modes_owners_and_links_and_enters_no_mount() {
    let mut agent = host(
        "mkdir -m 750 'k/a b'; seq 9999 >'k/a b/db'; chown -R 12:34 'k/a b'; chmod 4710 'k/a b/db'; mkfifo k/pipe
         ln -s ../data k/link; chown -h 5:6 k/link; bind data k/pods; ln -s k via
         mkdir -p safe/.{old,older}.kubeplant-new/partial",
    );
    agent.copy("via", "safe/old").unwrap();
    agent.copy("data/file", "new/place/file").unwrap();
    let mut list = |name| agent.sh(&format!("cd w/{name}; find . -printf '%p %y %m %U:%G %l\n' | sort"));
    assert_eq!(list("safe/old"), list("k").replace(" ./pods/file f 644 0:0", ""));
    assert_eq!(
        agent.sh("cd w; cmp {k,safe/old}/'a b/db'; ls -A safe; stat -c %a new new/*; cat new/*/*"),
        "old 700 700 precious"
    );
}

#[test]
fn a_copy_that_cannot_be_whole_leaves_nothing() {
    let mut agent = host(
        "head -c 3M /dev/zero >data/big; mkdir small few; ln -s nowhere taken; touch data/{1..9}
         mount -t tmpfs -o size=1m x small; mount -t tmpfs -o nr_inodes=5 x few",
    );
    let before = agent.tree();
    assert!(
        agent.copy("data", "small/a/copy").unwrap_err().message.ends_with("needs 4 MiB, and 1 MiB are free")
    );
    assert!(agent.copy("data", "few/copy").unwrap_err().message.contains("no space left"));
    assert!(agent.copy("data", "taken").unwrap_err().message.contains("there already"));
    assert!(agent.copy("data", "k/pods").unwrap_err().message.contains("there already"));
    assert!(agent.copy("data", "data/in/side").unwrap_err().message.contains("inside"));
    assert_eq!(agent.copy("absent", "copy").unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(agent.tree(), before);
}
