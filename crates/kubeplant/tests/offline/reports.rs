//! `doctor --from`, on a report of two lab hosts, one of which rejects etcd's port.

use crate::site::Site;

/// Reports of this format must open in every later version, so the file never changes.
const REPORT: &str = include_str!("report-v1.json");

#[test]
fn the_rules_run_again_on_a_report() {
    for text in [REPORT.to_owned(), format!("\u{feff}{REPORT}\r\n")] {
        let run = Site::new(&[("report.json", &text)]).run("doctor --from report.json --output json");
        assert_eq!(
            (run.status, run.findings()),
            (4, vec!["error net.port-rejected".into(), "error cluster.not-installed".into()])
        );
        assert!(
            run.stdout.contains("iptables -I INPUT -s 192.0.2.11 -p tcp --dport 2379 -j ACCEPT"),
            "{run:#?}"
        );
    }
}

#[test]
fn the_findings_come_from_the_facts_and_not_from_those_in_the_file() {
    let mut report: serde_json::Value = serde_json::from_str(REPORT).unwrap();
    report["world"]["network"]["probed"] = serde_json::json!([]);
    report["world"]["hosts"]["node2"]["clock"]["ahead_ms"] = (-400_000).into();
    let run =
        Site::new(&[("report.json", &report.to_string())]).run("doctor --from report.json --output json");
    assert_eq!(run.findings(), ["error clock.skew", "error cluster.not-installed"]);
}

#[test]
fn what_is_no_report_is_refused() {
    let cases = [
        (REPORT[..REPORT.len() / 2].to_owned(), "line 1 column"),
        (String::new(), "not a report"),
        (format!("{{\"version\": 1, \"groups\": {}", "[".repeat(100_000)), "not a report"),
        (REPORT.replacen("\"version\":1", "\"version\":2", 1), "format 2"),
        (REPORT.replace("\"1.34.3\"", "\"{{ lookup('file', 'report.json') }}\""), "holds a template"),
    ];
    for (text, why) in cases {
        let run = Site::new(&[("report.json", &text)]).run("doctor --from report.json");
        assert!(
            run.status == 2 && run.stderr.contains("usage.report") && run.stderr.contains(why),
            "{why}: {run:#?}"
        );
    }
}
