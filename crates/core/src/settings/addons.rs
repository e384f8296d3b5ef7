//! The settings of the add-ons.

use std::net::IpAddr;

use indexmap::IndexMap;

use super::cloud::External;
use super::declare::{choice, record};
use super::{Digest, Domain, Duration, Fields, HostPath, Url, Version, Word, settings};

choice!(ReclaimPolicy { Delete = "Delete", Retain = "Retain" });
choice!(Channel { Standard = "standard", Experimental = "experimental" });
record!(OwnChart {
    name: Domain,
    chart: Word,
    repository: Option<Url>,
    version: Option<Word>,
    namespace: Option<Domain>,
    values: Fields
});
record!(Balancing { address_pools: IndexMap<String, Pool>, layer2: Vec<Word>, layer3: Option<Bgp>, speaker: Option<Placing>, controller: Option<Placing> });
record!(Pool { ip_range: Vec<String>, auto_assign: Option<bool>, avoid_buggy_ips: Option<bool> });
record!(Placing { nodeselector: IndexMap<String, String>, tolerations: Vec<Fields> });
record!(Bgp { defaults: Option<RouterDefaults>, communities: IndexMap<String, Word>, metallb_peers: IndexMap<String, Router> });
record!(RouterDefaults { peer_port: Option<u16>, hold_time: Option<Duration> });
record!(Router {
    peer_address: IpAddr,
    peer_asn: u32,
    my_asn: u32,
    address_pool: Vec<Word>,
    communities: Vec<Word>,
    aggregation_length: Option<u8>,
    localpref: Option<u32>,
    peer_port: Option<u16>,
    hold_time: Option<Duration>,
    router_id: Option<IpAddr>,
    password: Option<secrecy::SecretString>,
    multihop: Option<bool>
});

settings! {
    pub struct AddonSettings {
        /// With `external`, a node takes pods only once a cloud's controller has set it up.
        cloud_provider: External = "''";
        /// Whether kube-vip holds virtual addresses on the control planes, for the API or for Services.
        kube_vip_enabled: bool = "false";
        /// Whether MetalLB gives Services of the type LoadBalancer their addresses.
        metallb_enabled: bool = "false";
        /// Whether volumes are made in a directory of their pod's node.
        local_path_provisioner_enabled: bool = "false";
        /// Whether the cluster gets the Gateway API's resource definitions.
        gateway_api_enabled: bool = "false";
        /// Whether the cluster gets the Prometheus operator's resource definitions.
        prometheus_operator_crds_enabled: bool = "false";
        /// Whether metrics-server runs, for `kubectl top` and autoscaling.
        metrics_server_enabled: bool = "false";
        /// Whether cert-manager runs.
        cert_manager_enabled: bool = "false";
        /// Whether Argo CD runs.
        argocd_enabled: bool = "false";
        /// Whether Multus gives pods further networks.
        kube_network_plugin_multus: bool = "false";
        /// Whether the control planes get `helm`. They also do when there is a chart to install.
        helm_enabled: bool = "false";
        /// Whether a controller approves the renewals of the kubelets' serving certificates. `apply` approves the first.
        kubelet_csr_approver_enabled: bool = "{{ kubelet_rotate_server_certificates }}";
        /// Files on the operator's machine with objects of your own. They are not templates.
        addon_manifests: Vec<String> = "[]";
        /// Charts of your own. `chart` is a name in `repository`, or a URL.
        addon_charts: Vec<OwnChart> = "[]";
    }
}

settings! {
    pub struct MetallbSettings {
        /// MetalLB's version.
        metallb_version: Version = "0.15.3";
        /// Where its manifest comes from.
        metallb_manifest_url: Url = "{{ github_url }}/metallb/metallb/raw/v{{ _metallb }}/config/manifests/metallb-native.yaml";
        /// That manifest's digest.
        metallb_manifest_checksum: Option<Digest> = "{{ metallb_manifest_checksums.no_arch[_metallb] | default('') }}";
        /// The image of its controller.
        metallb_controller_image_repo: Word = "{{ quay_image_repo }}/metallb/controller";
        /// The image of its speaker.
        metallb_speaker_image_repo: Word = "{{ quay_image_repo }}/metallb/speaker";
        /// The tag of both.
        metallb_image_tag: Word = "v{{ _metallb }}";
        /// Whether MetalLB announces the addresses itself.
        metallb_speaker_enabled: bool = "{{ metallb_enabled }}";
        /// Its log level.
        metallb_log_level: Word = "info";
        /// The class of the Services that it takes. By default, those without one.
        metallb_loadbalancer_class: Option<Word> = "";
        /// Its pools, and how their addresses are announced.
        metallb_config: Option<Balancing>;
    }
}

