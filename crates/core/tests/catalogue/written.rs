//! Where YAML's reading is a trap, a setting is what the user wrote.

use crate::plan;

#[test]
fn numbers_keep_their_spelling_at_any_depth() {
    for (variables, plain, meant, misread) in [
        ("kubelet_max_pods: X", "0110", "110", "72"),
        ("node_labels: {driver: X}", "1.10", "'1.10'", "'1.1'"),
        ("own: {driver: X}\nnode_labels: '{{ own }}'", "1.10", "'1.10'", "'1.1'"),
        ("kube_kubeadm_apiserver_extra_args: {emulated-version: X}", "1.30", "'1.30'", "'1.3'"),
        ("additional_sysctl: [{name: vm.swappiness, value: X}]", "010", "'010'", "'8'"),
        (
            "containerd_registry_auth: [{registry: a.example, username: u, password: X}]",
            "0123",
            "'0123'",
            "'83'",
        ),
        ("node_labels: {fast: X}", "yes", "'true'", "'yes'"),
        ("kubelet_config_extra_args: {memoryThrottlingFactor: X}", "0.80", "0.8", "'0.80'"),
    ] {
        let [plain, meant, misread] =
            [plain, meant, misread].map(|text| plan(&variables.replace('X', text)).unwrap());
        assert!(plain == meant && plain != misread, "{variables}");
    }
}
