//! The reference page, docs/settings.md.

use kubeplant_core::settings::Entry;
use kubeplant_core::settings::catalogue::{DATA, Kind, Rule};

use super::variable::scopes;

const INTRODUCTION: &str = "# Settings

Generated from the catalogue of settings by `scripts/generate`, as is the [schema for editors](settings.schema.json).

The names are Kubespray's and Ansible's. `kubeplant explain NAME` describes one, and [Inventories](inventory.md#classes-of-variables) says what each class means. Below, a name with `*` stands for those of Kubespray's and Ansible's that match and are listed nowhere else. A variable of Kubespray's that is not on this page is refused.
";

pub fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for scope in scopes() {
        let about = format!("Honoured: {}.", scope.about);
        let columns = ["Variable", "Takes", "Default", "Meaning"];
        page += &section(scope.title, &about, columns, scope.entries.iter().map(setting));
    }
    let rules = |kind: Kind| DATA.rules.iter().filter(move |rule| rule.class == kind);
    page += &section(
        "Harmless",
        "Any value passes.",
        ["Variables", "Why"],
        rules(Kind::Harmless).map(|rule| [codes(rule.names.split_whitespace()), rule.reason.clone()]),
    );
    page += &section(
        "Features that are off",
        "Any value passes, because the switch that would turn the feature on is refused.",
        ["Feature", "Switch", "Variables"],
        DATA.rules.iter().filter_map(dormant),
    );
    for (title, kind, why) in
        [("Unsupported", Kind::Unsupported, "Feature"), ("Removed", Kind::Removed, "Why")]
    {
        let columns = [why, "Refused", "Passes when false or empty", "Passes with this value", "Instead"];
        page += &section(title, "Refused by name, with its line.", columns, rules(kind).map(refused));
    }
    let renamed = DATA.renamed.iter().map(|(old, new)| [code(old), code(new)]);
    page += &section("Renamed", "The old name is refused.", ["Old", "New"], renamed);
    let gone = DATA.gone.iter().map(|(value, instead)| [code(&value.replace('=', ": ")), instead.clone()]);
    page + &section("Values that are gone", "Kubespray has dropped these too.", ["Value", "Instead"], gone)
}

fn setting(entry: &Entry) -> [String; 4] {
    let default = entry.default.filter(|text| !text.is_empty()).map(code).unwrap_or_default();
    [code(entry.name), entry.shape.to_string(), default, entry.description.to_owned()]
}

fn dormant(rule: &Rule) -> Option<[String; 3]> {
    let names = if rule.class == Kind::Dormant { &rule.names } else { &rule.tuning };
    (!names.is_empty())
        .then(|| [rule.reason.clone(), codes(rule.switches()), codes(names.split_whitespace())])
}

fn refused(rule: &Rule) -> [String; 5] {
    let only: Vec<String> = rule.only.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    [
        rule.feature()
            .map_or(rule.reason.clone(), |feature| format!("{}, with {}", rule.reason, code(feature.switch))),
        codes(rule.names.split_whitespace()),
        codes(rule.off.split_whitespace()),
        codes(only.iter().map(String::as_str)),
        rule.fix.clone().unwrap_or_default(),
    ]
}

fn section<const N: usize>(
    title: &str,
    about: &str,
    columns: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: String =
        rows.map(|row| format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|")).join(" | "))).collect();
    format!("\n## {title}\n\n{about}\n\n| {} |\n|{}\n{rows}", columns.join(" | "), "---|".repeat(N))
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn codes<'t>(texts: impl IntoIterator<Item = &'t str>) -> String {
    texts.into_iter().map(code).collect::<Vec<_>>().join(", ")
}
