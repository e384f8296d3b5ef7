//! Accounts for every variable that the user sets: it takes effect, is harmless, or is refused by name.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;
use kubeplant_inventory::{Definition, Inventory, Origin, Resolved, Value};

use super::Scope;
use crate::finding::Finding;
use crate::settings::catalogue::{self, Accepts, Class, Kind, Rule};
use crate::settings::crio::CrioSettings;
use crate::settings::docker::DockerSettings;
use crate::settings::networks::BgpSettings;
use crate::settings::vip::HostVipSettings;
use crate::settings::{HostSettings, NodeSettings, Setting, is_blank, scalar};
use crate::spec::Host;

const UNSUPPORTED: &str = "setting.unsupported";
const REMOVED: &str = "setting.removed";

pub(super) fn check(scope: &mut Scope) {
    let inventory = scope.reader.inventory;
    let definitions = inventory.definitions();
    let mut first: IndexMap<&str, &Origin> = IndexMap::new();
    definitions.iter().for_each(|set| _ = first.entry(&set.name).or_insert(&set.origin));
    let referred = LazyCell::new(|| words_in_templates(inventory, &definitions));
    let samples: HashSet<&str> = scope.classes.iter().map(|class| class[0]).collect();
    let samples: Vec<&Host> = scope.spec.hosts.iter().filter(|host| samples.contains(&*host.name)).collect();
    for (name, origin) in first {
        match catalogue::classify(name) {
            Class::Honoured(_) => placed(scope, &samples, name, origin),
            Class::Harmless(_) | Class::Dormant(_) => {}
            Class::Refused(rule, _) if rule.feature().is_some_and(|feature| !(feature.is_on)(scope.spec)) => {
            }
            // Kubespray does not read these either, so one that a template refers to is the user's own.
            Class::Renamed(_) | Class::Dropped(_) if referred.contains(name) => {}
            Class::Refused(Rule { class: Kind::Removed, .. }, Accepts::Nothing)
                if referred.contains(name) => {}
            Class::Foreign => {
                if let Some(meant) = catalogue::near_miss(name).filter(|_| !referred.contains(name)) {
                    let finding = Finding::warning(
                        "setting.unknown",
                        format!("{name} is no setting; did you mean {meant}?"),
                    );
                    let source = scope.reader.source(origin.clone());
                    scope.reader.report(
                        finding.at(Some(source)).fix(format!("rename it to {meant}, or take it out")),
                    );
                }
            }
            class => refuse(scope, name, class),
        }
    }
}

/// The words on the lines from each `{{` or `{%` to its end, in the files that set variables.
fn words_in_templates(inventory: &Inventory, definitions: &[Definition]) -> HashSet<String> {
    let mut words = HashSet::new();
    for file in definitions.iter().map(|set| &set.origin.file).collect::<BTreeSet<_>>() {
        let line = |line| inventory.snippet(&Origin { file: file.clone(), line: Some(line), column: None });
        // An encrypted file gives the mask for every line, so it has no end to find.
        if line(u32::MAX).is_some() {
            continue;
        }
        let lines: Vec<String> =
            (1..).map_while(line).filter(|line| !line.trim_start().starts_with('#')).collect();
        let text = lines.join("\n").replace("{%", "{{").replace("%}", "}}");
        let templates = text.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
        words.extend(
            templates
                .flat_map(|inside| inside.split(|c: char| !c.is_alphanumeric() && c != '_'))
                .map(String::from),
        );
    }
    words
}

fn refuse(scope: &mut Scope, name: &str, class: Class) {
    for hosts in scope.classes {
        if scope.reader.resolver.origin(hosts[0], name).is_none() {
            continue;
        }
        let (verdict, shared) = scope.reader.shared(|reader| judge(reader, hosts[0], name, class));
        let (alike, others) = hosts.split_at(if shared { hosts.len() } else { 1 });
        if let Some(finding) = verdict {
            scope.reader.report(finding.on_all(alike.iter().copied()));
        }
        for host in others {
            if let Some(finding) = judge(scope.reader, host, name, class) {
                scope.reader.report(finding.on(*host));
            }
        }
    }
}

