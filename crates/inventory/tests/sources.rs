//! Kinds of source, encodings, configuration, and what each mistake in them is told.

#![allow(clippy::result_large_err, reason = "the crate returns diagnostics by value")]

mod common;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use common::{Site, clean, line, only};
use kubeplant_inventory::{Config, Inventory, Options, Severity};
use serde_json::json;

const SAME: [(&str, &str); 4] = [
    ("hosts.ini", "[g]\nn1 note=é\n[g:vars]\nx=1\n"),
    ("hosts.yml", "g:\n  hosts:\n    n1:\n      note: é\n  vars:\n    x: 1\n"),
    ("hosts.json", "{\"g\": {\n\"hosts\": {\"n1\": {\"note\": \"é\"}},\n\"vars\": {\"x\": 1}}}\n"),
    ("hosts.toml", "[g.hosts]\nn1 = { note = \"é\" }\n[g.vars]\nx = 1\n"),
];

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let expected = json!({"_meta": {"hostvars": {"n1": {"note": "é", "x": 1}}}, "all": {"children": ["ungrouped", "g"]}, "g": {"hosts": ["n1"]}});
    for (name, text) in SAME {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 10] = [
            text.into(),
            text.trim_end().into(),
            text.replace('\n', " \n\n").into(),
            text.replace('\n', "\r").into(),
            format!("{text}\x1a").into(),
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
        ];
        for (i, form) in forms.iter().enumerate() {
            let site = Site::new(&[]);
            site.write(name, form);
            assert_eq!(site.load(name).list(None, true).0, expected, "{name}, form {i}");
        }
    }
}

#[test]
fn unreadable_characters_are_named() {
    for (name, text) in &SAME[..3] {
        let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
        let pasted = text.replace(' ', "\u{a0}").into_bytes();
        let hidden = text.replace("n1", "n\u{200b}1").into_bytes();
        for (bytes, cause) in
            [(latin1, "Latin-1"), (pasted, "U+00A0"), (hidden, "U+200B"), (format!("{text}\0").into(), "NUL")]
        {
            let site = Site::new(&[]);
            site.write(name, bytes);
            let faults = Inventory::load(&site.options(name)).1;
            assert!(
                faults.iter().any(|f| f.is_error() && f.message.contains(cause) && line(f).is_some()),
                "{name}: {faults:#?}"
            );
        }
    }
    let site = Site::new(&[]);
    site.write("hosts.ini", b"# caf\xe9\nn1\n");
    assert_eq!(site.load("hosts.ini").hosts(), ["n1"]);
}

#[test]
fn each_mistake_has_its_line_and_cause() {
    let cases = [
        ("hosts.ini", "n1\n[kube node]\nn2 x\n", 2, "spaces"),
        ("hosts.ini", "[g:var]\n", 1, "`var`"),
        ("hosts.ini", "[g\n", 1, "closing"),
        ("hosts.ini", "[g] ; note\n", 1, "text after"),
        ("hosts.ini", "[g]\nn1 ip = 192.0.2.1\n", 2, "column 4"),
        ("hosts.ini", "n1 a='b\n", 1, "quote"),
        ("hosts.ini", "n1\n[g:vars]\nx=1\n", 2, "`g`"),
        ("hosts.ini", "[p:children]\ng\n", 2, "`g`"),
        ("hosts.ini", "[p:children]\nn1 x=1\n", 2, "not a group name"),
        ("hosts.ini", "[a:children]\nb\n[b:children]\na\n", 4, "a -> b -> a"),
        ("hosts.ini", "[a:children]\nall\n", 2, "all"),
        ("hosts.ini", "n[01:100]\n", 1, "same length"),
        ("hosts.ini", "n[1-3]\n", 1, "begin:end"),
        ("hosts.ini", "[g]\n[g:vars]\nansible_group_priority=high\n", 3, "number"),
        ("hosts.yml", "all:\n  hosts:\n    - n1\n", 2, "a list"),
        ("hosts.yml", "all:\n  hosts:\n    010:\n", 3, "`010`"),
        ("hosts.yml", "all:\n  hosts:\n    n1: 192.0.2.1\n", 3, "a string"),
        ("hosts.yml", "all:\n  children:\n    g: [n1]\n", 3, "a list"),
        ("hosts.yml", "all:\n  hosts:\n    n1:\n   n2:\n", 4, "expected key"),
        ("hosts.json", "{\"all\": {\n\"hosts\": {\"n1\": {}\n\"n2\": {}}}}", 3, "JSON"),
        ("hosts.json", "{\n\t// note\n\t\"all\": {\"hosts\": {}}}", 2, "comment"),
        ("group_vars/all.yml", "a: 1\nb: {{ a }}\n", 2, "as a key"),
        ("group_vars/all.yml", "a: 1\nb=2\nc: 3\n", 2, "':'"),
        ("group_vars/all.yml", "# note\na=1\n", 2, "not a mapping"),
        ("group_vars/all.yml", "a: 1\nb: 'open\nc: 3", 2, "quoted scalar"),
        ("group_vars/all.yml", "a: 1\n---\nb: 2\n", 2, "second"),
        ("group_vars/all.yml", "a: &a [*a]\n", 1, "anchor"),
        ("group_vars/all.yml", "a: [!n1, n2]\n", 1, "tag"),
    ];
    for (file, text, at, cause) in cases {
        let fault = Site::new(&[("hosts.ini", "n1"), (file, text)]).fault(if file.contains('/') {
            "hosts.ini"
        } else {
            file
        });
        assert_eq!(
            (fault.id, fault.severity, line(&fault)),
            ("inventory.malformed", Severity::Error, Some(at)),
            "{text}"
        );
        assert!(fault.message.contains(cause) && !fault.fix.is_empty(), "{text}: {fault}");
        assert_eq!(fault.snippet.as_deref(), text.lines().nth(at as usize - 1));
    }
}

