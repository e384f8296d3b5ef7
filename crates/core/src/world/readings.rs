//! What is learnt from a host's own programs. Each reading is a script that changes nothing.

use super::HostState;
use super::firewall::{Words, words};
use crate::layout::{
    DOCKER_UNIT, FIREWALL_SCRIPT, KUBECONFIGS, KUBELET_CLIENT_CERT, KUBELET_SERVER_CERT, ROUTED_SCRIPT,
    SELINUX_CONFIG, VIP_MANIFEST,
};
use crate::render::{quote, routed, system};
use crate::spec::{Host, Spec};

/// Each prints `missing` when the rules that kubeplant made are no longer in force.
pub const ROUTED_RULES: &str = "routed-rules";
pub const FIREWALL_RULES: &str = "firewall-rules";
pub const IPTABLES: &str = "iptables";
/// The line in that reading after which the rules are those of iptables-legacy.
pub const LEGACY: &str = "# legacy";
pub const NFTABLES: &str = "nftables";
/// What the kernel lacks, a line each.
pub const KERNEL: &str = "kernel-lacks";
pub const SERVICE_ROUTE: &str = "service-route";
/// The process that holds the package manager's lock.
pub const PACKAGE_LOCK: &str = "package-lock";
/// The client certificates that lie in one file with their keys, each after a line `= PATH`.
pub const CLIENT_CERTIFICATES: &str = "client-certificates";
/// curl's exit status after asking the external balancer.
pub const BALANCER: &str = "external-balancer";
/// The same for the address of a kube-vip that the host does not run yet.
pub const VIP: &str = "vip";
pub const SELINUX: &str = "selinux";
/// What a running Docker holds, a kind on each line, and `bystanders` if containers run that are no pod's.
pub const DOCKER: &str = "docker";

const DOCKER_SCRIPT: &str = r#"docker ps -aq | grep -q . && echo containers
docker volume ls -q | grep -q . && echo volumes
docker images -q | grep -q . && echo images
docker ps --format '-{{.Label "io.kubernetes.pod.uid"}}' | grep -qx -- - && echo bystanders"#;

/// Hardening guides disable a module with `install NAME /bin/false`, which modprobe then obeys.
const KERNEL_SCRIPT: &str = r#"loads() {
  [ "$(cat /proc/sys/kernel/modules_disabled)" != 1 ] && plan=$(modprobe -n -v "$1") &&
    ! echo "$plan" | grep -Eq '^install .*/(true|false)'
}
[ -d /sys/module/overlay ] || grep -qw overlay /proc/filesystems || loads overlay || echo module overlay
[ -d /proc/sys/net/bridge ] || loads br_netfilter || echo module br_netfilter
for name; do [ -d "/sys/module/$name" ] || loads "$name" || echo module "$name"; done
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then read -r have </sys/fs/cgroup/cgroup.controllers
else while IFS=: read -r _ names _; do have="${have:-} $names"; done </proc/1/cgroup; fi
for name in cpu cpuset memory pids; do
  case " $have " in *[\ ,]$name[\ ,]*) ;; *) echo controller $name ;; esac
done"#;

const LOCK_SCRIPT: &str = r#"for file in /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock /var/lib/apt/lists/lock /var/lib/rpm/.rpm.lock; do
  inode=$(stat -c %i "$file") || continue
  for pid in $(sed -n "s/^[0-9]*: [A-Z]* *ADVISORY *WRITE \([0-9]*\) [^ ]*:$inode .*/\1/p" /proc/locks); do
    echo "$(cat "/proc/$pid/comm") (pid $pid) holds $file"
  done
done"#;

const CERTIFICATE_SCRIPT: &str = r#"for file; do
  echo "= $file"
  { sed -n 's/^ *client-certificate-data: //p' "$file" | base64 -d; cat "$file"; } | sed -n '/^-----BEGIN CERTIFICATE/,/^-----END CERTIFICATE/p'
done"#;

