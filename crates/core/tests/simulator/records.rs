//! Records that this version cannot read.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Leaver, Limit};
use kubeplant_core::rules;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::world::backup::Backup;
use serde_json::json;

use crate::disasters::{backup_of, ids};
use crate::{STACKED, assert_converged, installed, limit, run};

const NEWER: &str = r#"{"version": 2, "shape": ["another"]}"#;
const RECORDS: [&str; 3] = [ETCD_RECORD, NODE_RECORD, SETTINGS_RECORD];

/// None of the operations is aimed at node1.
fn assert_all_refuse(spec: &Spec, world: &World, backup: &Backup, id: &str) {
    let worker = &limit(&["node4"]);
    let operations = [
        ("apply", rules::before_apply(spec, world, worker)),
        ("reset", rules::before_reset(spec, world, worker)),
        ("remove-node", rules::before_removal(spec, world, &[Leaver::find(spec, world, "node4").unwrap()])),
        ("renew", rules::before_renewal(spec, world, worker)),
        ("rotate-ca", rules::before_rotation(spec, world)),
        ("restore", rules::before_restore(spec, world, &Limit::default(), backup, &[])),
    ];
    for (name, findings) in operations {
        let found = ids(findings).into_iter().filter(|found| found.starts_with("host."));
        assert_eq!(found.collect::<Vec<_>>(), [id], "{name}");
    }
}

#[test]
fn no_operation_takes_a_newer_or_damaged_record_for_none() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let backup = backup_of(&start, &spec);
    let damaged = ["", "{\"version\": 1, \"sett", r#"{"version": 1}"#, r#"{"version": 0, "settings": {}}"#];
    let texts =
        damaged.map(|text| (text, "host.damaged-record")).into_iter().chain([(NEWER, "host.newer-record")]);
    for (text, id) in texts {
        for path in RECORDS.into_iter().chain([ROTATION_RECORD]) {
            let mut cluster = start.clone();
            cluster.host("node1").write(path, text, 0o600, None);
            let id = if path == ROTATION_RECORD && text != NEWER { "host.unreadable" } else { id };
            assert_all_refuse(&spec, &cluster.observe(&spec), &backup, id);
        }
        let backup = Backup { node_record: Some(text.into()), ..backup.clone() };
        assert_eq!(
            ids(rules::before_restore(&spec, &start.observe(&spec), &Limit::default(), &backup, &[])),
            [id]
        );
    }

    let mut world = start.observe(&spec);
    world.api.as_mut().unwrap().newer_records.insert("kubeplant-addon-network".into(), 2);
    assert_all_refuse(&spec, &world, &backup, "host.newer-record");
}

#[test]
fn only_a_damaged_record_can_be_waived_and_is_then_written_anew() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let waivers = ["host.damaged-record".to_owned(), "host.newer-record".to_owned()];
    for path in RECORDS {
        let mut cluster = start.clone();
        cluster.host("node1").write(path, NEWER, 0o600, None);
        assert!(rules::verdict(&spec, &cluster.observe(&spec), &Limit::default(), &[], &waivers).refused);

        cluster.host("node1").write(path, "", 0o600, None);
        let world = cluster.observe(&spec);
        assert!(rules::verdict(&spec, &world, &Limit::default(), &[], &[]).refused);
        let verdict = rules::verdict(&spec, &world, &Limit::default(), &[], &waivers);
        assert!(!verdict.refused && verdict.limit.held.is_empty());
        let plan = plan::apply(&spec, &world, &verdict.limit);
        run::run(&mut cluster, &spec, &plan, &mut fastrand::Rng::with_seed(0), &mut |_| {});
        assert_converged(&cluster, &spec);
        assert_eq!(cluster.hosts["node1"].text(path), start.hosts["node1"].text(path));
    }
}

#[test]
fn the_installed_versions_outlast_a_damaged_record_of_the_settings() {
    let mut cluster = installed(STACKED);
    cluster.host("node1").write(SETTINGS_RECORD, "{\"version\": 1, \"sett", 0o600, None);
    let path = kubeplant_core::layout::installed("kubelet");
    let stamp = cluster.hosts["node1"].text(&path).unwrap().split("\"digest").next().unwrap().to_owned();
    cluster.host("node1").write(&path, &stamp, 0o600, None);
    let settings = &json!(cluster.hosts["node1"].past())["settings"];
    assert_eq!(settings["kube_version"], STACKED.spec("").cluster.kube_version.to_string());
    assert!(settings.as_object().unwrap().keys().all(|name| name.ends_with("_version")), "{settings}");
}

#[test]
fn a_report_has_the_format_of_the_settings_and_none_of_their_values() {
    let (mut cluster, spec) = (installed(STACKED), STACKED.spec(""));
    cluster.host("node2").write(SETTINGS_RECORD, NEWER, 0o600, None);
    let world = cluster.observe(&spec);
    let has_values =
        |world: &World| world.hosts["node1"].text(SETTINGS_RECORD).unwrap().contains("event_ttl_duration");
    assert!(has_values(&world));
    let world = world.redacted();
    assert!(!has_values(&world));
    let found = rules::diagnose(&spec, &world, &Limit::default(), &[]);
    let found: Vec<_> = found.into_iter().filter(|finding| finding.id.ends_with("-record")).collect();
    assert_eq!(
        found.iter().map(|finding| (finding.id, finding.hosts.join(","))).collect::<Vec<_>>(),
        [("host.newer-record", "node2".into())]
    );
}
