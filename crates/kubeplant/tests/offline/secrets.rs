//! Vault values and passwords stay out of every output.

use serde_json::Value;

use crate::corpus::{self, cases};
use crate::site::{HOSTS, Run, Site, VARS, text};

fn assert_hidden(run: &Run, secret: &str) {
    assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret), "{secret} shows in {run:#?}");
}

/// Each way in which the commands that need no host print.
const COMMANDS: [&str; 6] = [
    "check --offline",
    "check --offline --output json",
    "inventory --list",
    "inventory --list --output json",
    "inventory --list --render",
    "inventory --list --render --output json",
];

#[test]
fn passwords_are_masked_in_lists_templates_and_snippets() {
    let hosts = HOSTS.replace(".12", ".12 ansible_become_password=sudo-s3cret ip=nowhere");
    let variables = "registry_password: reg-s3cret
motd: 'the word is {{ registry_password | upper }}'
kubelet_max_pods: '{{ registry_password }}'
http_proxy: user:proxy-s3cret@198.51.100.1:3128
containerd_registry_auth: [{registry: a/b, username: u, password: login-s3cret}]
crio_registry_auth: [{registry: a.example, auth: coded-s3cret}]
hashed: \"{{ registry_password | password_hash(rounds=1000) }}\"
";
    let site = Site::new(&[("hosts.ini", &hosts), (VARS, variables)]);
    for command in COMMANDS {
        let run =
            site.run(&format!("{command} -i hosts.ini -e 'ansible_password=ssh-s3cret ansible_port=x'"));
        assert_hidden(&run, "s3cret");
        assert_hidden(&run, "S3CRET");
        assert!(format!("{}{}", run.stdout, run.stderr).contains("********"), "{run:#?}");
    }
    let checked = site.check("");
    assert!(text(&checked.at("hosts.ini", 2)["snippet"]).contains("ip=nowhere"));
    (3..=5).for_each(|line| assert_eq!(checked.at(VARS, line)["severity"], "error"));

    let shown = site.run("inventory --list --render --show-secrets -i hosts.ini").json();
    assert_eq!(shown["_meta"]["hostvars"]["node2"]["motd"], "the word is REG-S3CRET");
    assert!(text(&shown["_meta"]["hostvars"]["node2"]["hashed"]).starts_with("$6$rounds=1000$"));
    let masked = site.run("inventory --list --render -i hosts.ini").json();
    assert_eq!(masked["_meta"]["hostvars"]["node2"]["hashed"], "********");
}

#[test]
fn a_secret_in_a_url_is_masked_and_kept_off_command_lines() {
    let docker =
        "docker_options: --https-proxy=http://ann:s3cret@proxy.example:3128\ncontainer_manager: docker";
    let chart = "addon_charts: [{name: a, chart: b, version: 1.0.0, repository: 'https://charts.example/?private_token=s3cret'}]";
    for (variables, told) in [
        ("https_proxy: http://ann:s3cret/s3cret@proxy.example:3128", Some("%2F")),
        ("https_proxy: 'http://ann:s3cret?token=s3cret:s3cret@proxy.example:3128'", Some("%3F")),
        ("kubeadm_download_url: 'htps://files.example/kubeadm?a=b&token=s3cret'", Some("URL")),
        ("kubeadm_download_url: 'https://files.example:8443/a@b/kubeadm?X-Amz-Signature=s3cret&a=b'", None),
        (docker, Some("dockerd's command line")),
        (chart, Some("Helm would take")),
    ] {
        let site = Site::new(&[("hosts.ini", HOSTS), (VARS, variables)]);
        COMMANDS
            .iter()
            .for_each(|command| assert_hidden(&site.run(&format!("{command} -i hosts.ini")), "s3cret"));
        let run = site.run("check --offline -i hosts.ini");
        assert!(told.map_or(!run.stderr.contains("error["), |told| run.stderr.contains(told)), "{run:#?}");
    }
}

#[test]
fn vault_values_are_masked_even_where_they_are_the_fault() {
    let vaulted = cases("open").into_iter().filter(|case| case.join("pass.txt").exists());
    let mut tried = 0;
    for case in vaulted {
        let hosts = |words: &[&str]| corpus::run(&case, words).json()["_meta"]["hostvars"].take();
        let (open, masked) =
            (hosts(&["inventory", "--list", "--show-secrets"]), hosts(&["inventory", "--list"]));
        let (host, variables) = open.as_object().unwrap().iter().next().unwrap();
        let hidden = |(name, value): &(&String, &Value)| value.is_string() && masked[host][name] != **value;
        for (name, secret) in variables.as_object().unwrap().iter().filter(hidden) {
            let value = format!("{{{{ hostvars['{host}'].{name} }}}}");
            let uses =
                serde_json::json!({"kubelet_max_pods": value, "dns_mode": value, "copy": value}).to_string();
            for command in COMMANDS {
                let words: Vec<&str> = command.split(' ').chain(["-e", &uses]).collect();
                let run = corpus::run(&case, &words);
                assert_eq!(run.status, if command.starts_with("check") { 2 } else { 0 }, "{run:#?}");
                assert_hidden(&run, text(secret).trim().lines().next().unwrap());
            }
            tried += 1;
        }
    }
    assert!(tried >= 2, "only {tried} vault values were found");
}

#[test]
fn a_password_that_is_made_up_is_kept_once_it_is_used_or_shown() {
    let lookup = "\"{{ lookup('password', credentials_dir + '/login.creds') }}\"";
    let site = Site::with(&format!("made: {lookup}\n"));
    site.run("inventory --list --render -i hosts.ini").json();
    assert_eq!(site.check("").status, 0);
    assert!(!site.path().join("credentials").exists());
    let shown = site.run("inventory --list --render --show-secrets -i hosts.ini").json();
    assert_eq!(shown["_meta"]["hostvars"]["node2"]["made"], site.read("credentials/login.creds").trim_end());

    let login =
        format!("containerd_registry_auth: [{{registry: a.example, username: u, password: {lookup}}}]\n");
    let site = Site::with(&login);
    let run = site.check("");
    let kept = site.read("credentials/login.creds");
    assert_hidden(&run, kept.trim_end());
    assert_eq!((site.check("").status, site.read("credentials/login.creds")), (0, kept));
}
