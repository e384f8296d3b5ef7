//! The settings of Kubespray's hardening guide, and the other ways to shape the control plane.

use crate::site::{Site, eventually, roles};

/// The guide's approver is a chart from the internet, so here `apply` alone approves.
const GUIDE: &str = r#"
authorization_modes: [Node, RBAC]
kube_apiserver_request_timeout: 120s
kube_apiserver_service_account_lookup: true
kubernetes_audit: true
audit_log_path: /var/log/kube-apiserver-log.json
tls_min_version: VersionTLS12
tls_cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305]
kube_encrypt_secret_data: true
kube_apiserver_enable_admission_plugins:
  [EventRateLimit, AlwaysPullImages, ServiceAccount, NamespaceLifecycle, NodeRestriction, LimitRanger, ResourceQuota,
   MutatingAdmissionWebhook, ValidatingAdmissionWebhook, PodNodeSelector, PodSecurity]
kube_apiserver_admission_control_config_file: true
kube_apiserver_admission_event_rate_limits:
  limit_1: {type: Namespace, qps: 50, burst: 100, cache_size: 2000}
  limit_2: {type: User, qps: 50, burst: 100}
remove_anonymous_access: true
kube_controller_manager_bind_address: 127.0.0.1
kube_controller_terminated_pod_gc_threshold: 50
kube_controller_feature_gates: [RotateKubeletServerCertificate=true]
kube_scheduler_bind_address: 127.0.0.1
kubelet_rotate_server_certificates: true
kubelet_csr_approver_enabled: false
kubelet_event_record_qps: 1
kubelet_streaming_connection_idle_timeout: 5m
kubelet_feature_gates: [RotateKubeletServerCertificate=true]
kubelet_seccomp_default: true
kubelet_systemd_hardening: true
kubelet_secure_addresses: "localhost link-local {{ kube_pods_subnet }} 203.0.113.110"
etcd_deployment_type: kubeadm
kube_owner: root
kube_cert_group: root
kube_pod_security_use_default: true
kube_pod_security_default_enforce: restricted
"#;

const MORE: &str = r#"
audit_policy_custom_rules: |
  - level: Metadata
    resources: [{group: "", resources: [configmaps]}]
kube_apiserver_admission_plugins_podnodeselector_default_node_selector: kubernetes.io/os=linux
kube_oidc_auth: true
kube_oidc_url: https://id.example
kube_oidc_client_id: kubernetes
kube_apiserver_use_authorization_config_file: true
kube_webhook_token_auth: true
kube_webhook_token_auth_url: http://192.0.2.1:8090/review
apiserver_extra_volumes: [{name: own, hostPath: /srv, mountPath: /own}]
kube_scheduler_profiles: [{schedulerName: default-scheduler}, {schedulerName: second}]
kubeadm_patches: [{target: kube-scheduler, patch: {metadata: {labels: {patched: "yes"}}}}]
kube_reserved: true
system_reserved: true
kubelet_image_gc_high_threshold: 95
containerd_additional_runtimes: [{name: other, type: io.containerd.runc.v2, options: {SystemdCgroup: "true"}}]
"#;

