//! Docker's settings that are each valid, and that would cost a node its pods or show a password.

use kubeplant_inventory::embedded;

use super::{Scope, incompatible};

pub(super) fn check(scope: &mut Scope) {
    for hosts in scope.alike() {
        let Some(own) = &hosts[0].docker else { continue };
        let mut refuse = |name: &str, wrong: &str, fix: &str| {
            scope.report_for(&hosts, &[name], incompatible(name, wrong, fix));
        };
        let lines = [
            ("docker_log_opts", Some(&own.docker_log_opts)),
            ("docker_storage_options", own.docker_storage_options.as_ref()),
            ("docker_options", own.docker_options.as_ref()),
        ];
        for (name, flag) in lines
            .iter()
            .flat_map(|(name, line)| line.iter().flat_map(|line| &line.0).map(move |flag| (name, flag)))
        {
            match flag.split_once('=').unwrap_or((flag, "true")) {
                ("--data-root" | "--graph" | "-g", _) => {
                    refuse(name, "moves Docker's store", "use docker_daemon_graph")
                }
                ("--live-restore", value) if value != "true" => {
                    refuse(name, "would have each restart of Docker end the pods", "take --live-restore out");
                }
                _ if !embedded(flag).is_empty() => {
                    refuse(
                        name,
                        "has a login, which would be on dockerd's command line",
                        "take it out; a proxy goes in http_proxy and https_proxy",
                    );
                }
                _ => {}
            }
        }
        if own.docker_registry_mirrors.iter().any(|url| url.contains('@')) {
            let wrong = "holds a login, with which Docker does not start";
            refuse("docker_registry_mirrors", wrong, "take the login out, and give pods imagePullSecrets");
        }
    }
}
