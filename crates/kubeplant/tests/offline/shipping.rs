//! Completions, manual pages and the trace's file.

use std::process::Command;

use serde_json::Value;

use crate::site::{Site, VARS};

#[test]
fn bash_completes_a_command_and_a_flag() {
    let site = Site::new(&[]);
    site.write("completions", site.run("completions bash").stdout);
    for (words, wanted) in [("remove-n", "remove-node"), ("apply --tr", "--trace")] {
        let script = format!(
            r#". ./completions; COMP_WORDS=(kubeplant {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _kubeplant kubeplant "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let said = Command::new("bash").args(["-c", &script]).current_dir(site.path()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&said.stdout).trim(), wanted);
    }
}

#[test]
fn each_command_has_a_manual_page() {
    let site = Site::new(&[("file", "")]);
    assert_eq!(site.run("man pages").status, 0);
    assert!(site.read("pages/kubeplant.1").contains("Exit status"));
    assert!(site.read("pages/kubeplant-etcd-backup.1").contains("recipient"));
    assert_eq!(site.run("man file/pages").status, 2);
}

#[test]
fn a_trace_replaces_only_a_trace() {
    let site = Site::with("cluster_name: kept\n");
    for _ in 0..2 {
        assert_eq!(site.check("--trace trace.json").status, 0);
        assert!(serde_json::from_str::<Value>(&site.read("trace.json")).unwrap()["traceEvents"].is_array());
    }
    let before = site.read(VARS);
    for path in [VARS, "absent/trace.json"] {
        let run = site.check(&format!("--trace {path}"));
        assert_eq!((run.status, run.findings()), (2, vec!["error usage.unwritable".into()]));
    }
    assert_eq!(site.read(VARS), before);
}

#[test]
fn the_inventory_in_getting_started_passes_under_the_name_that_it_has_there() {
    let page = include_str!("../../../../docs/getting-started.md");
    let (before, rest) = page.split_once("```ini\n").unwrap();
    let name = before.rsplit('`').find(|word| word.starts_with("inventory/")).unwrap();
    let run =
        Site::new(&[(name, rest.split_once("```").unwrap().0)]).run("check --offline -i inventory -u ubuntu");
    assert_eq!(run.status, 0, "{run:#?}");
}
