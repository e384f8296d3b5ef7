//! Vault, and secrets staying secret. The `.vault` files were written by ansible-vault: `file` and
//! `hosts` with the password `one-pass`, and `value` with `two-pass` under the id `prod`.

#[path = "../common/mod.rs"]
mod common;

use std::os::unix::fs::PermissionsExt;

use common::{Site, clean, get, line, only};
use kubeplant_inventory::{Inventory, MASK, Options, Origin, Resolver, Severity, is_secret_name};
use serde_json::json;

fn site() -> Site {
    let inline = include_str!("value.vault").replace('\n', "\n  ");
    let plain = format!(
        "inline: !vault |\n  {inline}\nurl: 'db://{{{{ vault_db }}}}'\ncoded: ['{{{{ inline | b64encode }}}}']\n\
         port: '{{{{ vault_port }}}}'\npeer: \"{{{{ hostvars.n1.url }}}}\"\nopen: plain\nwrong: '{{{{ site[vault_db] }}}} {{{{ {{}} | attr(vault_db) }}}}'\n\
         keyed: '{{{{ {{}} | attr(inline | upper) }}}}'\n"
    );
    Site::new(&[
        ("hosts.ini", "n1\n"),
        ("group_vars/all/vault.yml", include_str!("file.vault")),
        ("group_vars/all/plain.yml", &plain),
        ("one", "one-pass\n"),
        ("two", " two-pass \r\n"),
    ])
}

fn both(site: &Site) -> Options {
    Options { vault_password_files: vec![site.path("one"), site.path("two")], ..site.options("hosts.ini") }
}

#[test]
fn secrecy_follows_values_through_templates() {
    let site = site();
    let inventory = clean(&both(&site));
    let resolver = Resolver::new(&inventory, &[]);
    assert_eq!(get(&resolver, "n1", "url"), "db://hunter2-db");
    assert_eq!(get(&resolver, "n1", "site"), json!({"motto": "quiet n1"}));
    let mut shown = format!(
        "{inventory:?} {} {}",
        inventory.list(None, false).0,
        inventory.list(Some(&resolver), false).0
    );
    for name in ["vault_db", "inline", "url", "coded", "port", "peer", "site"] {
        let resolved = resolver.get("n1", name).unwrap().unwrap();
        assert!(resolved.secret, "{name}");
        shown += &format!("{resolved:?} {:?}", inventory.snippet(resolved.origin.as_ref().unwrap()));
    }
    assert!(!resolver.get("n1", "open").unwrap().unwrap().secret);
    shown += &format!(
        "{:?} {:?}",
        resolver.get("n1", "wrong").unwrap_err(),
        resolver.get("n1", "keyed").unwrap_err()
    );
    for secret in ["hunter2-db", "15432", "inline-s3cret", "aW5saW5lLXMzY3JldA==", "quiet n1", "one-pass"] {
        assert!(!shown.to_lowercase().contains(&secret.to_lowercase()), "{secret} is in {shown}");
        assert!(resolver.secrets().contains(&secret.to_string()), "{secret}");
    }
    let listed = inventory.list(Some(&resolver), true).0;
    assert_eq!(listed["_meta"]["hostvars"]["n1"]["inline"], "inline-s3cret");
}

#[test]
fn an_inline_value_fails_only_when_it_is_needed() {
    let site = site();
    let inventory =
        clean(&Options { vault_password_files: vec![site.path("one")], ..site.options("hosts.ini") });
    let resolver = Resolver::new(&inventory, &[]);
    assert_eq!(get(&resolver, "n1", "open"), "plain");
    let fault = resolver.get("n1", "coded").unwrap_err();
    assert_eq!((fault.id, line(&fault)), ("inventory.vault", Some(1)));
    assert!(fault.message.contains("`prod`"), "{fault}");
    assert_eq!(only(inventory.list(None, true).1), fault);
}

