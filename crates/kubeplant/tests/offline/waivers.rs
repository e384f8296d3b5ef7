//! `--ignore`.

use crate::site::{Site, VARS};

const TWO_ADDONS: &str = "ingress_alb_enabled: true\nregistry_enabled: true\n";

#[test]
fn an_id_waives_all_its_findings_and_they_stay_in_sight() {
    let site = Site::with(TWO_ADDONS);
    assert_eq!(site.check("").status, 2);
    let run = site.check("--ignore setting.unsupported");
    assert_eq!((run.status, run.findings()), (0, vec!["note setting.unsupported".to_owned(); 2]));
}

#[test]
fn a_variable_waives_only_itself() {
    let site = Site::with(TWO_ADDONS);
    let run = site.check("--ignore setting.unsupported:ingress_alb_enabled");
    assert_eq!(run.status, 2);
    assert_eq!([&run.at(VARS, 1)["severity"], &run.at(VARS, 2)["severity"]], ["note", "error"]);
    let both = "--ignore setting.unsupported:ingress_alb_enabled,setting.unsupported:registry_enabled";
    assert_eq!(site.check(both).status, 0);
}

#[test]
fn what_was_not_understood_cannot_be_waived() {
    for (variables, id) in [
        ("kubelet_max_pods: many", "setting.invalid"),
        ("kube_version: 1.20.0", "setting.version-unsupported"),
        ("runc_version: 1.99.0", "setting.digest-missing"),
        ("cluster_name: '{{ nowhere }}'", "inventory.unset-variable"),
    ] {
        let run = Site::with(variables).check(&format!("--ignore {id}"));
        assert_eq!((run.status, run.findings()), (2, vec![format!("error {id}")]));
        assert!(run.stdout.contains("--ignore does not apply"), "{}", run.stdout);
    }
}

#[test]
fn a_waiver_that_matches_nothing_is_pointed_out() {
    for waiver in ["setting.unsupported:ingress_alb_enabled", "net.port-droped"] {
        let run = Site::with("").check(&format!("--ignore {waiver},net.port-dropped"));
        assert_eq!((run.status, run.findings()), (0, vec!["warning usage.ignore-unused".to_owned()]));
    }
}
