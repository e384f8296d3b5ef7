//! No input makes a parser or a template panic. `PROPTEST_CASES` asks for more than the usual run.

mod common;

use std::sync::atomic::{AtomicBool, Ordering};

use common::Site;
use kubeplant_inventory::{Config, Inventory, Options, Resolver};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const INI: &str = "[|]|[g]|[g:vars]|[g:children]|[all]|g|n1|:|22|[1:3]|[a:c:2]|[01:|=|x=| |\t|\n|\n|#|;|'|\"|\\|\\x|\\u12|{|}|(|)|,|0x|1e|-|_|.|r'|'''|é|\u{a0}|\u{feff}|{{|}}|::|ansible_password|://u:p@";
const YAML: &str = "all:|hosts:|vars:|children:|_meta:|n1|a: |: |- |? |\n|\n  |\n    | |\t|[|]|{|}|,|&a |*a|<<: |!|!x|!!int |!!set |!!omap |!!binary |!vault |!unsafe |'|\"|\\|\\u|>|>+|>2|#|---|...|%YAML|%TAG|0|1:2|.|2024-1-1 1:00:00|é|\u{85}|\u{2028}|{{|password|=|<|@";
const JINJA: &str = "{{ | }}|{% | %}|{#|#}|-|+|if |else|endif|for x in |endfor|set x = |raw|endraw|macro m()|endmacro| is | not | in |(|)|[|]|{|}|,|:|.|*|**|/|//|%|~|==|'|\"|\\|0|1|1.5|0x|e|é|x|names|labels|word|hostvars|vars|groups|'%s'|range(3)|\n| ";
const NAMES: &str = "abs attr b64decode basename batch bool center cidr_merge combinations combine comment default dict dict2items dictsort \
    dirname extract first flatten float format from_json from_yaml groupby hash human_readable human_to_bytes indent int ipaddr ipmath \
    ipsubnet ipv6 ipwrap items2dict join json_query log map max network_in_usable next_nth_usable normpath nthhost path_join permutations \
    product random regex_findall regex_replace regex_search rekey_on_member relpath replace round selectattr shuffle slice sort split \
    splitext strftime subelements sum ternary title to_json to_nice_yaml to_uuid to_yaml truncate union unique urldecode urlencode urlsplit \
    hwaddr slaac to_datetime usable_range version version_sort zip_longest append count divisibleby extend find get index insert ljust match pop rpartition rsplit setdefault update zfill";
const VALUES: &str = "0;1;-1;3;128;2**126;-2**126*2;0.5;1e308*10;none;true;missing;'';'é';'a';' é\n';'%5.2s%';'{0:é^5}{';'{:,.3g}';'%c%#x';'\\é\\1';'(a)|[';'1é';\
    '::/0';'0.0.0.0/0';'ffff::/1';'::1';subnet;ip;'-1';'size';'int';'revdns';'[::-0]';'a[?b>`1`]';'[-9:9:-2]';'>';names;nested;users;labels;deep;[];{};(1,2);hostvars.w1";

