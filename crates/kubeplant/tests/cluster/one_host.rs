//! One host for everything, through its whole life.

use kubeplant_lab::Source;

use crate::site::{Site, roles};

const SETTINGS: &str = "
kube_version: 1.33.4
kube_proxy_mode: nftables
kubeconfig_localhost: true
download_run_once: true
node_labels: {example.com/rack: a1}
containerd_registry_auth: [{registry: registry.example, username: ci, password: 'pa\"ss-w0rd'}]
";

#[test]
fn install_change_and_reset() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.set(SETTINGS);
    site.sh(1, "mkdir -p /var/lib/etcd /srv/etcd-disk && mount --bind /srv/etcd-disk /var/lib/etcd && echo mine > /etc/crictl.yaml");
    site.sh(1, "iptables -N MINE && iptables -A INPUT -j MINE && echo net.ipv4.tcp_syncookies=1 > /etc/sysctl.d/99-sysctl.conf");
    if site.lab.source() == Source::Packages {
        site.lab.inject(&kubeplant_lab::Fault::CutMirror(kubeplant_lab::Action::Reject)).unwrap();
    }
    installs_only_when_told_to(&site);
    kubeconfigs_work_from_here(&site);
    changes_are_shown_and_made(&site);
    a_bad_flag_is_named_and_can_be_taken_back(&site);
    reset_loses_nothing(&site);
    site.set("");
    site.lab.heal().unwrap();
    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["check", "doctor"]);
}

fn installs_only_when_told_to(site: &Site) {
    let plan = site.expect("plan --exit-code", 4);
    assert!(
        plan.text.contains("+ETCD_NAME=etcd1")
            && !plan.text.contains("w0rd")
            && !plan.text.contains("PRIVATE KEY")
    );
    site.expect("apply", 3).finding("run.unconfirmed");
    site.expect("status", 4).finding("cluster.not-installed");
    assert!(site.fails(1, "ls /var/lib/kubeplant || ls /etc/kubernetes"));
    assert!(site.apply().has_proved());
    assert_eq!(site.expect("status", 0).of_type("host")[0]["version"], "v1.33.4");
    site.sh(1, "nft list table ip kube-proxy && kubeadm upgrade plan v1.33.4");
    assert_eq!(site.kubectl(1, "get nodes -l example.com/rack=a1 -o name"), "node/node1");
}

fn kubeconfigs_work_from_here(site: &Site) {
    let kubectl = site.lab.dir().join("kubectl");
    std::fs::write(
        &kubectl,
        site.lab.host(1).command("cat").arg("/usr/local/bin/kubectl").output().unwrap().stdout,
    )
    .unwrap();
    std::fs::set_permissions(&kubectl, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let printed = site.lab.dir().join("printed.conf");
    let mut command = site.lab.outside(env!("CARGO_BIN_EXE_kubeplant"));
    let output = command.args(["kubeconfig", "-i"]).arg(&site.inventory).output().unwrap();
    assert_eq!(output.stderr, b"");
    std::fs::write(&printed, output.stdout).unwrap();
    let written = site.inventory.with_file_name("artifacts/admin.conf");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&written.metadata().unwrap()) & 0o777, 0o600);
    for kubeconfig in [printed, written] {
        let mut command = site.lab.outside(&kubectl);
        let output = command
            .args(["auth", "can-i", "*", "*"])
            .env("KUBECONFIG", kubeconfig)
            .env("HOME", site.lab.dir())
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"yes\n", "{output:?}");
    }
}