#[test]
fn pasted_text_is_recognised() {
    for (name, text, severity, cause) in [
        ("hosts.ini", "```ini\nn1\n```\n", Severity::Error, "Markdown"),
        ("hosts.ini", "n1 user=“bob”\n", Severity::Warning, "typographic"),
        ("hosts.json", "{\"all\": {},}", Severity::Warning, "as YAML"),
    ] {
        let fault = Site::new(&[(name, text)]).fault(name);
        assert!(fault.severity == severity && fault.message.contains(cause), "{fault}");
    }
}

#[test]
fn all_faults_come_in_one_pass() {
    let site = Site::new(&[
        ("hosts.ini", "n1 x\nn2\nn3 y\n"),
        ("group_vars/all.yml", "a: [\n"),
        ("host_vars/n2.yml", "a: 1\na: 2\n"),
    ]);
    let sources = vec![site.path("hosts.ini"), site.path("gone.ini")];
    let (inventory, faults) = Inventory::load(&Options {
        sources,
        extra_vars: vec!["a='".into(), "file.yml".into()],
        ..Options::default()
    });
    let ids: Vec<&str> = faults.iter().map(|fault| &fault.id["inventory.".len()..]).collect();
    assert_eq!(
        ids,
        ["malformed", "malformed", "unreadable", "malformed", "duplicate-key", "malformed", "malformed"]
    );
    assert_eq!(inventory.hosts(), ["n2"]);
}

#[test]
fn a_bracketed_address_is_a_host() {
    let inventory = Site::new(&[("hosts", "[192.0.2.1]:22\n[a:b].example.com\n")]).load("hosts");
    assert_eq!(inventory.hosts(), ["192.0.2.1", "a.example.com", "b.example.com"]);
}

