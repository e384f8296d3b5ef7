//! What becomes of one variable.

use kubeplant_core::settings::catalogue::{self, Accepts, Class, Kind, Rule};
use kubeplant_core::settings::features::{CRIO, DOCKER, FEATURES};
use kubeplant_core::settings::ipv6::HostIpv6Settings;
use kubeplant_core::settings::networks::{BgpSettings, ReflectionSettings};
use kubeplant_core::settings::vip::HostVipSettings;
use kubeplant_core::settings::{
    CLUSTER_WIDE, CONNECTION, Entry, HostSettings, NodeSettings, honoured, inputs,
};

use super::Rows;

/// Honoured variables that are read in the same way.
pub struct Scope {
    pub title: &'static str,
    pub about: String,
    pub entries: &'static [Entry],
}

pub fn scopes() -> Vec<Scope> {
    const ONE: &str = "one value for the whole cluster";
    let scope = |(title, about, entries): (&'static str, &str, &'static [Entry])| Scope {
        title,
        about: about.into(),
        entries,
    };
    let titles = ["Cluster", "Control plane", "kube-proxy", "DNS", "Add-ons"];
    let cluster = titles.into_iter().zip(CLUSTER_WIDE).map(|(title, entries)| scope((title, ONE, entries)));
    let features = FEATURES.iter().map(|own| {
        scope((
            own.title,
            &format!("{ONE}, read only with {}", own.switch.replace('\n', " and ")),
            own.entries,
        ))
    });
    let others = [
        ("Nodes", "may differ from host to host", NodeSettings::ENTRIES),
        (CRIO.title, "may differ from host to host, read only with container_manager: crio", CRIO.entries),
        (
            DOCKER.title,
            "may differ from host to host, read only with container_manager: docker",
            DOCKER.entries,
        ),
        ("One host", "set for each host", HostSettings::ENTRIES),
        (
            "BGP peers",
            "may differ from host to host, read only with peer_with_router: true",
            BgpSettings::ENTRIES,
        ),
        (
            "Route reflectors",
            "may differ from host to host, read only with peer_with_calico_rr: true",
            ReflectionSettings::ENTRIES,
        ),
        (
            "kube-vip on each host",
            "may differ between the control planes, read only with kube_vip_enabled: true",
            HostVipSettings::ENTRIES,
        ),
        ("IPv6 addresses", "set for each host, read only with ipv6_stack: true", HostIpv6Settings::ENTRIES),
        ("Inputs", "read by the defaults of other settings", inputs::ENTRIES),
        ("Connection", "how each host is reached, as in Ansible", CONNECTION),
    ];
    cluster.chain(features).chain(others.map(scope)).collect()
}

pub fn describe(name: &str) -> Option<Rows> {
    let (class, mut rows) = match catalogue::classify(name) {
        Class::Honoured(entry) => ("honoured", setting(entry)),
        Class::Harmless(reason) => {
            ("harmless", vec![("description", format!("Any value passes: {reason}."))])
        }
        Class::Dormant(rule) => {
            let text = format!("Any value passes: it belongs to a feature that is off ({}).", rule.reason);
            ("harmless", vec![("description", text), ("see", rule.switches().join(", "))])
        }
        Class::Refused(rule, accepts) => refused(rule, accepts),
        Class::Renamed(new) => {
            ("renamed", vec![("description", format!("It has given way to {new}.")), ("see", new.to_owned())])
        }
        Class::Dropped(release) => {
            let text = format!("Kubespray {release} was the last to read it.");
            ("removed", vec![("description", text), ("fix", "take it out".to_owned())])
        }
        Class::Unclassified => {
            let fix =
                format!("take it out, or go on without its effect: --ignore setting.unsupported:{name}");
            let text = "A setting of Kubespray's that kubeplant does not have yet.".to_owned();
            ("unsupported", vec![("description", text), ("fix", fix)])
        }
        Class::Foreign => return None,
    };
    rows.insert(0, ("class", class.to_owned()));
    Some(rows)
}

fn setting(entry: &Entry) -> Rows {
    let scope = scopes().into_iter().find(|scope| scope.entries.iter().any(|other| other.name == entry.name));
    let mut rows = vec![("description", entry.description.to_owned()), ("takes", entry.shape.to_string())];
    rows.extend(entry.default.filter(|text| !text.is_empty()).map(|text| ("default", text.to_owned())));
    rows.extend(scope.map(|scope| ("scope", scope.about)));
    rows
}

fn refused(rule: &Rule, accepts: Accepts) -> (&'static str, Rows) {
    let (class, text) = match rule.class {
        Kind::Removed => ("removed", format!("It is out of date: {}.", rule.reason)),
        _ => ("unsupported", format!("Not supported yet: {}.", rule.reason)),
    };
    let mut rows = vec![("description", text)];
    rows.extend(match accepts {
        Accepts::Nothing => None,
        Accepts::Off => Some(("takes", "only false, or an empty value".to_owned())),
        Accepts::Only(value) => Some(("takes", format!("only {value}"))),
    });
    rows.extend(rule.feature().map(|feature| ("refused", format!("only with {}", feature.switch))));
    rows.extend(rule.fix.clone().map(|fix| ("fix", fix)));
    (class, rows)
}

/// A slip of the keyboard, or else the settings whose names hold this one.
pub fn suggest(name: &str) -> Vec<&'static str> {
    if let Some(meant) = catalogue::near_miss(name) {
        return vec![meant];
    }
    let part = name.to_lowercase().replace(['-', ' '], "_");
    let settings = honoured().chain(CONNECTION).map(|entry| entry.name);
    let holding: Vec<&str> = settings.filter(|other| other.contains(&part)).collect();
    match holding.is_empty() {
        true => catalogue::names().into_iter().filter(|other| other.contains(&part)).collect(),
        false => holding,
    }
}
