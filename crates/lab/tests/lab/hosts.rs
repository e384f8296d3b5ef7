//! What hosts are like, and what survives a reboot.

use anyhow::Result;
use kubeplant_lab::{Lab, Source};

use crate::{name, refusal};

#[test]
fn a_reboot_keeps_the_disk_and_nothing_else() -> Result<()> {
    let lab = Lab::start_from(&name("reboot"), 1, Source::Upstream)?;
    let host = lab.host(1);
    let identity = "hostname; cat /etc/machine-id /etc/ssh/*.pub /sys/class/net/eth0/address";
    let volatile = "ls /run/mark; sysctl net.ipv4.ip_forward vm.panic_on_oom; ip route; pgrep -c sleep; \
                    nft list tables; findmnt /mnt; true";
    let volatile = format!("set +e; {volatile}");
    let boot_id = "cat /proc/sys/kernel/random/boot_id";
    let (before, fresh, first_boot) = (host.sh(identity)?, host.sh(&volatile)?, host.sh(boot_id)?);
    assert!(fresh.contains("ip_forward = 0"), "{fresh}");

    host.sh(r"echo etc >/etc/mark; echo var >/var/mark; touch /run/mark
        sysctl net.ipv4.ip_forward=1 vm.panic_on_oom=1; ip route add 203.0.113.0/24 via 192.0.2.12
        nft add table inet marked; mount -t tmpfs tmpfs /mnt; systemd-run sleep 1000
        printf '[Service]\nType=oneshot\nExecStart=touch /run/booted\n' >/etc/systemd/system/mark.service
        systemctl add-wants multi-user.target mark.service")?;
    assert_ne!(host.sh(&volatile)?, fresh);
    host.reboot()?;

    assert_eq!(host.sh("systemctl is-system-running --wait; ls /run/booted")?, "running\n/run/booted\n");
    assert_eq!(host.sh("cat /etc/mark /var/mark")?, "etc\nvar\n");
    assert_eq!(host.sh(identity)?, before);
    assert_eq!(host.sh(&volatile)?, fresh);
    assert_ne!(host.sh(boot_id)?, first_boot);
    Ok(())
}

#[test]
fn a_host_is_bare_and_cannot_change_the_machine() -> Result<()> {
    let lab = Lab::start_from(&name("bare"), 1, Source::Upstream)?;
    let host = lab.host(1);
    assert_eq!(host.sh("find /usr/bin /usr/local -name 'python*'; tail -n +2 /proc/swaps")?, "");
    assert_eq!(host.sh("findmnt -no OPTIONS -T /proc/sys/vm/swappiness | tail -n 1 | cut -d, -f1")?, "ro\n");

    const MODULES_AND_CLOCK: u64 = 1 << 16 | 1 << 25;
    for process in ["1", "self"] {
        let capabilities = host.sh(&format!("grep CapBnd /proc/{process}/status | cut -f2"))?;
        assert_eq!(u64::from_str_radix(capabilities.trim(), 16)? & MODULES_AND_CLOCK, 0);
    }
    Ok(())
}

#[test]
fn commands_report_failures_and_never_run_on_a_stopped_host() -> Result<()> {
    let lab = Lab::start_from(&name("power"), 1, Source::Upstream)?;
    let host = lab.host(1);
    let error = host.sh("echo bro''ken >&2; exit 3").unwrap_err().to_string();
    assert!(
        error.contains("node1") && error.contains("exit status: 3") && error.contains("broken"),
        "{error}"
    );

    let mut made_while_running = host.command("hostname");
    host.stop()?;
    host.stop()?;
    assert!(!host.is_running());
    assert_eq!(refusal(&mut made_while_running)?, "node1 is not running\n");
    host.start()?;
    host.start()?;
    assert_eq!(made_while_running.output()?.stdout, b"node1\n");

    assert!(lab.host(2).start().unwrap_err().to_string().ends_with("has no node2"));
    Ok(())
}

#[test]
fn labs_stand_side_by_side_and_go_when_dropped() -> Result<()> {
    let left = Lab::start_from(&name("left"), 1, Source::Upstream)?;
    let right = Lab::start_from(&name("right"), 1, Source::Upstream)?;
    left.host(1).sh("touch /etc/mark")?;
    right.host(1).sh("test ! -e /etc/mark")?;

    let error = Lab::start_from(left.name(), 1, Source::Upstream).unwrap_err().to_string();
    assert!(error.contains("in use"), "{error}");
    drop(Lab::open(left.name())?);
    left.host(1).sh("test -e /etc/mark")?;

    let dir = left.dir();
    drop(left);
    assert!(!dir.exists());
    assert_eq!(right.host(1).sh("hostname")?, "node1\n");
    Ok(())
}
