//! `explain`, and the files that come from the catalogue.

use kubeplant_core::settings::{CONNECTION, honoured};

use crate::site::{Site, text};

#[test]
fn a_setting_has_its_class_type_default_and_description() {
    let run = Site::new(&[]).run("explain kubelet_max_pods");
    let expected = "kubelet_max_pods
  class        honoured
  description  The most pods on the node.
  takes        a whole number
  default      110
  scope        may differ from host to host
";
    assert_eq!((run.status, &*run.stdout), (0, expected));
}

#[test]
fn each_class_says_why_or_what_to_do() {
    let site = Site::new(&[]);
    for (name, class, field, words) in [
        ("ansible_port", "honoured", "description", "SSH port"),
        ("calico_mtu", "honoured", "scope", "kube_network_plugin: calico"),
        ("calico_datastore", "unsupported", "refused", "kube_network_plugin: calico"),
        ("ansible_python_interpreter", "harmless", "description", "how Ansible runs its modules"),
        ("docker_version", "unsupported", "refused", "container_manager: docker"),
        ("crio_version", "honoured", "scope", "container_manager: crio"),
        ("kata_containers_enabled", "unsupported", "takes", "only false"),
        ("kube_config_dir", "unsupported", "takes", "/etc/kubernetes"),
        ("dns_replicas", "renamed", "see", "coredns_replicas"),
        ("kube_api_pwd", "removed", "fix", "kubeplant kubeconfig"),
    ] {
        let found = site.run(&format!("explain {name} --output json")).objects("explanation").remove(0);
        assert!(
            found["name"] == name && found["class"] == class && text(&found[field]).contains(words),
            "{found}"
        );
    }
}

#[test]
fn an_unknown_name_gets_what_was_meant() {
    let site = Site::new(&[]);
    for (name, fix) in [
        ("kube_netwrok_plugin", "did you mean kube_network_plugin?"),
        ("max_pods", "did you mean kubelet_max_pods?"),
        ("our_site_name", "--reference"),
    ] {
        let run = site.run(&format!("explain {name}"));
        assert!(run.status == 2 && run.stderr.contains(fix), "{run:#?}");
    }
}

#[test]
fn the_schema_and_the_reference_have_every_setting() {
    let site = Site::new(&[]);
    let (schema, page) = (site.run("explain --schema").json(), site.run("explain --reference").stdout);
    for entry in honoured().chain(CONNECTION) {
        assert!(text(&schema["properties"][entry.name]["description"]).starts_with(entry.description));
        assert!(page.contains(&format!("| `{}` | {} |", entry.name, entry.shape)), "{}", entry.name);
    }
    for reference in schema.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(schema.pointer(reference.split('"').next().unwrap()).is_some());
    }
}

#[test]
fn the_committed_copies_are_current() {
    for (flag, file) in [
        ("--reference", "settings.md"),
        ("--schema", "settings.schema.json"),
        ("--troubleshooting", "troubleshooting.md"),
    ] {
        let committed = std::fs::read_to_string(format!("{}/../../docs/{file}", env!("CARGO_MANIFEST_DIR")));
        let current = Site::new(&[]).run(&format!("explain {flag}")).stdout;
        assert!(committed.unwrap() == current, "docs/{file} is stale: run scripts/generate");
    }
}

#[test]
fn a_findings_id_is_explained() {
    let site = Site::new(&[]);
    let run = site.run("explain net.port-dropped");
    assert!(
        run.status == 0 && run.stdout.contains("security group") && run.stdout.contains("etcd.no-quorum"),
        "{run:#?}"
    );
    let run = site.run("explain net.port-droped");
    assert!(run.status == 2 && run.stderr.contains("net.port-dropped"), "{run:#?}");
}