fn changes_are_shown_and_made(site: &Site) {
    site.set(&format!(
        "{SETTINGS}kubelet_max_pods: 90\nsupplementary_addresses_in_ssl_keys: [api.example]\n"
    ));
    site.sh(1, "echo '# by hand' >> /etc/kubernetes/kubelet.env");
    let plan = site.expect("plan", 0);
    assert!(
        plan.text.contains(r"-maxPods: 110\n+maxPods: 90\n") && plan.text.contains("-# by hand"),
        "{}",
        plan.text
    );
    let unaffected = "systemctl show -p InvocationID etcd containerd; pgrep -x kube-apiserver";
    let before = site.sh(1, unaffected);
    assert!(site.apply().has_proved());
    assert_eq!(site.sh(1, unaffected), before);
    assert_eq!(site.kubectl(1, "get node node1 -o jsonpath={.status.capacity.pods}"), "90");
    crate::site::eventually("the new name is served", || {
        site.lab.host(1).sh("curl -sSf --cacert /etc/kubernetes/ssl/ca.crt --connect-to ::127.0.0.1: https://api.example:6443/readyz")
    });
    site.expect("apply --yes -e kube_pods_subnet=10.9.0.0/16", 3).finding("setting.fixed");
}

fn a_bad_flag_is_named_and_can_be_taken_back(site: &Site) {
    let run = site.expect(r#"apply --yes -e '{"kube_kubeadm_scheduler_extra_args": {"bogus": "1"}}'"#, 1);
    let finding = run.finding("cp.bad-flag");
    assert!(
        finding["hosts"][0] == "node1" && finding["evidence"].to_string().contains("unknown flag: --bogus"),
        "{finding}"
    );
    site.apply();
}

fn reset_loses_nothing(site: &Site) {
    site.kubectl(1, "create configmap precious --from-literal=key=needle-in-etcd");
    site.sh(1, "mkdir -p '/mnt/local volume' && echo data > '/mnt/local volume/file'");
    site.pod(
        1,
        "keeper",
        1,
        "volumeMounts: [{name: v, mountPath: /v, subPath: inner}]",
        "volumes: [{name: v, hostPath: {path: /mnt/local volume}}]",
    );
    site.sh(1, "echo inner > '/mnt/local volume/inner/file' && grep -q volume-subpaths /proc/1/mountinfo");
    // Where a storage driver stages a volume. Below `pods`, the kubelet itself would erase it as an orphan.
    site.sh(1, "mkdir '/var/lib/kubelet/plugins/by hand' && mount --bind '/mnt/local volume' '/var/lib/kubelet/plugins/by hand'");
    let key = site.sh(1, "cat /etc/kubernetes/ssl/ca.key");

    site.expect("reset", 3).finding("run.unconfirmed");
    let run = site.expect("reset --yes", 0);
    let copy = run.finding("reset.copy-kept")["message"].as_str().unwrap().rsplit(' ').next().unwrap();
    site.sh(1, &format!("grep -rq needle-in-etcd {copy}/etcd/member && test -s {copy}/etcd-ssl/ca-key.pem && test $(stat -c %a {copy}) = 700"));
    assert_eq!(site.sh(1, &format!("cat {copy}/kubernetes/ssl/ca.key")), key);

    assert_eq!(
        site.sh(1, "cat '/mnt/local volume/file' '/mnt/local volume/inner/file' /etc/crictl.yaml"),
        "data\ninner\nmine"
    );
    assert_eq!(site.sh(1, "mountpoint -q /var/lib/etcd && ls -A /var/lib/etcd /usr/local/bin /opt/cni/bin | grep -v : | xargs"), "");
    assert_eq!(site.sh(1, "cat /etc/sysctl.d/99-sysctl.conf"), "net.ipv4.tcp_syncookies=1");
    let left = site.sh(1, "iptables-save; nft list tables; ip route; ip link; ps -eo comm; cat /proc/1/mountinfo; ls /etc /var/lib /etc/systemd/system");
    assert!(left.contains("-A INPUT -j MINE"));
    for word in [
        "KUBE",
        "kube-",
        "kubelet",
        "kubernetes",
        "10.233.",
        "cni0",
        "cni-",
        "containerd-",
        "pause",
        "etcd.",
        "coredns",
    ] {
        assert!(!left.contains(word), "{word} is left:\n{left}");
    }
    assert_eq!(site.expect("reset", 0).changed(), 0);
}
