//! A cloud's controller that kubeplant cannot install, or that could not log in.

use super::Scope;
use crate::finding::Finding;
use crate::settings::cloud::{Cloud, OpenStackSettings};

const PROVIDER: &str = "external_cloud_provider";

pub(super) fn check(scope: &mut Scope) {
    let features = &scope.spec.features;
    let Some(cloud) = features.cloud.as_ref().filter(|_| scope.sound(&[PROVIDER])) else { return };
    let manual =
        "set external_cloud_provider: manual, and put the controller in addon_manifests or addon_charts";
    match cloud.external_cloud_provider {
        Some(Cloud::Manual | Cloud::OpenStack) => {}
        Some(other) => {
            let message = format!("{PROVIDER}: {} is not supported yet", other.word());
            scope.report(&[PROVIDER], Finding::error("setting.unsupported", message).fix(manual));
        }
        None => {
            let message =
                "cloud_provider is external, and no controller is named, so no node would take pods";
            let fix = format!("set {PROVIDER}: openstack; or {manual}");
            scope.report(&["cloud_provider"], Finding::error("setting.incompatible", message).fix(fix));
        }
    }
    for (is_missing, name, variable) in features.openstack.iter().flat_map(login) {
        let name = format!("external_openstack_{name}");
        if is_missing && scope.sound(&[&name]) {
            let finding = Finding::error("setting.incompatible", format!("{name} is needed, and is empty"));
            let fix = format!("set it, or {variable} in the environment, as the project's RC file does");
            scope.report(&[&name, PROVIDER], finding.fix(fix));
        }
    }
}

/// Whether each part of the login is missing, with the end of its name and its environment variable.
fn login(o: &OpenStackSettings) -> [(bool, &'static str, &'static str); 7] {
    let by_id = o.external_openstack_application_credential_id.is_some();
    let by_password = !by_id && o.external_openstack_application_credential_name.is_none();
    let has_project = o.external_openstack_tenant_id.is_some() || o.external_openstack_tenant_name.is_some();
    let has_domain = o.external_openstack_domain_id.is_some() || o.external_openstack_domain_name.is_some();
    [
        (o.external_openstack_auth_url.is_none(), "auth_url", "OS_AUTH_URL"),
        (o.external_openstack_region.is_none(), "region", "OS_REGION_NAME"),
        (!by_id && o.external_openstack_username.is_none(), "username", "OS_USERNAME"),
        (!by_id && !has_domain, "domain_name", "OS_USER_DOMAIN_NAME"),
        (by_password && o.external_openstack_password.is_none(), "password", "OS_PASSWORD"),
        (by_password && !has_project, "tenant_id", "OS_PROJECT_ID"),
        (
            !by_password && o.external_openstack_application_credential_secret.is_none(),
            "application_credential_secret",
            "OS_APPLICATION_CREDENTIAL_SECRET",
        ),
    ]
}
