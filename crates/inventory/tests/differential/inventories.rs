//! Random inventories. Few variable names are set in many places, so that precedence decides.

use kubeplant_inventory::Options;
use serde_json::{Map, Value as Json, json};

use crate::common::Site;
use crate::dice::Dice;

/// A group's children come later in this list, so there is no loop.
const GROUPS: [&str; 8] = ["all", "zone", "k8s-cluster", "Beta", "kube_node", "etcd", "alpha", "rack.1"];
const HOSTS: [&str; 7] = ["n1", "n2", "n3", "a.example.com", "192.0.2.7", "2001:db8::7", "etcd"];
const PATTERNS: [&str; 9] = [
    "n[1:3]",
    "w[08:11:2]",
    "r[a:b]-[1:2]",
    "n2:2222",
    "[2001:db8::7]:22",
    "192.0.2.[6:7]:2200",
    "2001:db8::[6:7]",
    "x[:1].example.com",
    "odd_:22",
];
const NAMES: [&str; 5] = ["a", "b", "c", "d", "ansible_port"];
const INI_VALUES: [&str; 26] = [
    "1",
    "1.30",
    "010",
    "True",
    "yes",
    "None",
    "",
    "text",
    "'two words'",
    "\"'42'\"",
    "\"[1, 'a', None]\"",
    "[1,2]",
    "1,2",
    "\"{'k': {'x': 1}}\"",
    "'{\"k\": {\"y\": true}}'",
    "{'k':{'z':2}}",
    "a=b",
    "a\\ b",
    "\"a\\\"b\\n\"",
    "'a # b'",
    "a#b",
    "7 # note",
    "'{{ a }}'",
    "é",
    "192.0.2.1",
    "'a''b'",
];
const YAML_VALUES: [&str; 24] = [
    "1",
    "1.30",
    "010",
    "yes",
    "~",
    "",
    "text # note",
    "'it''s'",
    "\"a\\tb\\u00e9\"",
    "[1, a, {b: no}]",
    "{k: {x: 1}}",
    "{k: {y: [2]}, l: 1}",
    "{<<: [{m: 1}, {m: 2, n: 2}], n: 3}",
    "[&x {p: 1}, *x]",
    "!!str 1.0",
    "!unsafe '{{ x }}'",
    "\"{{ a }}\"",
    "2024-03-01",
    "2024-03-01 10:00:00.5 +2",
    "1:30",
    "|\n  one\n\n  two",
    ">-\n  one\n  two",
    "[\n1,\n2\n]",
    "\"one\ntwo\"",
];

pub fn generate(dice: &mut Dice) -> (Site, Options) {
    let (site, mut options) = (Site::new(&[]), Options::default());
    for (i, directory) in dice.several(1, 3, |dice| dice.pick(&["one", "two"])).into_iter().enumerate() {
        let (ending, text) = match dice.below(5) {
            0 | 1 => (dice.pick(&["", ".ini", ".cfg"]), ini(dice)),
            2 => (dice.pick(&["", ".yml", ".yaml"]), yaml(&tree(dice), 0)),
            3 => (".json", tree(dice).to_string()),
            _ => (".sh", format!("#!/bin/sh\ncat <<'END'\n{}\nEND\n", listing(dice))),
        };
        let name = format!("{directory}/hosts{i}{ending}");
        if ending == ".sh" {
            site.script(&name, &text)
        } else {
            site.write(&name, text)
        }
        let whole = !matches!(ending, ".ini" | ".cfg") && dice.one_in(3);
        options.sources.push(site.path(if whole { directory } else { &name }));
        for (folder, names) in
            [("group_vars", &[&GROUPS[..], &["ungrouped"]].concat()), ("host_vars", &HOSTS.to_vec())]
        {
            for _ in 0..5 {
                let ending = dice.pick(&[
                    ".yml",
                    ".yaml",
                    ".json",
                    "/main.yml",
                    "/z",
                    "/sub/a.yml",
                    "/a.txt",
                    "/.b.yml",
                ]);
                site.write(&format!("{directory}/{folder}/{}{ending}", dice.pick(names)), vars_file(dice));
            }
        }
    }
    if dice.one_in(4) {
        options.sources.push("n1,extra:2222, [2001:db8::9]:22,".into());
    }
    site.write("extra.yml", vars_file(dice));
    let file = format!("@{}", site.path("extra.yml"));
    let extras = [
        "a=1 e='x y' f=\"{{ a }}\"",
        "e=a\\tb f={{ a | d(1) }} g==",
        "{\"d\": {\"k\": {\"e\": 1e3}}}",
        "{e: [no]}",
        &file,
    ];
    options.extra_vars = dice.several(0, 2, |dice| dice.pick(&extras).into());
    options.config.merge_hashes = dice.one_in(4);
    (site, options)
}

fn host(dice: &mut Dice) -> &'static str {
    if dice.one_in(3) { dice.pick(&PATTERNS) } else { dice.pick(&HOSTS) }
}

fn children(dice: &mut Dice, parent: usize) -> Vec<usize> {
    (parent + 1..GROUPS.len()).filter(|_| dice.one_in(4)).collect()
}

