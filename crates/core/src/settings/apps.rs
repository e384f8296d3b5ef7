//! The settings of metrics-server, cert-manager and Argo CD.

use indexmap::IndexMap;

use super::{Digest, Domain, Duration, Fields, Url, Version, Word, settings};

settings! {
    pub struct MetricsSettings {
        /// metrics-server's version.
        metrics_server_version: Version = "0.8.1";
        /// Where its chart comes from.
        metrics_server_chart_url: Url = "{{ github_url }}/kubernetes-sigs/metrics-server/releases/download/metrics-server-helm-chart-3.13.1/metrics-server-3.13.1.tgz";
        /// That chart's digest.
        metrics_server_chart_checksum: Option<Digest> = "sha256:084e6edb680cf4e2acc30bd496568c53fdf663cbacf6e17876b25785c35b7a13";
        /// The image of metrics-server.
        metrics_server_image_repo: Word = "{{ kube_image_repo }}/metrics-server/metrics-server";
        /// That image's tag.
        metrics_server_image_tag: Word = "v{{ _metrics_server }}";
        /// The port that it serves on.
        metrics_server_container_port: u16 = "10250";
        /// Whether it is on its node's network.
        metrics_server_host_network: bool = "false";
        /// Whether it takes the kubelets' certificates unverified.
        metrics_server_kubelet_insecure_tls: bool = "true";
        /// The addresses at which it tries a kubelet.
        metrics_server_kubelet_preferred_address_types: String = "InternalIP,ExternalIP,Hostname";
        /// How often it asks them.
        metrics_server_metric_resolution: Duration = "15s";
        /// Its replicas.
        metrics_server_replicas: u32 = "1";
        /// Its request for CPU.
        metrics_server_requests_cpu: Word = "100m";
        /// Its request for memory.
        metrics_server_requests_memory: Word = "200Mi";
        /// Its limit on CPU.
        metrics_server_limits_cpu: Word = "100m";
        /// Its limit on memory.
        metrics_server_limits_memory: Word = "200Mi";
        /// Its tolerations, beyond that of the control planes.
        metrics_server_extra_tolerations: Vec<Fields> = "[]";
        /// Its affinity.
        metrics_server_extra_affinity: Fields = "{}";
        /// Its node selector.
        metrics_server_nodeselector: IndexMap<String, String> = "{}";
    }
}

settings! {
    pub struct CertManagerSettings {
        /// cert-manager's version, from 1.15 on.
        cert_manager_version: Version = "1.15.3";
        /// The repository of its chart.
        cert_manager_repository_url: Url = "https://charts.jetstack.io";
        /// Its namespace.
        cert_manager_namespace: Domain = "cert-manager";
        /// The image of its controller.
        cert_manager_controller_image_repo: Word = "{{ quay_image_repo }}/jetstack/cert-manager-controller";
        /// That image's tag.
        cert_manager_controller_image_tag: Word = "v{{ _cert_manager }}";
        /// The image of its injector.
        cert_manager_cainjector_image_repo: Word = "{{ quay_image_repo }}/jetstack/cert-manager-cainjector";
        /// That image's tag.
        cert_manager_cainjector_image_tag: Word = "v{{ _cert_manager }}";
        /// The image of its webhook.
        cert_manager_webhook_image_repo: Word = "{{ quay_image_repo }}/jetstack/cert-manager-webhook";
        /// That image's tag.
        cert_manager_webhook_image_tag: Word = "v{{ _cert_manager }}";
        /// Where it keeps its leases.
        cert_manager_leader_election_namespace: Domain = "kube-system";
        /// Its pods' tolerations.
        cert_manager_tolerations: Vec<Fields> = "[]";
        /// Their affinity.
        cert_manager_affinity: Fields = "{}";
        /// Their node selector.
        cert_manager_nodeselector: IndexMap<String, String> = "{}";
        /// The controller's DNS policy.
        cert_manager_dns_policy: Word = "ClusterFirst";
        /// Its DNS configuration.
        cert_manager_dns_config: Fields = "{}";
        /// More flags for it.
        cert_manager_controller_extra_args: Vec<String> = "[]";
    }
}

settings! {
    pub struct ArgoSettings {
        /// Argo CD's version.
        argocd_version: Version = "2.14.21";
        /// Where its manifest comes from.
        argocd_install_url: Url = "https://raw.githubusercontent.com/argoproj/argo-cd/v{{ _argocd }}/manifests/install.yaml";
        /// That manifest's digest.
        argocd_install_checksum: Option<Digest> = "{{ argocd_install_checksums.no_arch[_argocd] | default('') }}";
        /// Its namespace.
        argocd_namespace: Domain = "argocd";
    }
}
