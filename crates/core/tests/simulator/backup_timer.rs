//! The scheduled backup.

use kubeplant_core::layout::*;
use kubeplant_core::plan::Limit;

use crate::cluster::Cluster;
use crate::disasters::SAVED;
use crate::host::Life;
use crate::{APART, ONE, apply, installed, interrupting_often, reset};

#[test]
fn the_timer_comes_and_goes_and_its_backups_stay() {
    const FILE: &str = "/var/backups/kubeplant-etcd/node2.tar";
    let (mut start, spec) = (installed(APART), APART.spec("etcd_backup_calendar: daily"));
    start.host("node2").write(FILE, SAVED, 0o600, None);
    let timers = |cluster: &Cluster| {
        cluster.hosts.values().filter(|host| host.life(BACKUP_TIMER) == Life::Running).count()
    };
    let promise = |cluster: &Cluster| assert!(cluster.hosts["node2"].has(FILE));
    interrupting_often(&start, promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(timers(cluster), 3);
    });
    apply(&mut start, &spec, 0, &mut |_| {});
    apply(&mut start, &APART.spec("etcd_backup_calendar: hourly"), 0, &mut |_| {});
    let is_gone = |cluster: &Cluster| {
        assert_eq!(timers(cluster), 0);
        assert!(!cluster.hosts["node2"].files.keys().any(|path| path.contains("kubeplant-etcd-backup")));
    };
    interrupting_often(&start, promise, |cluster, seed, watch| {
        apply(cluster, &APART.spec(""), seed, watch);
        is_gone(cluster);
    });
    reset(&mut start, &spec, &Limit::default(), 0, &mut |cluster| promise(cluster));
    is_gone(&start);

    let (_, findings) =
        ONE.try_spec("{etcd_backup_calendar: daily, etcd_backup_dir: /etc/kubernetes/backups}");
    assert_eq!(findings[0].id, "setting.conflict");
}
