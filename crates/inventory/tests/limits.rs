//! Input that would take unbounded time, memory or stack is refused. These run on the small stack
//! of a test thread, in a build without optimisation.

mod common;

use common::{Site, get};
use kubeplant_inventory::{Inventory, Resolver, limits};

const LIMIT: &str = "inventory.limit-exceeded";

fn with_vars(text: &str) -> Site {
    Site::new(&[("hosts.ini", "n1\n"), ("group_vars/all.yml", text)])
}

/// `v0` is `first`, and each further variable is `next` with `@` for the one before.
fn chain(first: &str, next: &str, count: usize) -> String {
    let line = |i: usize| {
        format!("v{i}: {}\n", next.replace('@', &format!("v{}", i - 1)).replace('#', &format!("v{i}")))
    };
    format!("v0: {first}\n{}", (1..=count).map(line).collect::<String>())
}

fn refusal(vars: &str, name: &str) -> &'static str {
    Resolver::new(&with_vars(vars).load("hosts.ini"), &[])
        .get("n1", name)
        .map_or_else(|fault| fault.id, |_| "none")
}

#[test]
fn alias_bombs() {
    for next in ["&# [*@, *@, *@, *@]", "&# {a: *@, b: *@}", "&# [*@]"] {
        assert_eq!(with_vars(&chain("&v0 [x]", next, 100)).fault("hosts.ini").id, LIMIT, "{next}");
    }
    let hosts: String = (0..2000).map(|i| format!("    n{i}: {{<<: *common}}\n")).collect();
    let fair = format!("all:\n  vars: &common {{a: 1, b: [2, 3]}}\n  hosts:\n{hosts}");
    assert_eq!(Site::new(&[("hosts.yml", &fair)]).load("hosts.yml").hosts().len(), 2000);
}

#[test]
fn costly_filters() {
    for call in [
        "'::/0' | usable_range",
        "'a' | password_hash(rounds=999999999)",
        "'a' | password_hash('bcrypt', rounds=31)",
    ] {
        assert_eq!(refusal(&format!("a: \"{{{{ {call} }}}}\""), "a"), LIMIT, "{call}");
    }
}

#[test]
fn huge_ranges() {
    for range in [
        "n[0:100000]",
        "n[1:999]-[1:999]",
        "n[0:999999999999999999999999999999999999999999]",
        "a[1:60000]\nb[1:60000]",
    ] {
        assert_eq!(Site::new(&[("hosts.ini", range)]).fault("hosts.ini").id, LIMIT, "{range}");
    }
}

#[test]
fn deep_nesting() {
    let block: String = (0..200).map(|i| format!("{:i$}a:\n", "")).collect();
    for text in [format!("a: {}", "[".repeat(100_000)), "{\"a\":".repeat(100_000), block, "- ".repeat(10_000)]
    {
        assert_eq!(with_vars(&text).fault("hosts.ini").id, LIMIT);
    }
    let groups: String = (0..10_000).map(|i| format!("[g{i}:children]\ng{}\n", i + 1)).collect();
    assert_eq!(Site::new(&[("hosts.ini", &format!("{groups}[g10000]\nn1\n"))]).fault("hosts.ini").id, LIMIT);

    // Too deep for a literal, so it is text.
    let brackets = "[".repeat(100_000);
    let inventory = Site::new(&[("hosts.ini", &format!("n1 a={brackets}"))]).load("hosts.ini");
    assert_eq!(get(&Resolver::new(&inventory, &[]), "n1", "a"), brackets);
}

#[test]
fn large_files_and_linked_directories() {
    let site = Site::new(&[("hosts.ini", ""), ("d/hosts", "n1")]);
    std::fs::File::create(site.path("hosts.ini")).unwrap().set_len(limits::FILE_BYTES + 1).unwrap();
    assert_eq!(site.fault("hosts.ini").id, LIMIT);
    ["d/a", "d/b"].iter().for_each(|link| std::os::unix::fs::symlink(".", site.path(link)).unwrap());
    assert_eq!(
        Inventory::load(&site.options("d")).1.iter().map(|fault| fault.id).collect::<Vec<_>>(),
        [LIMIT; 2]
    );
}

#[test]
fn runaway_templates() {
    let deep = |open: &str, close: &str| format!("{{{{ {}1{} }}}}", open.repeat(5000), close.repeat(5000));
    let templates = [
        deep("(", ")"),
        deep("[", "]"),
        deep("not ", ""),
        deep("-", ""),
        deep("", " | int"),
        deep("", " if 1"),
        deep("1 | d(1 + 2 * ", ")"),
        "{% if 1 %}".repeat(5000),
        "{{ range(10 ** 12) | list }}".into(),
        "{{ 'x' * 10 ** 12 }}".into(),
        "{{ [1] * 10 ** 12 }}".into(),
        "{{ '%999999999999d' % 1 }}".into(),
        "{{ 9 ** 9 ** 9 ** 9 }}".into(),
        "{{ range(999) | product(range(999), range(999)) }}".into(),
        "{% set r = range(100000) %}{% for a in r %}{{ r | list | length }}{% endfor %}".into(),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
        "{% set l = [] %}{{ l.append(l) }}".into(),
        "{% set n = namespace(l=[]) %}{% for i in range(999) %}{% set n.l = [n.l] %}{% endfor %}".into(),
        "{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}".into(),
        format!("{{{{ 1 | json_query('{}') }}}}", "(".repeat(5000)),
    ];
    for template in templates {
        assert_eq!(refusal(&serde_json::json!({"t": template}).to_string(), "t"), LIMIT, "{template:.80}");
    }
}

#[test]
fn runaway_variables() {
    for next in [
        "'{{ @ }}'",
        "'{{ @ | default(1) }}'",
        "[[[[\"{{ [[@]] | map('map', 'list') }}\"]]]]",
        "\"{{ lookup('vars', '@') }}\"",
    ] {
        assert_eq!(refusal(&chain("x", next, 500), "v500"), LIMIT, "{next}");
    }
    for next in ["'{{ @ }}{{ @ }}'", "['{{ @ }}', '{{ @ }}']"] {
        assert_eq!(refusal(&chain("x", next, 40), "v40"), LIMIT, "{next}");
    }
    // A refusal further up says nothing of the variables below.
    let inventory = with_vars(&chain("x", "'{{ @ }}'", 60)).load("hosts.ini");
    let resolver = Resolver::new(&inventory, &[]);
    assert!(resolver.get("n1", "v60").is_err());
    assert_eq!(get(&resolver, "n1", "v40"), "x");
}
