//! The rule book against the ids that the program uses.

use std::collections::BTreeSet;
use std::path::Path;

use kubeplant_core::Finding;
use kubeplant_core::rules::{book, name_cause};

fn sources(directory: &Path, text: &mut String) {
    for entry in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        match entry.extension() {
            None if entry.is_dir() => sources(&entry, text),
            Some(ending) if ending == "rs" => {
                *text += std::fs::read_to_string(entry).unwrap().split("#[cfg(test)]").next().unwrap()
            }
            _ => {}
        }
    }
}

#[test]
fn every_id_has_a_page_and_every_page_a_use() {
    let mut text = String::new();
    for name in ["inventory", "core", "engine", "kubeplant"] {
        sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{name}/src")), &mut text);
    }
    let families: BTreeSet<&str> = book::pages().map(|(id, _)| id.split('.').next().unwrap()).collect();
    let is_id = |word: &&str| {
        word.split_once('.').is_some_and(|(family, name)| {
            let is_name = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
                && name.ends_with(char::is_alphanumeric);
            families.contains(family)
                && is_name
                && !["local", "env", "service", "partial", "sh", "conf"].contains(&name)
        })
    };
    let used: BTreeSet<&str> = text.split('"').filter(is_id).collect();
    assert_eq!(used.iter().filter(|id| book::page(id).is_none()).collect::<Vec<_>>(), [&""; 0]);
    let unused = book::pages()
        .filter(|(id, page)| !used.contains(id) && page.signs.is_empty() && page.prevented.is_none());
    assert_eq!(unused.map(|(id, _)| id).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_cause_comes_before_its_symptoms() {
    let order: Vec<&str> = book::pages().map(|(id, _)| id).collect();
    for (index, (id, page)) in book::pages().enumerate() {
        assert!(page.explains.iter().all(|symptom| order[index + 1..].contains(&symptom.as_str())), "{id}");
    }
}

#[test]
fn no_advice_is_reckless() {
    for (id, page) in book::pages() {
        assert!(
            !["flush", "0.0.0.0/0", "rm -r", "disable the firewall"]
                .iter()
                .any(|words| page.fix.contains(words)),
            "{id}"
        );
    }
}

#[test]
fn a_log_line_names_its_cause() {
    let cases = [
        ("etcd.service", "listen tcp 192.0.2.11:2380: bind: address already in use", "host.port-in-use"),
        (
            "etcd.service",
            "listen tcp 198.51.100.5:2380: bind: cannot assign requested address",
            "inventory.address-not-local",
        ),
        ("etcd.service", "request cluster ID mismatch", "etcd.stale-data"),
        ("etcd.service", "flag provided but not defined: -bogus", "etcd.config-rejected"),
        ("kubelet.service", "failed to parse kubelet flag: unknown flag: --bogus", "node.config-rejected"),
        ("kube-apiserver", "Error: unknown flag: --bogus", "cp.bad-flag"),
        ("kubelet.service", "unknown service runtime.v1.RuntimeService", "runtime.cri-disabled"),
        (
            "kubelet.service",
            "failed to get sandbox image \"pause:3.10\": not found",
            "image.sandbox-unreachable",
        ),
        (
            "kubelet.service",
            "x509: certificate has expired or is not yet valid: current time A is before B",
            "clock.skew",
        ),
        (
            "kubelet.service",
            "x509: certificate has expired or is not yet valid: current time B is after A",
            "cert.expired",
        ),
        ("kubeadm", "could not find a JWS signature in the cluster-info ConfigMap", "cp.token-expired"),
        ("useradd", "unknown flag: --system", "unit.failed"),
    ];
    for (program, line, id) in cases {
        let named = name_cause(Finding::error("unit.failed", format!("{program} exited")).with("log", line));
        assert_eq!((named.id, &named.evidence[0].1[..]), (id, line));
    }
}
