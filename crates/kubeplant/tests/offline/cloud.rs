//! Cloud controllers and their logins.

use crate::site::{Site, VARS};

const OPENSTACK: &str = "cloud_provider: external
external_cloud_provider: openstack
external_openstack_auth_url: https://keystone.example.com
external_openstack_region: one
external_openstack_application_credential_id: id
external_openstack_application_credential_name: ''
external_openstack_application_credential_secret: s3cret
";

#[test]
fn openstack_and_a_controller_of_ones_own_pass() {
    let manual = "cloud_provider: external\nexternal_cloud_provider: manual";
    for variables in [OPENSTACK, manual, "cloud_provider: false\nexternal_cloud_provider: vsphere"] {
        let run = Site::with(variables).check("");
        assert_eq!((run.status, run.findings()), (0, vec![]), "{variables}");
    }
}

#[test]
fn other_clouds_storage_drivers_and_half_a_login_are_refused_at_their_line() {
    for (variables, line, said) in [
        (OPENSTACK.replace(": openstack", ": vsphere"), 2, "vsphere is not supported"),
        (OPENSTACK.replace(": openstack", ": ''"), 1, "no controller is named"),
        (OPENSTACK.replace("s3cret", "''"), 7, "OS_APPLICATION_CREDENTIAL_SECRET"),
        (format!("{OPENSTACK}cinder_csi_enabled: true"), 8, "cinder_csi_enabled: true is not supported"),
    ] {
        let run = Site::with(&variables).check("");
        assert!(run.status == 2 && run.at(VARS, line).to_string().contains(said), "{run:?}");
    }
}
