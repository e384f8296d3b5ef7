//! Generated inventories, templates and patterns against real ansible-core 2.18.
//!
//! `KUBEPLANT_TEST_ANSIBLE` names the `bin` directory of a virtual environment that has the packages
//! in `requirements.txt`. `KUBEPLANT_TEST_ROUNDS` multiplies the number of cases.

#[path = "../common/mod.rs"]
mod common;
mod dice;
mod expressions;
mod inventories;

use std::path::Path;
use std::process::{Command, Stdio};

use common::Site;
use dice::Dice;
use kubeplant_inventory::{Diagnostic, Inventory};
use serde_json::{Value as Json, json};

fn rounds() -> u64 {
    std::env::var("KUBEPLANT_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

/// One of Ansible's programs, with no configuration but its defaults.
fn ansible(program: &str, site: &Site) -> Command {
    let bin = std::env::var("KUBEPLANT_TEST_ANSIBLE").expect(
        "set KUBEPLANT_TEST_ANSIBLE to the bin directory of a virtual environment made with \
         `pip install -r crates/inventory/tests/differential/requirements.txt`",
    );
    site.write("home/ansible.cfg", "");
    let mut command = Command::new(Path::new(&bin).join(program));
    command
        .env_clear()
        .envs([("LC_ALL", "C.UTF-8"), ("PATH", "/usr/bin:/bin")])
        .env("HOME", site.path("home"));
    command.env("ANSIBLE_CONFIG", site.path("home")).current_dir(site.path("home")).stdin(Stdio::null());
    command
}

fn output(command: &mut Command) -> Json {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn oracle(site: &Site, question: &str, source: &str, input: Json) -> Vec<Json> {
    site.write("home/input", input.to_string());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/differential/oracle.py");
    let input = std::fs::File::open(site.path("home/input")).unwrap();
    serde_json::from_value(output(
        ansible("python", site).args([script, question, &site.path(source)]).stdin(input),
    ))
    .unwrap()
}

/// Each place where two documents differ.
fn differences(path: &str, theirs: &Json, ours: &Json) -> Vec<String> {
    match (theirs.as_object(), ours.as_object()) {
        _ if theirs == ours => Vec::new(),
        (Some(a), Some(b)) if a.len() == b.len() => {
            a.keys().flat_map(|key| differences(&format!("{path} {key}"), &theirs[key], &ours[key])).collect()
        }
        _ => vec![format!("{path}\n  Ansible: {theirs}\n  ours:    {ours}")],
    }
}

fn assert_same(differences: impl IntoIterator<Item = String>) {
    let differences: Vec<String> = differences.into_iter().collect();
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences[..differences.len().min(60)].join("\n")
    );
}

#[test]
#[ignore = "needs Ansible"]
fn inventories_list_as_in_ansible() {
    for seed in 0..30 * rounds() {
        let (site, options) = inventories::generate(&mut Dice(seed));
        let mut command = ansible("ansible-inventory", &site);
        command
            .arg("--list")
            .env("ANSIBLE_HASH_BEHAVIOUR", if options.config.merge_hashes { "merge" } else { "replace" });
        command.args(options.sources.iter().flat_map(|source| ["-i", source]));
        command.args(options.extra_vars.iter().flat_map(|text| ["-e", text]));
        let theirs = output(command.env("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "1"));

        let (inventory, faults) = Inventory::load(&options);
        assert!(!faults.iter().any(Diagnostic::is_error), "seed {seed}: {faults:#?}");
        assert_same(differences(&format!("seed {seed}"), &theirs, &inventory.list(None, true).0));

        // Ansible's listing is an inventory too.
        site.write("home/listing.json", theirs.to_string());
        let again = site.load("home/listing.json").list(None, true).0;
        assert_same(differences(&format!("seed {seed}, read back"), &theirs["_meta"], &again["_meta"]));
    }
}

#[test]
#[ignore = "needs Ansible"]
fn scalars_have_ansibles_types() {
    let mut dice = Dice(0);
    let (mut ini, mut yaml) = ("h\n[all:vars]\n".to_string(), String::new());
    for i in 0..3000 * rounds() {
        let text = inventories::scalar(&mut dice);
        ini += &format!("i{i}=['{text}', {text}]\nj{i}={text}\n");
        yaml += &format!("y{i}:\n- '{text}'\n- {text}\n");
    }
    let site = Site::new(&[("hosts.ini", &ini), ("group_vars/all.yml", &yaml)]);
    let theirs = output(ansible("ansible-inventory", &site).args(["--list", "-i", &site.path("hosts.ini")]));
    assert_same(differences("", &theirs, &site.load("hosts.ini").list(None, true).0));
}

#[test]
#[ignore = "needs Ansible"]
fn recorded_template_results_are_ansibles() {
    let cases = common::template_cases();
    let site = common::template_site(cases.iter().map(|(template, _)| template));
    let results = oracle(&site, "templates", "hosts.yml", cases.len().into());
    assert_same(
        cases
            .iter()
            .zip(results)
            .flat_map(|((template, recorded), now)| differences(template, &now, recorded)),
    );
}

#[test]
#[ignore = "needs Ansible"]
fn generated_templates_give_what_ansible_gives() {
    let mut dice = Dice(0);
    let mut templates: Vec<String> = (0..1000 * rounds()).map(|_| expressions::template(&mut dice)).collect();
    templates.extend(expressions::address_queries());
    let site = common::template_site(templates.iter());
    let theirs = oracle(&site, "templates", "hosts.yml", templates.len().into());
    assert!(theirs.iter().filter(|result| result[0] == "ok").count() > templates.len() * 3 / 4);
    let results = theirs.iter().zip(common::template_results(&site, templates.len()));
    assert_same(
        templates
            .iter()
            .zip(results)
            .flat_map(|(template, (theirs, ours))| differences(template, theirs, &ours)),
    );
}

#[test]
#[ignore = "needs Ansible"]
fn limits_select_as_in_ansible() {
    let text = "[web]\nweb[1:4].example.com\n[db]\ndb[1:3]\nweb2.example.com\n[edge]\n192.0.2.[1:2]\n2001:db8::1\n[idle]\n";
    let site = Site::new(&[("hosts.ini", text)]);
    let terms = "all * web db edge idle ungrouped db1 web2.example.com web* *.com db? db[12] db[!1] 192.0.2.* ~(web|db)[12] ~.*3 \
        web[0] web[-1] web[1:2] web[2:] db[0:0] db[1:9] w*[1] 192.0.2.1";
    let (terms, mut dice) = (terms.split(' ').collect::<Vec<_>>(), Dice(0));
    let mut limits = vec!["2001:db8::1".to_string(), "2001:db8::1,db1".into()];
    for _ in 0..500 * rounds() {
        let parts =
            dice.several(1, 3, |dice| format!("{}{}", dice.pick(&["", "", "!", "&"]), dice.pick(&terms)));
        limits.push(parts.join(dice.pick(&[",", ":", ", "])));
    }
    let inventory = site.load("hosts.ini");
    let theirs = oracle(&site, "patterns", "hosts.ini", json!(limits));
    assert_same(limits.iter().zip(theirs).flat_map(|(limit, theirs)| {
        let mut ours = match inventory.select(limit) {
            // Ansible only warns of such a term.
            Err(fault) if fault.message.contains("matches no host") => return Vec::new(),
            selected => selected.unwrap_or_default(),
        };
        ours.sort_unstable();
        differences(limit, &theirs, &json!(ours))
    }));
}
