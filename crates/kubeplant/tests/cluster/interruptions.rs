//! Runs that are cut short.

use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::site::{Site, roles};

fn end(mut child: Child, signal: Signal) {
    kill_process(Pid::from_child(&child), signal).unwrap();
    let status = child.wait().unwrap();
    assert_eq!(status.code(), (signal == Signal::INT).then_some(1));
}

/// Two control planes and an empty kube_node.
#[test]
#[ignore = "slow"]
fn slow_each_apply_goes_on_where_the_last_was_cut_short() {
    let site = Site::start(2, &roles(&[1, 2], &[2], &[]));
    end(site.apply_until("certificate authority"), Signal::KILL);
    end(site.apply_until("start containerd"), Signal::INT);
    end(site.apply_until("make the node ready"), Signal::KILL);
    // The proof's pods are there by now.
    let proving = site.apply_until("start CoreDNS");
    crate::site::eventually("the proof has begun", || {
        site.lab.host(1).sh("kubectl -n kube-system get pods | grep proof")
    });
    end(proving, Signal::KILL);

    assert!(site.apply().has_proved());
    assert!(!site.kubectl(1, "get pods,services --all-namespaces").contains("proof"));
    assert_eq!(site.sh(1, "cat /etc/kubernetes/ssl/ca.crt"), site.sh(2, "cat /etc/kubernetes/ssl/ca.crt"));
    assert_eq!(site.sh(1, "find /var/lib/kubeplant/pending /var/lib/kubeplant/staging -type f"), "");
    site.expect("status", 0);
}

/// Each run lives a little longer than the one before, so the cuts fall all over the install.
#[test]
#[ignore = "slow"]
fn slow_an_install_survives_being_killed_again_and_again() {
    let site = Site::start(4, &roles(&[1, 2, 3], &[1, 2, 3], &[4]));
    for round in 0.. {
        let mut child = site.command("apply --yes").spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1000 + 270 * round));
        if let Some(status) = child.try_wait().unwrap() {
            assert!(status.success() && round > 5);
            break;
        }
        end(child, Signal::KILL);
    }
    assert_eq!(site.apply().changed(), 0);
    site.expect("status", 0);
}
