//! Files and images that cannot be had, or only by a detour.

use kubeplant_lab::{Action, Fault};

use super::doctor::{assert_recovers, diagnosis};
use super::{assert_clean, assert_says, refusal, refusals, remedy};
use crate::site::{Site, roles};

#[test]
fn a_source_that_fails_is_found_before_any_change() {
    let site = Site::bare("sources", 2, &roles(&[1], &[1], &[2]));
    let both = ["node1", "node2"];
    site.set(&format!("runc_binary_checksum: sha256:{}", "0".repeat(64)));
    let finding = refusal(&site, "image.checksum-mismatch", &both);
    site.expect("check", 3).finding("image.checksum-mismatch");
    let found = finding["evidence"]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|line| line.as_str()?.strip_prefix("found: "));
    site.set(&format!("runc_binary_checksum: {}", found.unwrap()));
    site.expect("check", 0);

    site.set("kubelet_download_url: http://192.0.2.1:8080/absent");
    assert_says(&refusal(&site, "download.failed", &both), &["192.0.2.1:8080/absent", "404"]);

    site.set("pod_infra_image_tag: absent");
    assert_says(&refusal(&site, "image.missing", &both), &["pause:absent"]);

    site.set("containerd_registries_mirrors: []");
    let finding = refusal(&site, "image.registry-plain-http", &both);
    site.set(remedy(&finding));
    assert_clean(&site);

    // The operator's machine still reaches the mirror, so this is no fault.
    site.lab.inject(&Fault::CutMirror(Action::Reject)).unwrap();
    assert_clean(&site);
    site.lab.inject(&Fault::StopMirror).unwrap();
    let ids: Vec<_> = refusals(&site).iter().map(|finding| finding["id"].clone()).collect();
    assert_eq!(ids, ["download.failed", "image.missing"]);
}

#[test]
fn slow_a_host_behind_a_proxy_is_installed_through_it() {
    let site = Site::equipped(2, &roles(&[1], &[1], &[1]));
    site.sh(2, "printf 'Port 3128\\nLogFile \"/tmp/proxy.log\"\\nBasicAuth ops hunter2\\n' > /etc/tinyproxy/lab.conf && systemd-run tinyproxy -d -c /etc/tinyproxy/lab.conf");
    site.sh(1, "mkdir -p /var/data/volumes && echo mine > /var/data/volumes/file && ln -s /var/data /var/lib/kubelet");
    site.sh(1, "iptables -A OUTPUT -d 192.0.2.1 -p tcp -m multiport --dports 5000,8080 -j REJECT");
    site.sh(1, "for p in http https; do echo ${p}_proxy=http://ops:hunter2@192.0.2.12:3128; done >> /etc/environment");
    let run = site.apply();
    assert!(run.finding("proxy.captures-cluster")["severity"] == "note" && !run.text.contains("hunter2"));
    let fetched = site.sh(2, "cat /tmp/proxy.log");
    assert!(
        fetched.contains("/kubelet")
            && fetched.contains("/v2/kube-apiserver/")
            && !fetched.contains("192.0.2.11:6443")
    );

    let drop_in = "/etc/systemd/system/containerd.service.d/http-proxy.conf";
    site.sh(1, &format!("rm {drop_in}; systemctl daemon-reload; systemctl restart containerd"));
    site.kubectl(1, "-n kube-system run pulled --image 192.0.2.1:5000/library/busybox:1.37 -- sleep 1h");
    diagnosis(&site, "proxy.runtime-unset", &["node1"]);

    // The inventory's proxy takes the place of the host's.
    site.sh(1, "sed -i /_proxy/d /etc/environment");
    site.set("http_proxy: http://ops:hunter2@192.0.2.12:3128");
    assert!(!site.expect("plan", 0).text.contains("hunter2"));
    site.apply();
    assert!(site.sh(1, "systemctl show -P Environment containerd").contains("no_proxy=192.0.2.11,node1"));
    site.kubectl(1, "-n kube-system wait --for=condition=Ready pod/pulled --timeout=120s");
    assert_recovers(&site);
    the_other_proxy_settings_take_effect(&site);
    site.expect("reset --yes", 0);
    assert_eq!(site.sh(1, "ls /var/lib/kubelet/; cat /var/data/volumes/file"), "volumes\nmine");
    assert!(site.fails(1, "ls /etc/systemd/system/containerd.service.d/http-proxy.conf"));
}

fn the_other_proxy_settings_take_effect(site: &Site) {
    let exempt = || site.sh(1, "tr '\\0' '\\n' </proc/$(pgrep -x containerd)/environ | grep ^no_proxy=");
    site.expect("apply --yes -e additional_no_proxy=.corp.example", 0);
    assert!(exempt().contains(",.corp.example") && exempt().contains("node1"));
    site.expect("apply --yes -e no_proxy=localhost,192.0.2.11", 0);
    assert_eq!(exempt(), "no_proxy=localhost,192.0.2.11");

    site.sh(1, r#"echo 'APT::Update::Pre-Invoke {"env >/root/apt";};' >/etc/apt/apt.conf.d/watch"#);
    let upgrade = "apply --yes -e 'system_upgrade=true system_upgrade_reboot=never drain_nodes=false'";
    site.expect(upgrade, 0);
    assert!(site.sh(1, "cat /root/apt").contains("192.0.2.12:3128"));
    site.expect(&format!("{upgrade} -e skip_http_proxy_on_os_packages=true"), 0);
    assert!(!site.sh(1, "cat /root/apt").contains("192.0.2.12:3128"));
}
