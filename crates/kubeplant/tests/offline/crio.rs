//! CRI-O's settings that could not work.

use crate::site::{Site, VARS, text};

#[test]
fn faulty_settings_are_refused_at_their_line_and_only_with_crio() {
    let runc = "{name: runc, path: /usr/bin/runc, type: oci, root: /run/runc}";
    let cases = [
        ("crio_version: 1.32.1", "setting.version-unsupported"),
        ("crio_version: 1.36.99", "setting.digest-missing"),
        ("crio_cgroup_manager: cgroupfs", "setting.unsupported"),
        ("crio_runtime_switch: true", "setting.unsupported"),
        ("crio_root: /var/lib", "setting.invalid"),
        ("crio_stream_port: 10250", "setting.invalid"),
        ("crio_insecure_registries: [10.0.0.0/8]", "setting.invalid"),
        ("crio_registries: [{location: 'https://a.example'}]", "setting.invalid"),
        ("crio_registries: [{location: a.example}, {location: a.example}]", "setting.incompatible"),
        (
            "crio_registries: [{location: a.example}, {prefix: b.example, location: a.example, insecure: true}]",
            "setting.incompatible",
        ),
        ("crio_registries: [{location: a.example/b, unqualified: true}]", "setting.incompatible"),
        ("crio_additional_mounts: [relative]", "setting.invalid"),
        ("crio_default_capabilities: [CHOWN]", "setting.incompatible"),
        ("crio_default_runtime: runc", "setting.incompatible"),
        (&format!("crio_runtimes: [{runc}]"), "setting.incompatible"),
        (&format!("crio_runtimes: [{runc}, {runc}]\ncrio_default_runtime: runc"), "setting.incompatible"),
        ("crio_subuid_length: 4294967295\ncrio_remap_enable: true", "setting.incompatible"),
    ];
    for (lines, id) in cases {
        let run = Site::with(&format!("{lines}\ncontainer_manager: crio")).check("");
        assert_eq!((run.status, run.findings()), (2, vec![format!("error {id}")]), "{lines}");
        assert!(run.at(VARS, 1).to_string().contains("crio_"), "{lines}");
        assert_eq!(Site::with(lines).check("").findings(), [""; 0], "{lines}");
    }
}

#[test]
fn the_other_runtimes_settings_are_named() {
    let run =
        Site::with("containerd_registries_mirrors: [{prefix: a.example}]\ncontainer_manager: crio").check("");
    assert_eq!((run.status, run.findings()), (0, vec!["warning setting.idle".to_owned()]));
    assert!(text(&run.at(VARS, 1)["fix"]).contains("crio_registries"));
    let run = Site::with("containerd_registries_mirrors: [{prefix: a.example}]\ncontainer_manager: docker\ndocker_version: 28.3").check("");
    assert_eq!(run.status, 2);
    assert_eq!([1, 3].map(|line| run.at(VARS, line)["id"].clone()), ["setting.idle", "setting.unsupported"]);
}

#[test]
fn dockers_flags_that_would_cost_the_pods_or_show_a_password_are_refused() {
    for line in [
        "docker_options: --debug --data-root /srv",
        "docker_storage_options: --live-restore=false",
        "docker_registry_mirrors: ['https://ops:hunter2@mirror.example']",
    ] {
        let run = Site::with(&format!("{line}\ncontainer_manager: docker")).check("");
        assert!(run.status == 2 && run.at(VARS, 1)["id"] == "setting.incompatible", "{run:#?}");
        assert!(!run.stdout.contains("hunter2"), "{run:#?}");
    }
}

#[test]
fn kubesprays_names_for_crios_places_pass() {
    let variables = "container_manager: crio
cri_socket: unix:///var/run/crio/crio.sock
crio_default_runtime: runc
crio_runtimes: [{name: runc, path: '{{ crio_runtime_bin_dir }}/runc', type: oci, root: /run/runc}]";
    let run = Site::with(variables).check("");
    assert_eq!((run.status, run.findings()), (0, vec![]));
}