#[test]
fn passwords_come_from_ids_scripts_and_the_prompt() {
    let site = site();
    site.script("keys-client.sh", "#!/bin/sh\n[ \"$*\" = '--vault-id prod' ] && echo two-pass\n");
    site.script("first.sh", "#!/bin/sh\n[ $# = 0 ] && echo one-pass\n");
    let prod = format!("prod@{}", site.path("keys-client.sh"));
    let scripts =
        Options { vault_ids: vec![prod.clone(), site.path("first.sh")], ..site.options("hosts.ini") };
    let mut asked = Options {
        ask_vault_pass: true,
        prompt: Some(|_| Ok("one-pass\n".into())),
        ..site.options("hosts.ini")
    };
    asked.config.vault_identity_list = vec![prod];
    for options in [scripts, asked] {
        assert_eq!(get(&Resolver::new(&clean(&options), &[]), "n1", "inline"), "inline-s3cret");
    }

    let mut strict = both(&site);
    strict.config.vault_id_match = true;
    assert!(Resolver::new(&clean(&strict), &[]).get("n1", "inline").is_err());
}

#[test]
fn a_missing_password_file_is_an_error_unless_another_works() {
    let site = Site::new(&[("hosts", include_str!("hosts.vault")), ("one", "one-pass")]);
    let mut options = Options { vault_password_files: vec![site.path("gone")], ..site.options("hosts") };
    let faults = Inventory::load(&options).1;
    assert!(
        faults.len() == 2 && faults.iter().all(|fault| fault.id == "inventory.vault" && fault.is_error())
    );

    options.vault_password_files.push(site.path("one"));
    let (inventory, faults) = Inventory::load(&options);
    assert_eq!(only(faults).severity, Severity::Warning);
    assert_eq!(inventory.members("nodes"), ["n1"]);
    assert_eq!(inventory.snippet(&inventory.host_origin("n1").unwrap()).unwrap(), MASK);
}

#[test]
fn a_changed_vault_is_not_opened() {
    let site = site();
    let vault = include_str!("file.vault").trim_end();
    let flipped = format!("{}{}", &vault[..vault.len() - 2], if vault.ends_with("30") { "31" } else { "30" });
    for (text, says) in [(&*flipped, "does not fit"), (&vault[..100], "damaged")] {
        site.write("group_vars/all/vault.yml", text);
        let fault = only(Inventory::load(&both(&site)).1);
        assert!(fault.id == "inventory.vault" && fault.message.contains(says), "{fault}");
    }
}

#[test]
fn names_tell_secrets_from_settings() {
    for name in [
        "ansible_become_pass",
        "ansible_password",
        "kubeadm_token",
        "clientSecret",
        "DB_PASSWD",
        "aws_secret_access_key",
        "kubeadm_certificate_key",
        "cilium_ipsec_key",
        "kube_vip_bgp_peerpass",
        "rh_subscription_activation_key",
        "Authorization",
    ] {
        assert!(is_secret_name(name), "{name}");
    }
    for name in [
        "ansible_ssh_private_key_file",
        "credentials_dir",
        "kube_token_dir",
        "bypass",
        "key",
        "secret_name",
        "ssh_public_key",
        "authorization_modes",
    ] {
        assert!(!is_secret_name(name), "{name}");
    }
}

