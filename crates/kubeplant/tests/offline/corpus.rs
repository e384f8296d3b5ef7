//! The inventory crate's corpus, against what real Ansible made of it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::site::{Run, kubeplant, text};

pub fn cases(kind: &str) -> Vec<PathBuf> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../inventory/tests/corpus").join(kind);
    let entries = corpus.canonicalize().unwrap().read_dir().unwrap();
    let mut cases: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    cases
}

pub fn run(case: &Path, words: &[&str]) -> Run {
    let read = |name| std::fs::read_to_string(case.join(name)).unwrap_or_default();
    let (args, env) = (shlex::split(&read("args")).unwrap(), read("env"));
    Run::of(kubeplant(case).args(words).args(args).envs(env.lines().filter_map(|line| line.split_once('='))))
}

fn expected(case: &Path, name: &str) -> Option<Value> {
    let text = std::fs::read_to_string(case.join(name)).ok()?;
    Some(serde_json::from_str(&text.replace("$CASE_DIR", case.to_str().unwrap())).unwrap())
}

#[test]
fn open_cases_are_listed_as_by_ansible() {
    let cases = cases("open");
    assert_eq!(cases.len(), 40);
    for case in cases {
        let listed = run(&case, &["inventory", "--list", "--show-secrets"]).json();
        assert_eq!(Some(listed), expected(&case, "expected.json"), "{case:?}");
    }
}

#[test]
fn open_cases_are_rendered_as_by_ansible() {
    let mut compared = 0;
    for case in cases("open") {
        let listed = run(&case, &["inventory", "--list", "--show-secrets", "--render"]).json();
        for (host, variables) in
            expected(&case, "rendered.json").iter().flat_map(|all| all.as_object().unwrap())
        {
            for (name, value) in variables.as_object().unwrap() {
                assert_eq!(&listed["_meta"]["hostvars"][host][name], value, "{case:?} {host} {name}");
                compared += 1;
            }
        }
    }
    assert!(compared > 100, "only {compared} values were compared");
}

#[test]
fn bad_cases_name_their_fault() {
    let cases = cases("bad");
    assert_eq!(cases.len(), 14);
    for case in cases {
        let expect = expected(&case, "expect.json").unwrap();
        let (severity, status) = if expect["outcome"] == "error" { ("error", 2) } else { ("warning", 0) };
        let json = run(&case, &["check", "--offline", "--output", "json"]);
        assert_eq!(json.status, status, "{case:?} {json:#?}");
        let placed = |finding: &Value| {
            finding["severity"] == severity && ["file", "line"].iter().all(|key| finding[key] == expect[key])
        };
        let finding = json.objects("finding").into_iter().find(placed);
        let finding = finding.unwrap_or_else(|| panic!("{case:?} {json:#?}"));
        assert_ne!(text(&finding["fix"]), "", "{finding}");
        assert_eq!(finding["snippet"].is_string(), expect["line"].is_number(), "{finding}");

        let shown = run(&case, &["check", "--offline"]).stderr;
        for mention in expect["mentions"].as_array().unwrap() {
            assert!(shown.contains(text(mention)), "{case:?}: {mention} is not in:\n{shown}");
        }
    }
}