#[test]
fn a_directory_never_runs_artifacts_or_credentials() {
    let site = Site::new(&[("hosts", "n1\n"), ("credentials/key", "n2\n"), ("token.creds", "n3\n")]);
    site.script("artifacts/kubectl.sh", "#!/bin/sh\ntouch \"$0.ran\"\n");
    // Shared folders make every file executable.
    std::fs::set_permissions(site.path("hosts"), PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(site.load("").hosts(), ["n1"]);
    assert!(!Path::new(&site.path("artifacts/kubectl.sh.ran")).exists());
}

#[test]
fn nothing_in_a_directory_is_passed_over_in_silence() {
    let site = Site::new(&[("inventory.ini", "n1\n")]);
    assert!(site.fault("").is_error());
    site.write("hosts", "n2\n");
    assert_eq!(site.fault("").severity, Severity::Warning);

    for (name, text, severity) in [
        ("LICENSE", "Free for all.\n", Severity::Warning),
        ("site.yml", "- hosts: all\n", Severity::Warning),
        ("logo.png", "\u{89}PNG\0\0", Severity::Warning),
        ("more", "[g]\nn2 oops\n", Severity::Error),
        ("more.yml", "all:\n  hosts: {\n", Severity::Error),
    ] {
        assert_eq!(Site::new(&[("hosts", "n1\n"), (name, text)]).fault("").severity, severity, "{name}");
    }
    let shadowed =
        Site::new(&[("hosts", "n1\n"), ("group_vars/all/a.yml", ""), ("group_vars/all.yml", "x: 1")])
            .fault("");
    assert!(shadowed.message.contains("all.yml is not read"), "{shadowed}");
}

#[test]
fn a_plugin_is_named_with_the_way_round_it() {
    let fault = Site::new(&[("aws_ec2.yml", "---\nplugin: amazon.aws.aws_ec2\n")]).fault("aws_ec2.yml");
    assert_eq!((fault.id, line(&fault)), ("inventory.plugin-unsupported", Some(2)));
    assert!(fault.message.contains("amazon.aws.aws_ec2") && fault.fix.contains("--list"));
    let listing = r#"{"_meta": {"hostvars": {"n1": {"x": 1}}, "profile": "p"}, "all": {"children": ["g"]}, "g": {"hosts": ["n1"]}}"#;
    assert_eq!(Site::new(&[("hosts.json", listing)]).load("hosts.json").members("g"), ["n1"]);
}

#[test]
fn a_failing_script_says_why() {
    for (text, cause) in [
        ("#!/bin/sh\necho 'no session, token=abcdef' >&2; exit 3\n", "3: no session, token=********"),
        ("#!/bin/sh\necho hello\n", "not valid JSON"),
        ("#!/bin/sh\necho '{\"g\": {\"hosts\": \"n1\"}}'\n", "list of names"),
        ("#!/bin/sh\r\necho {}\r\n", "Windows line end"),
    ] {
        let site = Site::new(&[]);
        site.script("hosts.sh", text);
        assert!(site.fault("hosts.sh").message.contains(cause), "{}", site.fault("hosts.sh"));
    }
    assert!(
        Site::new(&[("hosts.py", "#!/bin/python\nimport json\n")]).fault("hosts.py").fix.contains("chmod +x")
    );
}

fn discover(site: &Site, env: &[(&str, &str)]) -> Result<Config, kubeplant_inventory::Diagnostic> {
    let home = site.path("home");
    let env = |name: &str| {
        env.iter()
            .chain(&[("HOME", &*home)])
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.to_string())
    };
    Config::discover_in(Path::new(&site.path("work")), &env)
}

#[test]
fn configuration_is_searched_in_ansibles_order() {
    let user = |name| format!("[defaults]\nremote_user = {name}\n");
    let site = Site::new(&[
        ("work/ansible.cfg", &user("work")),
        ("home/.ansible.cfg", &user("home")),
        ("named/ansible.cfg", &user("named")),
    ]);
    let mode = |mode| std::fs::set_permissions(site.path("work"), PermissionsExt::from_mode(mode)).unwrap();
    let found = |env: &[(&str, &str)]| discover(&site, env).unwrap().remote_user.unwrap();
    mode(0o755);
    assert_eq!(found(&[]), "work");
    assert_eq!(found(&[("ANSIBLE_CONFIG", &site.path("named"))]), "named");
    assert_eq!(found(&[("ANSIBLE_REMOTE_USER", "env")]), "env");
    mode(0o777);
    assert_eq!(found(&[]), "home");
}

#[test]
fn configuration_values_are_read_as_ansible_reads_them() {
    let text = "[defaults]\nInventory = a.ini,\n  /b\nprivate_key_file: ~/key ; note\nforks=7\nask_pass = True\nforce_valid_group_names = always\n\
                timeout = 1\n[ssh_connection]\ntimeout = 2\nssh_args = -o A=%h -o B=1\n";
    let site = Site::new(&[
        ("conf/ansible.cfg", text),
        ("conf/a.ini", "[kube-node]\nn1\n"),
        ("bad.cfg", "[defaults]\nforks = many\n"),
    ]);
    let mut config = discover(&site, &[("ANSIBLE_CONFIG", &site.path("conf"))]).unwrap();
    assert_eq!(config.inventory, [site.path("conf/a.ini"), "/b".into()]);
    assert_eq!(
        (config.private_key_file.clone(), config.ssh_args.as_deref()),
        (Some(site.path("home/key")), Some("-o A=%h -o B=1"))
    );
    assert_eq!((config.forks, config.timeout, config.ask_pass), (Some(7), Some(2), true));
    config.inventory.pop();
    assert_eq!(clean(&Options { config, ..Options::default() }).members("kube_node"), ["n1"]);
    assert_eq!(line(&discover(&site, &[("ANSIBLE_CONFIG", &site.path("bad.cfg"))]).unwrap_err()), Some(2));
}

#[test]
fn a_playbook_directory_has_the_last_word() {
    let site = Site::new(&[
        ("i/hosts", "n1\n"),
        ("i/group_vars/all", "x: 1"),
        ("p/group_vars/all", "x: 2"),
        ("p/host_vars/n1", "["),
    ]);
    let (inventory, faults) =
        Inventory::load(&Options { playbook_dir: Some(site.path("p")), ..site.options("i") });
    assert!(only(faults).message.contains("p/host_vars/n1"));
    assert_eq!(inventory.list(None, true).0["_meta"]["hostvars"]["n1"]["x"], 2);
}