#[test]
#[ignore = "slow"]
fn slow_the_hardening_guide_takes_effect() {
    let site = Site::equipped(2, &roles(&[1], &[1], &[2]));
    site.set(GUIDE);
    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["doctor"]);

    site.kubectl(1, "create secret generic own --from-literal key=plain-words");
    let stored = site.sh(1, "etcdctl.sh get /registry/secrets/default/own | tr -cd '[:print:]'");
    assert!(stored.contains("k8s:enc:secretbox") && !stored.contains("plain-words"));
    let log = "/var/log/kubernetes/audit/kube-apiserver-log.json";
    site.sh(1, &format!("grep '\"verb\":\"create\"' {log} | grep '\"resource\":\"secrets\",\"namespace\":\"default\"'; ! grep cGxhaW4td29yZHM {log}"));
    let pod = format!("kubectl run root --privileged --image {} 2>&1 || true", site.pause_image(2));
    assert!(site.sh(1, &pod).contains(r#"violates PodSecurity "restricted"#));
    let anonymous = "curl -sk -o /dev/null -w '%{http_code}' https://192.0.2.11:6443/api/v1/namespaces/kube-public/configmaps/cluster-info";
    assert_eq!(site.sh(2, anonymous), "403");
    assert!(site.fails(1, "curl -sk -m 5 https://192.0.2.11:10257/healthz"));
    for server in ["192.0.2.11:6443", "192.0.2.12:10250"] {
        let shake = |suite| {
            format!(
                "openssl s_client -tls1_2 -cipher {suite} -verify_return_error -CAfile /etc/kubernetes/ssl/ca.crt -connect {server} </dev/null"
            )
        };
        site.sh(1, &shake("ECDHE-RSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES128-GCM-SHA256"));
        assert!(site.fails(1, &shake("ECDHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-AES256-GCM-SHA384")));
    }
    assert!(site.sh(2, "systemctl show -P IPAddressAllow kubelet").contains("203.0.113.110"));
    let reads_logs = || site.lab.host(1).sh("kubectl -n kube-system logs -l k8s-app=kube-proxy | grep .");
    reads_logs().unwrap();

    more_settings_reach_the_live_cluster(&site, log);
    site.expect("certs rotate-ca --yes", 0);
    eventually("the API server trusts the kubelets", reads_logs);
}

#[test]
#[ignore = "slow"]
fn slow_keys_are_of_the_kind_that_is_asked_for_and_selinux_gets_its_mode() {
    let site = Site::equipped(1, &roles(&[1], &[1], &[1]));
    site.sh(
        1,
        "mkdir -p /etc/selinux; printf 'SELINUX=enforcing\\nSELINUXTYPE=targeted\\n' > /etc/selinux/config",
    );
    site.set("{kube_asymmetric_encryption_algorithm: ECDSA-P256, preinstall_selinux_state: permissive}");
    assert!(site.apply().has_proved());
    assert_eq!(site.sh(1, "cat /etc/selinux/config"), "SELINUXTYPE=targeted\nSELINUX=permissive");
    let kinds = "for file in /etc/kubernetes/ssl/*.key /etc/ssl/etcd/ssl/*-key.pem; do openssl pkey -in $file -text_pub -noout | head -n 1; done | sort -u";
    assert_eq!(site.sh(1, kinds), "Public-Key: (256 bit)");
    site.expect("certs renew --yes", 0);
    assert_eq!(site.sh(1, kinds), "Public-Key: (256 bit)");
    site.expect("plan -e kube_asymmetric_encryption_algorithm=RSA-4096", 3).finding("setting.fixed");
}

fn more_settings_reach_the_live_cluster(site: &Site, log: &str) {
    let review = r#"{"apiVersion": "authentication.k8s.io/v1beta1", "kind": "TokenReview", "status": {"authenticated": true, "user": {"username": "guest"}}}"#;
    crate::servers::files(site, vec![("/review?timeout=30s".into(), review.into())]);
    site.set(&format!("{GUIDE}{MORE}"));
    site.apply();
    assert_eq!(site.kubectl(1, "-n kube-system get pods -l patched=yes -o name"), "pod/kube-scheduler-node1");
    site.sh(1, "test -d /proc/$(pgrep kube-apiserver)/root/own; tr '\\0' ' ' < /proc/$(pgrep kube-apiserver)/cmdline | grep oidc-client-id=kubernetes");
    let guest = site.sh(2, "curl -sk -H 'Authorization: Bearer any' https://192.0.2.11:6443/api/v1/nodes");
    assert!(guest.contains(r#"User \"guest\""#), "{guest}");
    assert_eq!(site.sh(1, &format!("tail -n 5 {log} | grep -vc '\"resource\":\"configmaps' || true")), "0");
    assert_eq!(site.sh(2, "systemctl show -P Slice kubelet containerd | xargs"), "kube.slice kube.slice");
    site.kubectl(1, "apply -f - <<< '{\"apiVersion\": \"node.k8s.io/v1\", \"kind\": \"RuntimeClass\", \"metadata\": {\"name\": \"other\"}, \"handler\": \"other\"}'");
    let spec = r#"{"spec": {"runtimeClassName": "other", "schedulerName": "second"}}"#;
    site.kubectl(
        1,
        &format!("-n kube-system run other --image {} --overrides '{spec}'", site.pause_image(2)),
    );
    site.kubectl(1, "-n kube-system wait --for=condition=Ready pod/other --timeout=120s");
    assert!(
        site.kubectl(1, "-n kube-system get pod other -o jsonpath={.spec.nodeSelector}").contains("linux")
    );

    let policy = "cat /etc/kubernetes/audit-policy/apiserver-audit-policy.yaml";
    let before = site.sh(1, policy);
    let run = site.expect(r#"apply --yes -e '{"audit_policy_custom_rules": [{"level": "Loud"}]}'"#, 1);
    assert!(run.text.contains("Loud") && run.text.contains("the change was rolled back"), "{}", run.text);
    assert_eq!(site.sh(1, policy), before);
    site.apply();
}
