//! The variables that are not honoured.

use std::collections::BTreeSet;

use kubeplant_core::settings::catalogue::{Accepts, Class, DATA, Kind, classify, names};
use kubeplant_core::settings::{CONNECTION, PLAY_FACTS, honoured};

use crate::plan;

/// A line for each known variable to which `value` gives one.
fn lines(value: impl Fn(&str, Class) -> Option<String>) -> String {
    names()
        .into_iter()
        .filter_map(|name| Some(format!("{name}: {}\n", value(name, classify(name))?)))
        .collect()
}

#[test]
fn every_harmless_variable_says_why() {
    let mut harmless = 0;
    for name in names() {
        match classify(name) {
            Class::Harmless(reason) => assert!(reason.split(' ').count() >= 5, "{name}: {reason:?}"),
            Class::Dormant(rule) => {
                let guards =
                    |switch: &&str| matches!(classify(switch), Class::Refused(..) | Class::Honoured(_));
                let switches = rule.switches();
                assert!(
                    !rule.reason.is_empty() && !switches.is_empty() && switches.iter().all(guards),
                    "{name}"
                );
            }
            _ => continue,
        }
        harmless += 1;
    }
    assert!(harmless > 0);
}

#[test]
fn harmless_variables_and_accepted_values_leave_the_plan_alone() {
    let variables = lines(|name, class| match class {
        // A command overrides these, as Kubespray does.
        _ if PLAY_FACTS.contains(&name) => None,
        Class::Harmless(_) | Class::Dormant(_) => Some("changed".into()),
        Class::Refused(_, Accepts::Off) => Some("false".into()),
        Class::Refused(_, Accepts::Only(value)) if value.contains("{{") => Some(format!("{value:?}")),
        Class::Refused(_, Accepts::Only(value)) => Some(value.into()),
        _ => None,
    });
    assert!(plan(&variables).unwrap() == plan("").unwrap());
}

#[test]
fn every_other_variable_is_refused_by_name_at_its_line() {
    let variables = lines(|_, class| match class {
        Class::Honoured(_) | Class::Harmless(_) | Class::Dormant(_) => None,
        Class::Refused(rule, _) if rule.when.is_some() => None,
        _ => Some("changed".into()),
    });
    assert_refused(&variables, "");
}

#[test]
fn an_option_that_a_feature_lacks_is_refused_only_while_the_feature_is_on() {
    for rule in DATA.rules.iter().filter(|rule| rule.when.is_some()) {
        let is_its = |class| matches!(class, Class::Refused(own, _) if std::ptr::eq(own, rule));
        let variables = lines(|_, class| is_its(class).then(|| "changed".into()));
        assert!(plan(&variables).unwrap() == plan("").unwrap(), "{}", rule.reason);
        assert!(!variables.is_empty(), "no variable is left for {}", rule.reason);
        assert_refused(&variables, rule.feature().unwrap().switch);
    }
}

fn assert_refused(variables: &str, more: &str) {
    let findings = plan(&format!("{variables}{more}")).map(|_| ()).unwrap_err();
    for (text, line) in variables.lines().zip(1..) {
        let name = text.split(':').next().unwrap();
        let at_line = |at: &kubeplant_core::finding::Source| at.origin.line == Some(line);
        let found = findings.iter().find(|finding| finding.source.as_deref().is_some_and(at_line));
        let found = found.unwrap_or_else(|| panic!("{name} passes"));
        assert!(["setting.unsupported", "setting.removed"].contains(&found.id), "{found:?}");
        assert!(found.message.starts_with(name) && !found.fix.is_empty(), "{found:?}");
    }
}

#[test]
fn no_variable_is_listed_twice() {
    let ruled = DATA.rules.iter().flat_map(|rule| {
        let lists =
            [&rule.names, &rule.off, &rule.tuning].into_iter().flat_map(|names| names.split_whitespace());
        lists.chain(rule.only.keys().map(String::as_str))
    });
    let settings = honoured().chain(CONNECTION).map(|entry| entry.name);
    let mut seen = BTreeSet::new();
    let all = ruled.chain(settings).chain(DATA.renamed.keys().map(String::as_str));
    assert_eq!(all.filter(|name| !seen.insert(*name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_old_name_leads_to_a_setting_and_a_removed_one_to_a_fix() {
    for (old, new) in &DATA.renamed {
        assert!(matches!(classify(new), Class::Honoured(_)), "{old} leads to {new}");
    }
    for rule in DATA.rules.iter().filter(|rule| rule.class == Kind::Removed) {
        assert!(rule.fix.is_some(), "{}", rule.reason);
    }
}