fn soup(pieces: &'static str) -> impl Strategy<Value = String> {
    let piece = prop_oneof![20 => select(pieces.split('|').collect::<Vec<_>>()).prop_map(String::from), 1 => "\\||\\PC"];
    proptest::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

/// A sound text with something put in, and something taken out.
fn damaged(texts: Vec<String>, pieces: &'static str) -> impl Strategy<Value = String> {
    (select(texts), any::<Index>(), 0..4usize, select(pieces.split('|').collect::<Vec<_>>())).prop_map(
        |(text, at, cut, piece)| {
            let mut chars: Vec<char> = text.chars().collect();
            let at = at.index(chars.len());
            chars.splice(at..chars.len().min(at + cut), piece.chars());
            chars.into_iter().collect()
        },
    )
}

fn call() -> impl Strategy<Value = String> {
    let value = || select(VALUES.split(';').collect::<Vec<_>>());
    let forms = vec![
        "(@) | #($)",
        "(@) | #($)",
        "(@).#($)",
        "(@) is #($)",
        "(@) % ($,)",
        "(@).format($)",
        "(@)[$:]",
        "(@)[::$]",
        "(@) // ($)",
        "range(@, $)",
    ];
    (
        select(forms),
        value(),
        select(NAMES.split(' ').collect::<Vec<_>>()),
        proptest::collection::vec(value(), 0..3),
    )
        .prop_map(|(form, input, name, args)| {
            format!(
                "{{{{ {} }}}}",
                form.replace('#', name).replace('$', &args.join(", ")).replace('@', input)
            )
        })
}

/// Asks everything that can be asked. A panic that the crate catches fails too, as it would print.
fn exercise(options: &Options) {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            PANICKED.store(true, Ordering::Relaxed);
            print(info);
        }));
    });
    let (inventory, mut faults) = Inventory::load(options);
    faults.extend(inventory.list(Some(&Resolver::new(&inventory, &[])), false).1);
    inventory.definitions().iter().for_each(|definition| drop(inventory.snippet(&definition.origin)));
    assert!(faults.iter().all(|fault| !fault.message.is_empty() && !fault.fix.is_empty()), "{faults:#?}");
    assert!(!PANICKED.swap(false, Ordering::Relaxed));
}

fn templates(texts: &[String]) {
    let site = common::template_site(texts.iter());
    assert_eq!(common::template_results(&site, texts.len()).len(), texts.len());
}

/// The recorded templates that touch nothing outside the inventory.
fn harmless_templates() -> Vec<String> {
    let cases = common::template_cases().into_iter().map(|(template, _)| template);
    cases
        .filter(|template| !["lookup(", "q(", "fileglob"].iter().any(|word| template.contains(word)))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn ini(text in soup(INI), name in select(vec!["hosts", "hosts.ini", "hosts.toml"])) {
        exercise(&Site::new(&[(name, &text)]).options(name));
    }

    #[test]
    fn yaml(text in prop_oneof![soup(YAML), damaged(vec![include_str!("templates/hosts.yml").into()], YAML)]) {
        exercise(&Site::new(&[("hosts.yml", &text)]).options("hosts.yml"));
        exercise(&Site::new(&[("hosts.ini", "n1"), ("group_vars/all.yml", &text)]).options("hosts.ini"));
    }

    #[test]
    fn json(text in damaged(vec![r#"{"_meta": {"hostvars": {"n1": {"a": [1.5e3, "\u00e9\n", null]}}}, "g": {"hosts": ["n1"]}}"#.into()], YAML)) {
        exercise(&Site::new(&[("hosts.json", &text)]).options("hosts.json"));
    }

    #[test]
    fn bytes(start in select(vec![&b""[..], b"\xff\xfe", b"\xfe\xff", b"#", b"$ANSIBLE_VAULT;1.1;AES256\n"]), rest in any::<Vec<u8>>()) {
        let site = Site::new(&[]);
        site.write("hosts", [start, &rest].concat());
        exercise(&site.options("hosts"));
    }

    #[test]
    fn arguments_and_configuration(text in soup(INI)) {
        let site = Site::new(&[("hosts.ini", "[g]\nn1"), ("ansible.cfg", &text)]);
        exercise(&Options { extra_vars: vec![text.clone()], sources: vec![format!("{text},")], ..Options::default() });
        let inventory = site.load("hosts.ini");
        prop_assert!(inventory.select(&text).is_err() || inventory.select(&text) == Ok(vec!["n1"]));
        let config = Config::discover_in(site.path("").as_ref(), &|name| (name == "ANSIBLE_CONFIG").then(|| site.path("ansible.cfg")));
        prop_assert!(config.map_or_else(|fault| fault.origin.is_some(), |config| config.file.is_some()));
    }

    #[test]
    fn template_syntax(texts in proptest::collection::vec(prop_oneof![soup(JINJA), damaged(harmless_templates(), JINJA)], 8)) {
        templates(&texts);
    }

    #[test]
    fn filters_and_methods(texts in proptest::collection::vec(call(), 32)) {
        templates(&texts);
    }
}
