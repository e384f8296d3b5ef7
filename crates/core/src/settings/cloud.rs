//! The settings of a cloud's controller.

use std::net::IpAddr;

use indexmap::IndexMap;
use kubeplant_inventory::Value;
use secrecy::SecretString;

use super::declare::choice;
use super::{Digest, Duration, HostPath, Setting, Shape, Url, Word, is_blank, scalar, settings};

/// Whether the kubelets leave their Nodes to a cloud's controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct External(pub bool);

impl Setting for External {
    const SHAPE: Shape = Shape::Text("external, or false");
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<External, String> {
        match scalar(value) {
            Some(text) if text.trim() == "external" => Ok(External(true)),
            _ if is_blank(value) || bool::parse(value) == Ok(false) => Ok(External(false)),
            _ => Err(String::new()),
        }
    }

    fn unset() -> External {
        External(false)
    }
}

impl External {
    pub fn word(self) -> &'static str {
        if self.0 { "external" } else { "false" }
    }
}

choice!(Cloud {
    Manual = "manual", OpenStack = "openstack", Hetzner = "hcloud", Huawei = "huaweicloud", Oracle = "oci", VSphere = "vsphere"
});

settings! {
    pub struct CloudSettings {
        /// Whose controller runs. With `manual`, you install it. Of the others, only `openstack` is supported.
        external_cloud_provider: Option<Cloud> = "";
    }
}

settings! {
    pub struct OpenStackSettings {
        /// The folder with the controller's three manifests.
        external_openstack_manifests_url: Url = "{{ github_url }}/kubernetes/cloud-provider-openstack/raw/v1.35.0/manifests/controller-manager";
        /// The digest of the one with its roles.
        external_openstack_roles_checksum: Option<Digest> = "sha256:7079e3546712fb05c9e3ce29e2663f92dfa1a33f1c6f2f73327fe0f25c2e4ab3";
        /// That of the one with their bindings.
        external_openstack_bindings_checksum: Option<Digest> = "sha256:307401cce798d4300d1fd78b4060c3287dae87d498d0201161049f8bdb5c38be";
        /// That of the one with its DaemonSet.
        external_openstack_daemonset_checksum: Option<Digest> = "sha256:17dd90c634f6cf73bc5bee16ee2ee8b63a9460c5c2c1c41325355c9df1fdec0d";
        /// The controller's image.
        external_openstack_cloud_controller_image_repo: Word = "{{ kube_image_repo }}/provider-os/openstack-cloud-controller-manager";
        /// That image's tag.
        external_openstack_cloud_controller_image_tag: Word = "v1.35.0";
        /// The address that it serves on.
        external_openstack_cloud_controller_bind_address: IpAddr = "127.0.0.1";
        /// Its pods' DNS policy.
        external_openstack_cloud_controller_dns_policy: Word = "ClusterFirst";
        /// More flags for it, without their dashes.
        external_openstack_cloud_controller_extra_args: IndexMap<String, String> = "{}";

        /// Keystone's URL.
        external_openstack_auth_url: Option<Url> = "{{ lookup('env', 'OS_AUTH_URL') }}";
        /// The region.
        external_openstack_region: Option<String> = "{{ lookup('env', 'OS_REGION_NAME') }}";
        /// The user, unless there is an application credential.
        external_openstack_username: Option<String> = "{{ lookup('env', 'OS_USERNAME') }}";
        /// That user's password.
        external_openstack_password: Option<SecretString> = "{{ lookup('env', 'OS_PASSWORD') }}";
        /// The id of an application credential.
        external_openstack_application_credential_id: Option<String> = "{{ lookup('env', 'OS_APPLICATION_CREDENTIAL_ID') }}";
        /// Its name.
        external_openstack_application_credential_name: Option<String> = "{{ lookup('env', 'OS_APPLICATION_CREDENTIAL_NAME') }}";
        /// Its secret.
        external_openstack_application_credential_secret: Option<SecretString> = "{{ lookup('env', 'OS_APPLICATION_CREDENTIAL_SECRET') }}";
        /// The project's id.
        external_openstack_tenant_id: Option<String> = "{{ lookup('env', 'OS_TENANT_ID') or lookup('env', 'OS_PROJECT_ID') }}";
        /// Its name.
        external_openstack_tenant_name: Option<String> = "{{ lookup('env', 'OS_TENANT_NAME') or lookup('env', 'OS_PROJECT_NAME') }}";
        /// The name of the user's domain.
        external_openstack_domain_name: Option<String> = "{{ lookup('env', 'OS_USER_DOMAIN_NAME') }}";
        /// Or else its id.
        external_openstack_domain_id: Option<String> = "{{ lookup('env', 'OS_USER_DOMAIN_ID') }}";
        /// A file on a control plane, with the authority of the cloud's servers.
        external_openstack_cacert: Option<HostPath> = "{{ lookup('env', 'OS_CACERT') }}";

        /// Whether Services of the type LoadBalancer get a balancer from Octavia.
        external_openstack_lbaas_enabled: bool = "true";
        /// The network of the balancers' floating addresses.
        external_openstack_lbaas_floating_network_id: Option<String>;
        /// Their subnet.
        external_openstack_lbaas_floating_subnet_id: Option<String>;
        /// The network of the balancers' own addresses.
        external_openstack_lbaas_network_id: Option<String>;
        /// Their subnet.
        external_openstack_lbaas_subnet_id: Option<String>;
        /// The subnet of the nodes behind them.
        external_openstack_lbaas_member_subnet_id: Option<String> = "{{ external_openstack_lbaas_subnet_id | default('') }}";
        /// How a balancer picks a node.
        external_openstack_lbaas_method: Option<Word>;
        /// Octavia's provider.
        external_openstack_lbaas_provider: Option<Word>;
        /// Whether the controller opens the security groups for its balancers.
        external_openstack_lbaas_manage_security_groups: Option<bool>;
        /// Whether balancers do without floating addresses.
        external_openstack_lbaas_internal_lb: Option<bool>;
        /// Whether they probe the nodes.
        external_openstack_lbaas_create_monitor: Option<bool>;
        /// The time between two probes.
        external_openstack_lbaas_monitor_delay: Option<Duration>;
        /// The time that one may take.
        external_openstack_lbaas_monitor_timeout: Option<Duration>;
        /// How many have to pass before a node is used.
        external_openstack_lbaas_monitor_max_retries: Option<u32>;
        /// Whether a Service's status has a name in place of its balancer's address.
        external_openstack_enable_ingress_hostname: Option<bool>;
        /// The end of such names.
        external_openstack_ingress_hostname_suffix: Option<Word>;
        /// How many Services may share a balancer.
        external_openstack_max_shared_lb: Option<u32>;

        /// Whether Nodes get no IPv6 addresses from the cloud.
        external_openstack_network_ipv6_disabled: bool = "false";
        /// The networks whose addresses are the Nodes' internal ones.
        external_openstack_network_internal_networks: Vec<String> = "[]";
        /// Those whose addresses are their external ones.
        external_openstack_network_public_networks: Vec<String> = "[]";
        /// Where the controller learns about its own server: configDrive, metadataService, or both with a comma.
        external_openstack_metadata_search_order: Option<String>;
    }
}