fn ini(dice: &mut Dice) -> String {
    let assignment =
        |dice: &mut Dice, equals: &str| format!("{}{equals}{}", dice.pick(&NAMES), dice.pick(&INI_VALUES));
    let hosts = |dice: &mut Dice| {
        let line = |dice: &mut Dice| {
            format!("{}\t{}\n", host(dice), dice.several(0, 2, |dice| assignment(dice, "=")).join("  "))
        };
        dice.several(0, 2, line).concat()
    };
    let mut sections = Vec::new();
    for (index, group) in GROUPS.iter().enumerate() {
        sections.push(format!("[{group}] # note\n{}", hosts(dice)));
        let children: String =
            children(dice, index).iter().map(|child| format!("{}\n", GROUPS[*child])).collect();
        sections.push(format!("; note\n[{group}:children]\n{children}"));
        let priority = if dice.one_in(4) {
            format!("ansible_group_priority={}\n", dice.below(3))
        } else {
            String::new()
        };
        sections.push(format!(
            "[{group}:vars]\n{priority}{}",
            dice.several(0, 2, |dice| assignment(dice, " = ") + "\n").concat()
        ));
    }
    dice.shuffle(&mut sections);
    format!("n3\n{}{}", hosts(dice), sections.join("\n")).replace('\n', dice.pick(&["\n", "\r\n"]))
}

fn vars(dice: &mut Dice) -> Json {
    let value = |dice: &mut Dice| match dice.below(3) {
        0 => json!({"k": {dice.pick(&NAMES): dice.below(100)}}),
        _ => dice.below(1000).into(),
    };
    Json::Object(dice.several(0, 2, |dice| (dice.pick(&NAMES).into(), value(dice))).into_iter().collect())
}

fn tree(dice: &mut Dice) -> Json {
    fn group(dice: &mut Dice, index: usize) -> (String, Json) {
        let hosts: Map<_, _> =
            dice.several(0, 2, |dice| (host(dice).into(), vars(dice))).into_iter().collect();
        let children: Map<_, _> = children(dice, index).into_iter().map(|child| group(dice, child)).collect();
        let mut parts = [("hosts", hosts.into()), ("children", children.into()), ("vars", vars(dice))];
        if dice.one_in(4) {
            parts[2].1["ansible_group_priority"] = dice.below(3).into();
        }
        dice.shuffle(&mut parts);
        (GROUPS[index].into(), if dice.one_in(6) { Json::Null } else { Json::from_iter(parts) })
    }
    let mut top = dice.several(2, 4, |dice| {
        let index = dice.below(4);
        group(dice, index)
    });
    top.push(("ungrouped".into(), json!({"hosts": "n3"})));
    Json::from_iter(top)
}

fn yaml(value: &Json, indent: usize) -> String {
    match value.as_object().filter(|map| !map.is_empty()) {
        Some(map) => map
            .iter()
            .map(|(key, value)| format!("\n{:indent$}'{key}':{}", "", yaml(value, indent + 2)))
            .collect(),
        None => format!(" {value}"),
    }
}

fn listing(dice: &mut Dice) -> Json {
    let mut listing =
        json!({"_meta": {"hostvars": Json::from_iter(HOSTS[..6].iter().map(|host| (*host, vars(dice))))}});
    for (index, group) in GROUPS.iter().enumerate() {
        let hosts = dice.several(1, 2, |dice| dice.pick(&HOSTS[..6]));
        let children: Vec<&str> = children(dice, index).into_iter().map(|child| GROUPS[child]).collect();
        listing[group] = if dice.one_in(3) {
            json!(hosts)
        } else {
            json!({"hosts": hosts, "children": children, "vars": vars(dice)})
        };
    }
    listing
}

fn vars_file(dice: &mut Dice) -> String {
    if dice.one_in(3) {
        return vars(dice).to_string();
    }
    let lines = dice.several(0, 3, |dice| format!("{}: {}", dice.pick(&NAMES), dice.pick(&YAML_VALUES)));
    let unique_anchors = lines
        .iter()
        .enumerate()
        .map(|(i, line)| line.replace("&x", &format!("&x{i}")).replace("*x", &format!("*x{i}")));
    format!("---\n{}{}", unique_anchors.collect::<Vec<_>>().join("\n"), dice.pick(&["", "\n"]))
}

/// Text that is a number, or nearly one.
pub fn scalar(dice: &mut Dice) -> String {
    let pieces = [
        "0", "1", "7", "9", "30", "60", "_1", "0_", ".", ".", ":5", "e1", "E+1", "e-1", "0x1", "0b1", "0o1",
        "f", "-1", ",2",
    ];
    let text = format!(
        "{}{}",
        dice.pick(&["", "", "", "-", "+"]),
        dice.several(1, 4, |dice| dice.pick(&pieces)).concat()
    );
    // These are no scalars in YAML, or are beyond what JSON holds.
    let exponent = text
        .rsplit_once(['e', 'E'])
        .is_some_and(|(_, digits)| digits.trim_start_matches(['+', '-']).len() > 2);
    if text.starts_with([',', ':']) || text.contains("...") || exponent { scalar(dice) } else { text }
}
