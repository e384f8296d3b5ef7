//! firewalld's part of the script behind `manage_firewall`. It uses policies, which apply whatever zone a link is in.

use ipnet::IpNet;

use super::managed::Part;
use super::peer;
use crate::world::paths::Opening;

const POLICIES: &str = "/etc/firewalld/policies";
const ZONE: &str = "/etc/firewalld/zones/kubeplant-net.xml";
const CHECK: &str = "nft list table inet firewalld | grep -q policy_kubeplant";

/// Gives the running policy `$1` the rules in `$2`. It removes first: a rule that firewalld spells otherwise comes back.
const ADJUST: &str = r#"adjust() {
  live=$(firewall-cmd --policy="$1" --list-rich-rules) || return
  change() { sed -n "s/^rule/--$2-rich-rule=&/p" | xargs -r -d '\n' firewall-cmd --quiet --policy="$1"; }
  echo "$live" | grep -vxF -e "$2" | change "$1" remove && echo "$2" | grep -vxF -e "$live" | change "$1" add
}
"#;

/// What a rule accepts: its elements, each with its attributes.
type Rule = Vec<String>;

pub(super) fn part(openings: &[Opening], pods: Option<IpNet>, served: &[String]) -> Part {
    let at = |side: &str, address: &dyn std::fmt::Display| format!("{side} address=\"{address}\"");
    let ports = openings.iter().flat_map(|Opening { protocol, port, peers, .. }| {
        let port = format!("port port=\"{port}\" protocol=\"{protocol}\"");
        peers.iter().map(move |from| vec![at("source", &peer(from)), port.clone()])
    });
    let served =
        pods.iter().flat_map(|pods| served.iter().map(|to| vec![at("source", pods), at("destination", to)]));
    let forwarded = pods.iter().flat_map(|pods| ["source", "destination"].map(|side| vec![at(side, pods)]));
    let policies: [(&str, &str, Vec<Rule>); 2] = [
        ("kubeplant", "HOST", ports.chain(served).collect()),
        ("kubeplant-pods", "ANY", forwarded.collect()),
    ];
    let files: String = policies.iter().map(|(name, egress, rules)| file(name, egress, rules)).collect();
    let [first, second] = policies.map(|(name, _, rules)| adjust(name, &rules));
    // A reload drops the user's rules that are not permanent, so only a new policy or zone leads to one.
    let open = format!(
        "{ADJUST}new=\n{files}{zone}if systemctl is-active --quiet firewalld; then\n  \
         [ -z \"$new\" ] && {CHECK} && {first} && {second} || firewall-cmd --reload\nfi\n",
        zone = pods.map(zone).unwrap_or_default(),
    );
    (open, CHECK.into())
}

fn file(name: &str, egress: &str, rules: &[Rule]) -> String {
    let rule = |rule: &Rule| format!("  <rule family=\"ipv4\"><{}/><accept/></rule>\n", rule.join("/><"));
    let rules: String = rules.iter().map(rule).collect();
    format!(
        "cat >/run/{name}.xml <<'END'\n<policy priority=\"-1000\" target=\"CONTINUE\">\n  <ingress-zone name=\"ANY\"/>\n  \
         <egress-zone name=\"{egress}\"/>\n{rules}</policy>\nEND\n\
         install -D -m 644 /run/{name}.xml {POLICIES}/{name}.xml\nrm /run/{name}.xml\n"
    )
}

fn adjust(name: &str, rules: &[Rule]) -> String {
    let rule = |rule: &Rule| format!("rule family=\"ipv4\" {} accept", rule.join(" "));
    format!("adjust {name} '{}'", rules.iter().map(rule).collect::<Vec<_>>().join("\n"))
}

/// firewalld applies no policy to what it forwards within its default zone, so the pods get a zone.
fn zone(pods: IpNet) -> String {
    format!(
        "if [ ! -e {ZONE} ] && systemctl is-active --quiet firewalld &&\n  \
         ! firewall-cmd --quiet --permanent --get-zone-of-source={pods}; then\n  \
         mkdir -p /etc/firewalld/zones\n  echo '<zone><source address=\"{pods}\"/></zone>' >{ZONE}\n  new=yes\nfi\n"
    )
}
