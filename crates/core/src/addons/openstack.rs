//! OpenStack's cloud controller. It is released as three manifests, and each is an add-on.

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{Addon, DAEMONS, Edit, Manifest, OPENSTACK, Source, Stage, image, in_system, text};
use crate::settings::Digest;
use crate::settings::cloud::OpenStackSettings;
use crate::spec::Spec;
use crate::world::World;

pub const CONTROLLER: &str = "openstack-cloud-controller-manager";
/// Where the links in /etc/ssl/certs lead on Flatcar, on SUSE and in the RHEL family.
pub const TRUST_STORES: [&str; 3] =
    ["/usr/share/ca-certificates", "/var/lib/ca-certificates", "/etc/pki/ca-trust"];

/// The manifest's own name for it is that of the Secret of Cinder's driver.
const SECRET: &str = "external-openstack-cloud-config";
const CONFIG_DIR: &str = "/etc/config";
const AUTHORITY: &str = "ca.cert";

type Line = (&'static str, Option<String>);

fn section(name: &str, lines: impl IntoIterator<Item = Line>) -> String {
    let quoted = |value: String| value.replace('\\', "\\\\").replace('"', "\\\"");
    let lines =
        lines.into_iter().filter_map(|(key, value)| Some(format!("{key} = \"{}\"\n", quoted(value?))));
    format!("[{name}]\n{}", lines.collect::<String>())
}

#[rustfmt::skip]
fn config(o: &OpenStackSettings) -> String {
    let secret = |value: &Option<SecretString>| text(&value.as_ref().map(ExposeSecret::expose_secret));
    let (id, name) = (&o.external_openstack_application_credential_id, &o.external_openstack_application_credential_name);
    let global = [
        ("auth-url", text(&o.external_openstack_auth_url)),
        ("region", text(&o.external_openstack_region)),
        // A credential that has only its name is found through its user.
        ("username", text(&o.external_openstack_username).filter(|_| id.is_none())),
        ("password", secret(&o.external_openstack_password).filter(|_| id.is_none() && name.is_none())),
        ("application-credential-id", text(id)),
        ("application-credential-name", text(name)),
        ("application-credential-secret", secret(&o.external_openstack_application_credential_secret)),
        ("tenant-id", text(&o.external_openstack_tenant_id)),
        ("tenant-name", text(&o.external_openstack_tenant_name)),
        ("domain-name", text(&o.external_openstack_domain_name)),
        ("domain-id", text(&o.external_openstack_domain_id).filter(|_| o.external_openstack_domain_name.is_none())),
        ("ca-file", o.external_openstack_cacert.as_ref().map(|_| format!("{CONFIG_DIR}/{AUTHORITY}"))),
    ];
    let balancers = [
        ("enabled", Some(o.external_openstack_lbaas_enabled.to_string())),
        ("floating-network-id", text(&o.external_openstack_lbaas_floating_network_id)),
        ("floating-subnet-id", text(&o.external_openstack_lbaas_floating_subnet_id)),
        ("network-id", text(&o.external_openstack_lbaas_network_id)),
        ("subnet-id", text(&o.external_openstack_lbaas_subnet_id)),
        ("member-subnet-id", text(&o.external_openstack_lbaas_member_subnet_id)),
        ("lb-method", text(&o.external_openstack_lbaas_method)),
        ("lb-provider", text(&o.external_openstack_lbaas_provider)),
        ("manage-security-groups", text(&o.external_openstack_lbaas_manage_security_groups)),
        ("internal-lb", text(&o.external_openstack_lbaas_internal_lb)),
        ("create-monitor", text(&o.external_openstack_lbaas_create_monitor)),
        ("monitor-delay", text(&o.external_openstack_lbaas_monitor_delay)),
        ("monitor-timeout", text(&o.external_openstack_lbaas_monitor_timeout)),
        ("monitor-max-retries", text(&o.external_openstack_lbaas_monitor_max_retries)),
        ("enable-ingress-hostname", text(&o.external_openstack_enable_ingress_hostname)),
        ("ingress-hostname-suffix", text(&o.external_openstack_ingress_hostname_suffix)),
        ("max-shared-lb", text(&o.external_openstack_max_shared_lb)),
    ];
    let each = |key: &'static str, names: &[String]| Vec::from_iter(names.iter().map(|name| (key, Some(name.clone()))));
    let networks = [
        vec![("ipv6-support-disabled", Some(o.external_openstack_network_ipv6_disabled.to_string()))],
        each("internal-network-name", &o.external_openstack_network_internal_networks),
        each("public-network-name", &o.external_openstack_network_public_networks),
    ];
    [
        section("Global", global),
        section("LoadBalancer", balancers),
        section("Networking", networks.concat()),
        section("Metadata", [("search-order", text(&o.external_openstack_metadata_search_order))]),
    ].join("\n")
}

/// The text of `external_openstack_cacert`, from the first control plane that has it.
pub fn authority<'w>(spec: &'w Spec, world: &'w World) -> Option<&'w str> {
    let path = spec.features.openstack.as_ref()?.external_openstack_cacert.as_ref()?;
    let mut texts = world.reached(spec.control_planes()).filter_map(|(_, state)| state.text(path));
    texts.find(|text| text.contains("-----BEGIN CERTIFICATE-----"))
}

fn pod(spec: &Spec, world: &World, o: &OpenStackSettings) -> Value {
    let own = [
        ("v", "1".to_owned()),
        ("cluster-name", spec.cluster.cluster_name.to_string()),
        ("cloud-config", format!("{CONFIG_DIR}/cloud.conf")),
        ("cloud-provider", "openstack".to_owned()),
        // The released roles are those of its one account.
        ("use-service-account-credentials", "false".to_owned()),
        ("bind-address", o.external_openstack_cloud_controller_bind_address.to_string()),
    ];
    let more = o.external_openstack_cloud_controller_extra_args.iter();
    let flags =
        own.into_iter().chain(more.map(|(name, value)| (name.trim_start_matches('-'), value.clone())));
    let args = [format!("/bin/{CONTROLLER}")]
        .into_iter()
        .chain(flags.map(|(name, value)| format!("--{name}={value}")));

    let is_there = |path: &&str| world.reached(spec.control_planes()).any(|(_, state)| state.has(path));
    // The manifest would also mount the cluster's keys, which the controller does not read.
    let stores = ["/etc/ssl/certs"].into_iter().chain(TRUST_STORES.into_iter().filter(is_there));
    let store = |(index, path): (usize, &str)| {
        let name = format!("trusted-{index}");
        (
            json!({"name": name, "hostPath": {"path": path}}),
            json!({"name": name, "mountPath": path, "readOnly": true}),
        )
    };
    let secret = (
        json!({"name": "config", "secret": {"secretName": SECRET}}),
        json!({"name": "config", "mountPath": CONFIG_DIR, "readOnly": true}),
    );
    let (volumes, mounts): (Vec<Value>, Vec<Value>) = stores.enumerate().map(store).chain([secret]).unzip();
    json!({
        "dnsPolicy": o.external_openstack_cloud_controller_dns_policy,
        "priorityClassName": "system-node-critical",
        // No node takes ordinary pods until it runs, whatever taints the control planes have.
        "tolerations": [{"operator": "Exists"}],
        "volumes": volumes,
        "containers": [{"name": CONTROLLER, "args": Value::from_iter(args), "volumeMounts": mounts}],
    })
}

pub(super) fn openstack(spec: &Spec, world: &World) -> Vec<Addon> {
    let Some(o) = &spec.features.openstack else { return Vec::new() };
    let part = |name: &str, title: &str, file: &str, digest: &Option<Digest>, variable| Addon {
        name: format!("{OPENSTACK}{name}"),
        title: format!("{title}OpenStack's cloud controller"),
        stage: Stage::Cloud,
        source: Some(Source::Manifest(Manifest {
            url: format!("{}/{file}.yaml", o.external_openstack_manifests_url.trim_end_matches('/')),
            digest: text(digest),
            variables: ["external_openstack_manifests_url", variable],
        })),
        sign: Some((DAEMONS, CONTROLLER)),
        ..Addon::default()
    };
    let mut data = json!({"cloud.conf": BASE64_STANDARD.encode(config(o))});
    if let Some(pem) = authority(spec, world) {
        data[AUTHORITY] = BASE64_STANDARD.encode(pem).into();
    }
    let template = json!({
        // It reads the Secret only as it starts.
        "metadata": {"annotations": {"checksum/config": crate::sha256(data.to_string())}},
        "spec": pod(spec, world, o),
    });
    let own = image(
        &o.external_openstack_cloud_controller_image_repo,
        &o.external_openstack_cloud_controller_image_tag,
    );
    let controller = Addon {
        edits: vec![
            Edit::new_image(CONTROLLER, own, spec.cluster.k8s_image_pull_policy),
            // It has no probe, and exits only once the cloud has turned its login down.
            Edit::Merge(
                "DaemonSet",
                CONTROLLER,
                json!({"spec": {"minReadySeconds": 10, "template": template}}),
            ),
        ],
        objects: vec![
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": in_system(SECRET), "data": data}),
        ],
        ..part(
            "",
            "",
            &format!("{CONTROLLER}-ds"),
            &o.external_openstack_daemonset_checksum,
            "external_openstack_daemonset_checksum",
        )
    };
    vec![
        part(
            "-roles",
            "the roles of ",
            "cloud-controller-manager-roles",
            &o.external_openstack_roles_checksum,
            "external_openstack_roles_checksum",
        ),
        part(
            "-bindings",
            "the role bindings of ",
            "cloud-controller-manager-role-bindings",
            &o.external_openstack_bindings_checksum,
            "external_openstack_bindings_checksum",
        ),
        controller,
    ]
}