settings! {
    pub struct LocalPathSettings {
        /// The provisioner's version.
        local_path_provisioner_version: Version = "0.0.32";
        /// Where its manifest comes from.
        local_path_provisioner_manifest_url: Url = "{{ github_url }}/rancher/local-path-provisioner/raw/v{{ _local_path }}/deploy/local-path-storage.yaml";
        /// That manifest's digest.
        local_path_provisioner_manifest_checksum: Option<Digest> = "{{ local_path_manifest_checksums.no_arch[_local_path] | default('') }}";
        /// The provisioner's image.
        local_path_provisioner_image_repo: Word = "{{ docker_image_repo }}/rancher/local-path-provisioner";
        /// That image's tag.
        local_path_provisioner_image_tag: Word = "v{{ _local_path }}";
        /// The image that makes and removes the directories.
        local_path_provisioner_helper_image_repo: Word = "busybox";
        /// That image's tag.
        local_path_provisioner_helper_image_tag: Word = "latest";
        /// The provisioner's namespace.
        local_path_provisioner_namespace: Domain = "local-path-storage";
        /// The name of its storage class.
        local_path_provisioner_storage_class: Domain = "local-path";
        /// Whether that class is the default one.
        local_path_provisioner_is_default_storageclass: bool = "true";
        /// What becomes of a volume whose claim is deleted.
        local_path_provisioner_reclaim_policy: ReclaimPolicy = "Delete";
        /// The directory for the volumes.
        local_path_provisioner_claim_root: HostPath = "/opt/local-path-provisioner/";
        /// Whether the provisioner logs in detail.
        local_path_provisioner_debug: bool = "false";
        /// Its requests and limits.
        local_path_provisioner_resources: Fields = "{}";
    }
}

settings! {
    pub struct GatewaySettings {
        /// The Gateway API's version.
        gateway_api_version: Version = "1.5.1";
        /// Its channel.
        gateway_api_channel: Channel = "standard";
        /// Where its definitions come from.
        gateway_api_crds_download_url: Url = "{{ github_url }}/kubernetes-sigs/gateway-api/releases/download/v{{ _gateway }}/{{ gateway_api_channel }}-install.yaml";
        /// Their digest.
        gateway_api_crds_checksum: Option<Digest> = "{{ gateway_api_checksums[gateway_api_channel][_gateway] | default('') }}";
    }
}

settings! {
    pub struct PrometheusSettings {
        /// The Prometheus operator's version.
        prometheus_operator_crds_version: Version = "0.88.1";
        /// Where its definitions come from.
        prometheus_operator_crds_download_url: Url = "{{ github_url }}/prometheus-operator/prometheus-operator/releases/download/v{{ _prometheus }}/stripped-down-crds.yaml";
        /// Their digest.
        prometheus_operator_crds_checksum: Option<Digest> = "{{ prometheus_operator_crds_checksums.no_arch[_prometheus] | default('') }}";
    }
}

settings! {
    pub struct ApproverSettings {
        /// The repository of kubelet-csr-approver's chart.
        kubelet_csr_approver_repository_url: Url = "https://postfinance.github.io/kubelet-csr-approver";
        /// That chart's version.
        kubelet_csr_approver_chart_version: Word = "1.1.0";
        /// Its namespace.
        kubelet_csr_approver_namespace: Domain = "kube-system";
        /// Its values.
        kubelet_csr_approver_values: Fields = "{}";
    }
}

settings! {
    pub struct HelmSettings {
        /// Helm's version.
        helm_version: Version = "3.18.4";
        /// Where Helm's archive comes from.
        helm_download_url: Url = "{{ get_helm_url }}/helm-v{{ _helm }}-linux-{{ image_arch }}.tar.gz";
        /// That archive's digest.
        helm_archive_checksum: Option<Digest> = "{{ helm_archive_checksums[image_arch][_helm] | default('') }}";
    }
}
