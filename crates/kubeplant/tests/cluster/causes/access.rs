//! Logins that fail, each for another reason.

use kubeplant_lab::Fault;

use super::{assert_clean, assert_says, refusal};
use crate::site::{Site, roles};

#[test]
fn each_failed_login_is_told_apart() {
    let site = Site::bare("access", 2, &roles(&[1], &[1], &[2]));
    site.sh(2, "echo AllowTcpForwarding no > /etc/ssh/sshd_config.d/hard.conf && systemctl restart ssh");
    assert_clean(&site);

    site.lab.inject(&Fault::Isolate(2)).unwrap();
    site.set("ansible_timeout: 2");
    refusal(&site, "access.unreachable", &["node2"]);
    site.lab.heal().unwrap();
    site.set("");

    site.sh(2, "mv /root/.ssh/authorized_keys /root/keys");
    refusal(&site, "access.denied", &["node2"]);
    site.sh(2, "cp /root/keys /root/.ssh/authorized_keys");

    site.sh(2, "useradd -m -p '*' ops && install -D -o ops /root/keys /home/ops/.ssh/authorized_keys && echo 'ops ALL=(ALL) ALL' > /etc/sudoers.d/ops");
    site.set("ansible_user: \"{{ 'ops' if inventory_hostname == 'node2' else 'root' }}\"");
    assert_says(&refusal(&site, "access.sudo-password", &["node2"]), &["NOPASSWD"]);
    site.sh(2, "echo 'ops ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ops");
    assert_clean(&site);

    site.sh(2, "rm /etc/ssh/ssh_host_* && ssh-keygen -A && systemctl restart ssh");
    assert_says(&refusal(&site, "access.host-key-changed", &["node2"]), &["SHA256:", "ssh-keygen"]);
    let forgot = site
        .lab
        .outside("ssh-keygen")
        .args(["-R", "192.0.2.12", "-f"])
        .arg(site.lab.known_hosts())
        .output()
        .unwrap();
    assert!(forgot.status.success());
    assert_clean(&site);
}
