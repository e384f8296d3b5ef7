//! Where scheduled backups must not go.

use super::Scope;
use crate::finding::Finding;
use crate::layout::{DOWNLOAD_DIR, ETCD_CONFIG_DIR, KUBE_DIR, KUBELET_DIR, STATE_DIR};

pub(super) fn check(scope: &mut Scope) {
    for hosts in scope.alike() {
        let (host, s) = (hosts[0], &hosts[0].settings);
        let erased = [
            STATE_DIR,
            DOWNLOAD_DIR,
            KUBE_DIR,
            KUBELET_DIR,
            ETCD_CONFIG_DIR,
            "/var/log/pods",
            "/var/log/containers",
            "/run",
        ];
        let own = [host.etcd_member_dir(), host.etcd_staging_dir(), host.runtime_storage().1.to_owned()];
        let holds = |place: &String| format!("{}/", s.etcd_backup_dir).starts_with(&format!("{place}/"));
        let place = erased.map(String::from).into_iter().chain(own).find(holds);
        if let Some(place) = place.filter(|_| host.etcd.is_some() && s.etcd_backup_calendar.is_some()) {
            let finding = Finding::error(
                "setting.conflict",
                format!("etcd_backup_dir lies in {place}, which a reset erases"),
            );
            scope.report_for(&hosts, &["etcd_backup_dir"], finding.fix("name a directory of its own"));
        }
    }
}
