//! What the resolver says beyond a value: origins, classes, facts and groups made at run time.

mod common;

use std::collections::HashMap;

use common::{Site, clean, get, line};
use kubeplant_inventory::{IndexMap, Inventory, Options, Owner, Resolver, Value};
use serde_json::json;

const HOSTS: &str = "[a]\nn1 ip=192.0.2.1\nn2 ip=192.0.2.2\nn3\n[b]\nn4 ip=192.0.2.4\n";

fn inventory(vars: &str) -> Inventory {
    Site::new(&[("hosts.ini", HOSTS), ("group_vars/all.yml", vars)]).load("hosts.ini")
}

fn facts(address: &str) -> IndexMap<String, Value> {
    IndexMap::from([("ansible_default_ipv4".into(), Value::from_json(&json!({"address": address})))])
}

#[test]
fn can_be_shared_between_threads() {
    let inventory = inventory("x: '{{ ip | default(0) }}-{{ groups.a | length }}'");
    let resolver = Resolver::new(&inventory, &[]);
    let values = std::thread::scope(|scope| {
        ["n1", "n2"]
            .map(|host| {
                let resolver = &resolver;
                scope.spawn(move || get(resolver, host, "x"))
            })
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(values, ["192.0.2.1-3", "192.0.2.2-3"]);
}

#[test]
fn keeps_what_the_user_typed() {
    let inventory = inventory(
        "v: 1.30\nmode: 0755\nhelm: yes\nsame: '{{ v }}'\nagain: '{{ same }}'\ntext: 'v{{ v }}'\nquoted: '1.30'",
    );
    let resolver = Resolver::new(&inventory, &[]);
    let written =
        |name| resolver.get("n1", name).unwrap().unwrap().written.as_ref()?.text().map(String::from);
    assert_eq!(
        ["v", "mode", "helm", "same", "again"].map(|name| written(name).unwrap()),
        ["1.30", "0755", "yes", "1.30", "1.30"]
    );
    assert_eq!([written("text"), written("quoted")], [None, None]);
    assert_eq!(get(&resolver, "n1", "same"), 1.3);
}

#[test]
fn defaults_are_weakest_and_hidden_from_hostvars() {
    let inventory = inventory(
        "port: 1\nseen: \"{{ hostvars.n1.list | default('hidden') }}\"\ngone: '{{ omit }}'\nsome: {a: '{{ omit }}', b: 1}",
    );
    let defaults = [
        ("port", "2"),
        ("list", "[a, 1]"),
        ("blank", ""),
        ("url", "h:{{ port }}"),
        ("needy", "{{ lacking }}"),
    ];
    let resolver = Resolver::new(&inventory, &defaults);
    let values = ["port", "list", "blank", "url", "seen", "some"].map(|name| get(&resolver, "n1", name));
    assert_eq!(json!(values), json!([1, ["a", 1], "", "h:1", "hidden", {"b": 1}]));
    assert_eq!((resolver.origin("n1", "port").unwrap().line, resolver.origin("n1", "url")), (Some(1), None));
    assert_eq!((resolver.get("n1", "gone"), resolver.get("n1", "unset")), (Ok(None), Ok(None)));
    assert_eq!(resolver.get("n1", "needy").unwrap_err().id, "inventory.unset-variable");
    assert!(resolver.get("n9", "port").is_err());
}

#[test]
fn a_result_is_shared_only_when_it_cannot_differ() {
    let inventory = inventory(
        "own: '{{ ip }}'\nfirst: '{{ hostvars[groups.a[0]].own }}'\nmine: '{{ hostvars[inventory_hostname].ip }}'\n\
         has: '{{ ip is defined }}'\nwhere: '{{ group_names }} {{ inventory_dir is string }}'\nlooked: \"{{ lookup('vars', 'ip') }}\"\naddress: '{{ ansible_host }}'",
    );
    let resolver = Resolver::new(&inventory, &[]);
    let classes = ["n1", "n2", "n3", "n4"].map(|host| resolver.class(host));
    assert!(classes[0] == classes[1] && classes[0] != classes[2] && classes[0] != classes[3]);
    for (name, per_host) in [
        ("own", true),
        ("first", false),
        ("mine", true),
        ("where", false),
        ("looked", true),
        ("address", true),
    ] {
        let [one, two] = ["n1", "n2"].map(|host| resolver.get(host, name).unwrap().unwrap());
        assert_eq!((one.per_host, one.value != two.value), (per_host, per_host), "{name}");
        assert_eq!(std::sync::Arc::ptr_eq(&one, &two), !per_host, "{name}");
    }
    assert_eq!([get(&resolver, "n1", "has"), get(&resolver, "n3", "has")], [true, false]);
}

#[test]
fn one_hosts_cycle_does_not_spread_to_its_class() {
    let site = Site::new(&[("hosts.ini", "n1 b='{{ a }}'\nn2 b=fine\n[all:vars]\na={{ b }}\n")]);
    let inventory = site.load("hosts.ini");
    let resolver = Resolver::new(&inventory, &[]);
    let fault = resolver.get("n1", "b").unwrap_err();
    assert_eq!((fault.id, line(&fault)), ("inventory.template", Some(1)));
    assert!(fault.message.contains("`b` -> `a` -> `b`"), "{fault}");
    assert_eq!(get(&resolver, "n2", "a"), "fine");
}

#[test]
fn facts_are_real_assumed_or_missing() {
    let inventory = inventory(
        "x: '{{ ansible_default_ipv4.address }}'\ny: '{{ ansible_facts.default_ipv4.address }}'\nz: '{{ hostvars.n1.x }}'\n\
         gateway: '{{ ansible_default_ipv4.gateway }}'\nsoft: '{{ ansible_eth9.mtu | default(1) }}'\nuser: '{{ ansible_become_user }}'",
    );
    let bare = Resolver::new(&inventory, &[]);
    for name in ["x", "y", "z"] {
        assert_eq!(bare.get("n2", name).unwrap_err().id, "inventory.fact-missing", "{name}");
    }
    assert_eq!(bare.get("n2", "user").unwrap_err().id, "inventory.unset-variable");
    assert!(bare.get("n2", "soft").unwrap().unwrap().uses_facts);

    let assumed = bare.with_fallback_facts(facts("203.0.113.9"));
    let x = assumed.get("n1", "x").unwrap().unwrap();
    assert!(x.uses_facts && !x.per_host);
    assert_eq!(assumed.get("n1", "gateway").unwrap_err().id, "inventory.fact-missing");

    let real = assumed.with_facts(HashMap::from([("n1".into(), facts("198.51.100.1"))]));
    let values = [("n2", "x"), ("n1", "x"), ("n2", "y"), ("n1", "y"), ("n2", "z")]
        .map(|(host, name)| get(&real, host, name));
    assert_eq!(values, ["203.0.113.9", "198.51.100.1", "203.0.113.9", "198.51.100.1", "198.51.100.1"]);
}

#[test]
fn a_fact_never_runs_as_a_template() {
    let inventory = inventory("x: '{{ ansible_default_ipv4.address }}'\ny: \"{{ lookup('list', x) }}\"");
    let resolver = Resolver::new(&inventory, &[]).with_fallback_facts(facts("{{ 1 + 1 }}"));
    assert_eq!([get(&resolver, "n1", "x"), get(&resolver, "n1", "y")], ["{{ 1 + 1 }}"; 2]);
}

#[test]
fn a_fault_points_at_the_innermost_template_of_the_user() {
    let inventory = inventory("outer: '{{ list }}'\nlist:\n  - fine\n  - '{{ by_default }}'\n");
    let fault =
        Resolver::new(&inventory, &[("by_default", "{{ site.mtu }}")]).get("n1", "outer").unwrap_err();
    assert_eq!(fault.message, "`list` has no value: in the default of `by_default`, `site` is not set");
    assert_eq!((line(&fault), fault.snippet.as_deref()), (Some(4), Some("  - '{{ by_default }}'")));
}

#[test]
fn adoption_gives_the_precedence_of_group_by() {
    let site = Site::new(&[
        ("hosts.ini", "n0\n[kube-node]\nn1\n[a]\nn1\n[z]\nn1\n[idle]\n"),
        ("group_vars/kube_node.yml", "x: new\ny: new\nw: new"),
        ("group_vars/k8s_cluster.yml", "w: cluster\nv: cluster"),
        ("group_vars/a.yml", "x: a"),
        ("group_vars/z.yml", "y: z"),
        ("host_vars/n9.yml", ""),
    ]);
    let mut inventory = site.load("hosts.ini");
    let unused = |inventory: &Inventory| {
        inventory.unused_vars_files().into_iter().map(|(name, _)| name).collect::<Vec<_>>()
    };
    assert_eq!(unused(&inventory), ["k8s_cluster", "kube_node", "n9"]);
    for (parent, child) in [
        ("kube_node", "kube-node"),
        ("k8s_cluster", "kube_node"),
        ("k8s_cluster", "a"),
        ("rr", "idle"),
        ("rr", "none"),
    ] {
        assert_eq!(inventory.adopt(parent, child), []);
    }
    assert_eq!(unused(&inventory), ["n9"]);
    assert_eq!((inventory.members("k8s_cluster"), inventory.groups().contains(&"rr")), (vec!["n1"], false));
    assert_eq!(inventory.group_origin("kube_node").unwrap().line, Some(2));
    // All these groups are directly under `all`, so the last name wins.
    let resolver = Resolver::new(&inventory, &[]);
    assert_eq!(["x", "y", "w", "v"].map(|name| get(&resolver, "n1", name)), ["new", "z", "new", "cluster"]);
    assert_eq!(resolver.get("n0", "v"), Ok(None));
}

#[test]
fn every_definition_is_known_with_its_owner() {
    let site = Site::new(&[
        ("hosts.ini", "[p:children]\ng\n[g]\nn1  x=1\n[g:vars]\nx=2\n"),
        ("host_vars/n1.yml", "\nx: 3"),
    ]);
    let inventory = clean(&Options { extra_vars: vec!["x=4".into()], ..site.options("hosts.ini") });
    let found: Vec<_> =
        inventory.definitions().into_iter().map(|d| (d.owner, d.origin.line, d.origin.column)).collect();
    let (host, group) = (Owner::Host("n1".into()), Owner::Group("g".into()));
    assert_eq!(
        found,
        [
            (host.clone(), Some(4), Some(5)),
            (group, Some(6), Some(1)),
            (host, Some(2), Some(1)),
            (Owner::Extra, None, None)
        ]
    );
    assert_eq!(&*Resolver::new(&inventory, &[]).origin("n1", "x").unwrap().file, "--extra-vars");
    assert_eq!(inventory.group_origin("g").unwrap().line, Some(3));
    assert_eq!(inventory.directory().unwrap().join("hosts.ini").to_str().unwrap(), site.path("hosts.ini"));
}

#[test]
fn native_mode_keeps_types() {
    let site =
        Site::new(&[("hosts.ini", "n1 a='{{ 1 + 1 }}' b='{{ 1 }}.5' c='{{ none }}' d='{{ 1 | string }}'")]);
    let mut options = site.options("hosts.ini");
    options.config.jinja2_native = true;
    let inventory = clean(&options);
    let resolver = Resolver::new(&inventory, &[]);
    assert_eq!(
        json!(["a", "b", "c", "d"].map(|name| get(&resolver, "n1", name))),
        json!([2, 1.5, null, "1"])
    );
}

#[test]
fn a_limit_must_match_something() {
    let site = Site::new(&[("hosts.ini", HOSTS), ("retry", "n4\r\n\nn1\n")]);
    let inventory = site.load("hosts.ini");
    assert_eq!(inventory.select("b:a:!n2").unwrap(), ["n1", "n3", "n4"]);
    assert_eq!(inventory.select(&format!("@{},localhost", site.path("retry"))).unwrap(), ["n1", "n4"]);
    for pattern in ["n1,n9", "a:!n9", "a:&b", "", "~(", "a[7]"] {
        assert_eq!(inventory.select(pattern).unwrap_err().id, "inventory.pattern", "{pattern}");
    }
}

#[test]
fn a_lookups_command_runs_once_for_all_resolvers() {
    let directory = tempfile::tempdir().unwrap();
    let count = format!("echo >>{0}; wc -l <{0}", directory.path().join("runs").display());
    let inventory = inventory(&format!("x: \"{{{{ lookup('pipe', '{count}') }}}}\""));
    let runs = ["n1", "n4"].map(|host| get(&Resolver::new(&inventory, &[]), host, "x"));
    assert_eq!(runs, ["1", "1"]);
}