#[test]
fn snippets_and_faults_hide_passwords_even_in_broken_files() {
    let ini = "n1 ansible_password=S3CRET ip=192.0.2.1\nn2 ansible_password=a S3CRET ip=192.0.2.2\nn3 ansible_password='S3CRET\n\
               n4 ansible_password = S3CRET\n[all:vars]\nansible_become_pass = x=y S3CRET\nansible_password S3CRET\nproxy=http://u:S3CRET@proxy.example.com\n";
    let yaml = "auth:\n  - user: bob\n    password: S3CRET\n    registry: r\ntokens_secret:\n- S3CRET\nmy_password: >\n  S3CRET\n\n  S3CRET\n\
                flow: {password: S3CRET}\npem: |\n  -----BEGIN PRIVATE KEY-----\n  S3CRET\n  -----END PRIVATE KEY-----\nafter: shown\ntoken: !S3CRET\n";
    for (file, text, kept) in
        [("hosts.ini", ini, "ip=192.0.2.2"), ("group_vars/all.yml", yaml, "registry: r")]
    {
        let site = Site::new(&[("hosts.ini", "n1\n")]);
        // A different secret on each line, so that none is masked merely for being known.
        let numbered: Vec<String> = text
            .lines()
            .enumerate()
            .map(|(i, line)| line.replace("S3CRET", &format!("S3CRET{i}x")))
            .collect();
        site.write(file, numbered.join("\n"));
        let (inventory, faults) = Inventory::load(&site.options("hosts.ini"));
        assert!(!faults.is_empty());
        let snippet = |line| {
            inventory.snippet(&Origin { file: site.path(file).into(), line: Some(line), column: None })
        };
        let shown = format!(
            "{faults:?} {:?} {}",
            (1..20).map(snippet).collect::<Vec<_>>(),
            inventory.list(None, false).0
        );
        assert!(!shown.contains("S3CRET") && shown.contains(kept), "{shown}");
    }
}

#[test]
fn a_listing_masks_only_the_secret_parts() {
    let vars = "auth: [{user: bob, password: hunter2}]\nkube_token_auth: true\nproxy: http://u:hunter3@p.example.com\n";
    let inventory = Site::new(&[("hosts.ini", "n1\n"), ("group_vars/all.yml", vars)]).load("hosts.ini");
    let masked = json!({"auth": [{"user": "bob", "password": MASK}], "kube_token_auth": true, "proxy": format!("http://u:{MASK}@p.example.com")});
    assert_eq!(inventory.list(None, false).0["_meta"]["hostvars"]["n1"], masked);
    let resolver = Resolver::new(&inventory, &[]);
    let secret =
        ["auth", "kube_token_auth", "proxy"].map(|name| resolver.get("n1", name).unwrap().unwrap().secret);
    assert_eq!((secret, resolver.secrets()), ([true, false, true], vec!["hunter2".into(), "hunter3".into()]));
}

#[test]
fn the_password_lookup_writes_only_when_allowed() {
    let site = Site::new(&[("hosts.ini", "n1\nn2 x=1\n")]);
    let defaults = [(
        "made",
        "{{ lookup('password', inventory_dir + '/credentials/a.creds length=64 chars=hexdigits') }}",
    )];
    let (inventory, file) = (site.load("hosts.ini"), site.path("credentials/a.creds"));
    let resolver = Resolver::new(&inventory, &defaults).with_writes(false);
    let made = resolver.get("n1", "made").unwrap().unwrap();
    let text = made.value.as_str().unwrap();
    assert!(made.secret && text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit()));
    assert_eq!(get(&resolver, "n2", "made"), text);
    assert!(!std::fs::exists(site.path("credentials")).unwrap());

    let stored = get(&Resolver::new(&inventory, &defaults), "n1", "made");
    assert_ne!(stored, text);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), format!("{}\n", stored.as_str().unwrap()));
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(get(&Resolver::new(&inventory, &defaults), "n2", "made"), stored);
}

#[test]
fn a_login_password_comes_from_a_file_or_a_script() {
    let site = Site::new(&[("plain", "two words\n"), ("empty", "\n")]);
    site.script("script", "#!/bin/sh\necho ' spaced '\n");
    let read = |name| kubeplant_inventory::read_password(&site.path(name));
    assert_eq!(read("plain").as_deref(), Ok("two words"));
    assert_eq!(read("script").as_deref(), Ok(" spaced "));
    assert_eq!(read("empty"), Err("it is empty".to_owned()));
}
