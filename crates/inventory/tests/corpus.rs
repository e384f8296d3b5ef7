//! The corpus of inventories against what real Ansible made of them.
//!
//! Each case runs in a child process, as it has its own working directory and environment.

use std::path::{Path, PathBuf};
use std::process::Command;

use kubeplant_inventory::{Diagnostic, Inventory, Options, Resolver, Severity};
use serde_json::Value as Json;

const CASE: &str = "KUBEPLANT_TEST_CASE";

fn cases(kind: &str) -> Vec<PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus").join(kind);
    let mut cases: Vec<PathBuf> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    cases
}

/// Runs `check` inside each case, by running the test named `test` again there.
fn in_each(test: &str, cases: &[PathBuf], check: fn()) {
    if std::env::var_os(CASE).is_some() {
        return check();
    }
    let mut failures = String::new();
    for case in cases {
        let env = std::fs::read_to_string(case.join("env")).unwrap_or_default();
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", test])
            .current_dir(case)
            .env(CASE, "1")
            .envs(env.lines().filter_map(|line| line.split_once('=')))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        if !printed.contains("1 passed") {
            failures += &format!("{}\n{printed}\n", case.display());
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

fn options() -> Options {
    let mut options = Options::default();
    let mut words = shlex::split(&std::fs::read_to_string("args").unwrap()).unwrap().into_iter();
    while let Some(word) = words.next() {
        let (flag, attached) = word
            .split_once('=')
            .filter(|_| word.starts_with("--"))
            .unwrap_or_else(|| if word.starts_with("--") { (&word, "") } else { word.split_at(2) });
        let value = if attached.is_empty() { words.next().unwrap() } else { attached.into() };
        match flag {
            "-i" => options.sources.push(value),
            "-e" | "--extra-vars" => options.extra_vars.push(value),
            "--vault-password-file" => options.vault_password_files.push(value),
            other => panic!("unknown flag {other}"),
        }
    }
    options
}

fn json(file: &str) -> Option<Json> {
    let directory = std::env::current_dir().unwrap();
    let text = std::fs::read_to_string(file).ok()?.replace("$CASE_DIR", directory.to_str().unwrap());
    Some(serde_json::from_str(&text).unwrap())
}

#[test]
fn open_cases_read_as_in_ansible() {
    let cases = cases("open");
    assert_eq!(cases.len(), 40);
    in_each("open_cases_read_as_in_ansible", &cases, || {
        let (inventory, faults) = Inventory::load(&options());
        assert!(!faults.iter().any(Diagnostic::is_error), "{faults:#?}");
        assert_eq!(inventory.list(None, true), (json("expected.json").unwrap(), Vec::new()));

        let resolver = Resolver::new(&inventory, &[]);
        let (listed, _) = inventory.list(Some(&resolver), true);
        for (host, vars) in json("rendered.json").iter().flat_map(|hosts| hosts.as_object().unwrap()) {
            for (name, expected) in vars.as_object().unwrap() {
                assert_eq!(
                    &resolver.get(host, name).unwrap().unwrap().value.to_json(),
                    expected,
                    "{host} {name}"
                );
                assert_eq!(&listed["_meta"]["hostvars"][host][name], expected, "{host} {name}");
            }
        }
    });
}

#[test]
fn bad_cases_name_the_fault() {
    let ours = ["01-", "09-", "10-", "13-", "14-"];
    let mut cases = cases("bad");
    cases.retain(|case| {
        ours.iter().any(|number| case.file_name().unwrap().to_str().unwrap().starts_with(number))
    });
    assert_eq!(cases.len(), ours.len());
    in_each("bad_cases_name_the_fault", &cases, || {
        let (inventory, mut faults) = Inventory::load(&options());
        faults.extend(inventory.list(Some(&Resolver::new(&inventory, &[])), false).1);
        let ([fault], expect) = (&faults[..], json("expect.json").unwrap()) else { panic!("{faults:#?}") };
        assert_eq!(
            fault.severity,
            if expect["outcome"] == "error" { Severity::Error } else { Severity::Warning }
        );
        let origin = fault.origin.as_ref().unwrap();
        assert_eq!(
            (&*origin.file, origin.line.map(u64::from)),
            (expect["file"].as_str().unwrap(), expect["line"].as_u64())
        );
        let shown = format!("{} {}", fault.message, fault.snippet.as_deref().unwrap_or(""));
        for mention in expect["mentions"].as_array().unwrap() {
            assert!(shown.contains(mention.as_str().unwrap()), "{mention} is not in: {shown}");
        }
        assert!(!inventory.hosts().is_empty());
    });
}