type Scripts = Vec<(&'static str, String)>;

/// Those of the first family. A large cluster's Services make megabytes of rules, none of which is a firewall's.
fn rulesets(spec: &Spec) -> impl Iterator<Item = (&'static str, String)> {
    let (Words { iptables, nft, .. }, other) = (words(spec.has_ipv4()), words(!spec.has_ipv4()).nft);
    let saved = format!(
        r#"{{
  {iptables}-save
  if read -r _ </proc/net/{nft}_tables_names && {iptables} --version | grep -q nf_tables; then echo '{LEGACY}'; {iptables}-legacy-save; fi
}} | grep -Ev '^(:|-A )(KUBE-(SVC-|SEP-|EXT-|SERVICES)|cali-)'"#
    );
    let listed = format!(
        r#"nft list tables | while read -r _ family name; do
  case "$family $name" in "{nft} nat" | {other}\ * | *kube-proxy | *calico*) ;; *) nft -s list table "$family" "$name" 2>&1 ;; esac
done"#
    );
    [(IPTABLES, saved), (NFTABLES, listed)].into_iter()
}

/// Those that the planner needs.
pub fn always(spec: &Spec, host: &Host, state: &HostState) -> Scripts {
    let mut scripts = Scripts::new();
    if state.has(ROUTED_SCRIPT) {
        scripts.push((ROUTED_RULES, format!("{} || echo missing", routed::check(&spec.pod_ranges()))));
    }
    if state.has(FIREWALL_SCRIPT) {
        scripts.push((FIREWALL_RULES, format!("sh {FIREWALL_SCRIPT} check >/dev/null || echo missing")));
    }
    let holders: Vec<&str> = KUBECONFIGS
        .into_iter()
        .chain([KUBELET_CLIENT_CERT, KUBELET_SERVER_CERT])
        .filter(|path| state.has(path))
        .collect();
    if !holders.is_empty() {
        scripts.push((CLIENT_CERTIFICATES, format!("set -- {}\n{CERTIFICATE_SCRIPT}", holders.join(" "))));
    }
    scripts.extend(state.has(SELINUX_CONFIG).then(|| (SELINUX, "cat /sys/fs/selinux/enforce".to_owned())));
    scripts.extend(
        (host.docker.is_some() && state.is_running(DOCKER_UNIT)).then(|| (DOCKER, DOCKER_SCRIPT.into())),
    );
    scripts.extend(super::kubespray::version_scripts(host, state));
    scripts.extend(rulesets(spec).filter(|_| host.settings.manage_firewall));
    scripts
}

/// Those that only the rules need.
pub fn closer(spec: &Spec, host: &Host, state: &HostState) -> Scripts {
    let mut scripts: Scripts = rulesets(spec).filter(|_| !host.settings.manage_firewall).collect();
    if host.is_node() {
        let ipvs = spec
            .features
            .ipvs
            .iter()
            .flat_map(|ipvs| &ipvs.kube_proxy_ipvs_modules)
            .map(|name| quote::shell(name));
        let dummy = spec.features.ipvs.is_some() || spec.features.nodelocaldns.is_some();
        let modules: Vec<String> =
            ipvs.chain(dummy.then(|| "dummy".into())).filter(|_| !state.has_kubelet()).collect();
        let balancer = spec.external_url().filter(|_| !spec.cluster.loadbalancer_apiserver_localhost);
        let vip = spec.virtual_address().filter(|_| host.control_plane && !state.has(VIP_MANIFEST));
        let urls = [(BALANCER, balancer), (VIP, vip.map(|address| spec.api_url(&address.to_string())))];
        scripts.extend(urls.into_iter().filter(|_| state.has_program("curl")).filter_map(|(name, url)| {
            let url = quote::shell(&format!("{}/livez", url?));
            Some((
                name,
                format!("curl -gsk --noproxy '*' --connect-timeout 1.5 -m 3 -o /dev/null {url}; echo $?"),
            ))
        }));
        scripts.extend([
            (KERNEL, format!("set -- {}\n{KERNEL_SCRIPT}", modules.join(" "))),
            (SERVICE_ROUTE, format!("ip route get {} 2>&1", spec.cluster.skydns_server)),
        ]);
    }
    let installs = !system::missing_packages(spec, host, state).is_empty();
    scripts.extend(installs.then(|| (PACKAGE_LOCK, LOCK_SCRIPT.to_owned())));
    scripts
}