fn judge(reader: &mut crate::settings::Reader, host: &str, name: &str, class: Class) -> Option<Finding> {
    let finding = match class {
        Class::Refused(rule, Accepts::Nothing) => match catalogue::connection_slip(name) {
            Some(meant) => {
                Finding::error(UNSUPPORTED, format!("{name} is no setting; did you mean {meant}?"))
                    .fix(format!("rename it to {meant}, or take it out"))
            }
            None => refusal(name, None, rule, None),
        },
        Class::Refused(rule, Accepts::Off) => {
            let set = reader.resolve(host, name)?;
            let switch = bool::parse(&set.value);
            // Kubespray's sample once had `kubeadm_patches: {enabled: false, ...}`.
            let disabled = matches!(&set.value, Value::Map(keys) if keys.get("enabled").map(bool::parse) == Some(Ok(false)));
            if is_blank(&set.value) || switch == Ok(false) || disabled {
                return None;
            }
            refusal(name, Some(&set), rule, switch.is_ok().then(|| "false".to_owned()))
        }
        Class::Refused(rule, Accepts::Only(_)) => {
            let (set, own) =
                (reader.resolve(host, name)?, reader.resolve(host, &catalogue::accepted_as(name))?);
            if same(&set.value, &own.value) {
                return None;
            }
            refusal(name, Some(&set), rule, Some(scalar(&own.value).unwrap_or_else(|| own.value.to_text())))
        }
        Class::Renamed(new) => Finding::error(REMOVED, format!("{name} has given way to {new}"))
            .fix(format!("use {new}; `kubeplant explain {new}` shows its form")),
        Class::Dropped(release) => {
            Finding::error(REMOVED, format!("{name} was last read by Kubespray {release}"))
                .fix("take it out: it has had no effect since")
        }
        _ => Finding::error(
            UNSUPPORTED,
            format!("{name} is a setting of Kubespray's that kubeplant does not have yet"),
        )
        .fix(format!("take it out, or go on without its effect: --ignore {UNSUPPORTED}:{name}")),
    };
    reader.mark_if_own(host, name);
    Some(finding.at(reader.source_of(host, name)))
}

fn refusal(name: &str, set: Option<&Resolved>, rule: &Rule, accepted: Option<String>) -> Finding {
    let shown = set.filter(|set| !set.secret).and_then(|set| scalar(&set.value));
    let shown = shown.filter(|text| text.len() < 60 && !text.contains(['@', '\n']));
    let subject = shown.as_ref().map_or(name.to_owned(), |text| format!("{name}: {text}"));
    if let Some(fix) = shown.and_then(|text| catalogue::gone(name, &text)) {
        return Finding::error(REMOVED, format!("{subject} is gone from Kubespray")).fix(fix);
    }
    let fix = rule.fix.clone().or(accepted.map(|value| format!("set {name}: {value}")));
    let finding = match rule.class {
        Kind::Removed => Finding::error(REMOVED, format!("{subject} is out of date: {}", rule.reason)),
        _ => {
            Finding::error(UNSUPPORTED, format!("{subject} is not supported yet")).with("lacks", &rule.reason)
        }
    };
    finding.fix(fix.unwrap_or("take it out".to_owned()))
}

/// Whether two values mean the same, however they are typed.
fn same(set: &Value, own: &Value) -> bool {
    let text = |value| scalar(value).map(|text| text.trim().trim_end_matches('/').to_owned());
    match (set, own) {
        (_, Value::Bool(own)) => bool::parse(set) == Ok(*own),
        (_, Value::List(_)) => Vec::<String>::parse(set) == Vec::parse(own),
        _ => text(set) == text(own),
    }
}

/// A setting that reaches no host of the role that it is for has no effect.
fn placed(scope: &mut Scope, samples: &[&Host], name: &str, origin: &Origin) {
    let per_host = NodeSettings::ENTRIES
        .iter()
        .chain(CrioSettings::ENTRIES)
        .chain(DockerSettings::ENTRIES)
        .chain(HostSettings::ENTRIES)
        .chain(BgpSettings::ENTRIES)
        .chain(HostVipSettings::ENTRIES)
        .any(|entry| entry.name == name);
    let everywhere =
        ["ip", "access_ip", "bin_dir", "override_system_hostname", "sysctl_file_path", "additional_sysctl"];
    let (role, group, has): (_, _, fn(&Host) -> bool) = match name {
        // Kubespray's sample says to give the other hosts an empty member name.
        _ if name.starts_with("ansible_") || name == "etcd_member_name" => return,
        _ if !per_host
            || everywhere.contains(&name)
            || name.starts_with("download_")
            || name.starts_with("ntp_") =>
        {
            ("host of the cluster", "all", |_| true)
        }
        "etcd_owner" => ("etcd host or control plane", "all", Host::is_core),
        _ if name.starts_with("etcd_") => ("etcd host", "etcd", |host| host.etcd.is_some()),
        _ if name.starts_with("kubectl_") || name.starts_with("kube_vip_") => {
            ("control plane", "kube_control_plane", |host| host.control_plane)
        }
        _ => ("node", "k8s_cluster", Host::is_node),
    };
    let mut meant = samples.iter().filter(|host| has(host)).peekable();
    if meant.peek().is_some() && !meant.any(|host| scope.reader.resolver.origin(&host.name, name).is_some()) {
        let finding = Finding::warning(
            "setting.misplaced",
            format!("{name} has no effect, since it is set for no {role}"),
        );
        let source = scope.reader.source(origin.clone());
        scope.reader.report(finding.at(Some(source)).fix(format!("move it to group_vars/{group}")));
    }
}
