//! The operator's way in: the inventory, SSH and the mirror.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use kubeplant_lab::{Action, Fault, Lab, Roles, Source};

use crate::{Cleanup, cli, name, refusal, stdout};

fn value<'a>(yaml: &'a str, key: &str) -> Result<&'a str> {
    yaml.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": ")).context(format!("no {key}"))
}

#[test]
fn the_inventory_works_from_the_lab_and_from_the_machine() -> Result<()> {
    let lab = Lab::start_from(&name("access"), 1, Source::Upstream)?;
    let remote = lab.add_remote_host()?;
    let dir = tempfile::tempdir()?;
    let roles = Roles { control_plane: vec![1], etcd: vec![1], nodes: vec![2] };
    assert_eq!(
        fs::read_to_string(lab.write_inventory(dir.path(), &roles)?)?,
        "[all]\nnode1 ansible_host=192.0.2.11\nnode2 ansible_host=198.51.100.12\n\n\
         [kube_control_plane]\nnode1\n\n[etcd]\nnode1\n\n[kube_node]\nnode2\n\n\
         [k8s_cluster:children]\nkube_control_plane\nkube_node\n"
    );
    assert!(
        lab.write_inventory(dir.path(), &Roles::stacked(3)).unwrap_err().to_string().ends_with("no node3")
    );

    let vars = fs::read_to_string(dir.path().join("group_vars/all/lab.yml"))?;
    assert_eq!((value(&vars, "download_run_once")?, value(&vars, "download_localhost")?), ("true", "true"));
    assert!(!vars.contains("192.0.2.1:"), "{vars}");

    let ssh = |mut ssh: Command, words: &[&str]| {
        ssh.args(value(&vars, "ansible_ssh_common_args")?.split(' '));
        ssh.args(["-l", value(&vars, "ansible_user")?, "-i", value(&vars, "ansible_ssh_private_key_file")?]);
        stdout(ssh.args(["-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes"]).args(words))
    };
    // -G connects to nothing, so the route is known to be the lab's before it is used.
    assert!(ssh(lab.operator("ssh"), &["-G", "192.0.2.11"])?.contains(&format!(" connect {} ", lab.name())));
    assert!(!ssh(lab.outside("ssh"), &["-G", "192.0.2.11"])?.contains("proxycommand"));
    for host in [lab.host(1), remote] {
        let address = host.address().to_string();
        assert_eq!(ssh(lab.outside("ssh"), &[&address, "hostname"])?.trim(), host.name());
        assert_eq!(ssh(lab.operator("ssh"), &[&address, "hostname"])?.trim(), host.name());
    }
    assert_eq!(ssh(lab.operator("ssh"), &["192.0.2.11", "yes | head -c 5000000"])?.len(), 5_000_000);
    Ok(())
}

#[test]
fn the_mirror_serves_what_the_variables_promise_until_it_is_cut_or_stopped() -> Result<()> {
    let lab = Lab::start(&name("mirror"), 1)?;
    if lab.source() == Source::Upstream {
        assert!(lab.inject(&Fault::StopMirror).unwrap_err().to_string().contains("has no mirror"));
        return Ok(());
    }
    let (vars, host) = (lab.vars()?, lab.host(1));
    let digest = |url: &str| host.sh(&format!("printf sha256:; curl -sSf {url} | sha256sum | head -c 64"));
    let (github, runc) = (value(&vars, "github_url")?, value(&vars, "runc_version")?);
    let runc = format!("{github}/opencontainers/runc/releases/download/v{runc}/runc.amd64");
    assert_eq!(digest(&runc)?, value(&vars, "runc_binary_checksum")?);

    let registry = format!("http://{}/v2", value(&vars, "kube_image_repo")?);
    for version in ["1.33.4", "1.34.3"] {
        host.sh(&format!(
            "curl -fI {}/release/v{version}/bin/linux/amd64/kubelet",
            value(&vars, "dl_k8s_io_url")?
        ))?;
        let tag = format!("{registry}/kube-proxy/manifests/v{version}");
        let (headers, id) = (host.sh(&format!("curl -sSfI {tag}"))?, digest(&tag)?);
        assert_eq!(value(&headers, "Content-Type")?, "application/vnd.oci.image.manifest.v1+json");
        assert_eq!(value(&headers, "Docker-Content-Digest")?, id);
        let manifest = host.sh(&format!("curl -sSf {registry}/kube-proxy/manifests/{id}"))?;
        let manifest: serde_json::Value = serde_json::from_str(&manifest)?;
        let config = manifest["config"]["digest"].as_str().context("no config")?;
        assert_eq!(digest(&format!("{registry}/kube-proxy/blobs/{config}"))?, config);
    }
    assert!(host.sh(&format!("curl -sS {registry}/pause/manifests/none"))?.contains("MANIFEST_UNKNOWN"));

    // curl's exit codes, on the host and for the operator: 7 is refused, 28 is no answer.
    let codes = |url: &str, limit: &str| -> Result<_> {
        let on_host = host.command("curl").args(["-sfI", "-m", limit, url]).output()?;
        Ok((on_host.status.code(), lab.outside("curl").args(["-sfI", url]).output()?.status.code()))
    };
    for (fault, limit, wanted) in [
        (Fault::CutMirror(Action::Drop), "0.3", (Some(28), Some(0))),
        (Fault::CutMirror(Action::Reject), "60", (Some(7), Some(0))),
        (Fault::StopMirror, "60", (Some(7), Some(7))),
    ] {
        lab.inject(&fault)?;
        assert_eq!([codes(&runc, limit)?, codes(&format!("{registry}/"), limit)?], [wanted; 2], "{fault:?}");
        lab.heal()?;
        assert_eq!(codes(&runc, "60")?, (Some(0), Some(0)), "after {fault:?}");
    }
    Ok(())
}

#[test]
fn the_command_line_drives_a_lab() -> Result<()> {
    let Cleanup(lab) = &Cleanup(name("cli"));
    assert_eq!(
        stdout(&mut cli(&["up", lab, "--hosts", "1", "--source", "upstream"]))?,
        "node1 192.0.2.11 running\n"
    );
    assert_eq!(stdout(&mut cli(&["add", lab]))?, "node2 192.0.2.12 running\n");
    assert_eq!(
        stdout(&mut cli(&["enter", lab, "node2", "printf", "%s|", "a b", "--help", "$HOME"]))?,
        "a b|--help|$HOME|"
    );
    assert_eq!(cli(&["enter", lab, "1", "sh", "-c", "exit 7"]).status()?.code(), Some(7));
    let mut outside = cli(&["outside", lab, "sh", "-c", "echo $HTTPS_PROXY$http_proxy; ip -brief address"]);
    let outside = stdout(outside.env("HTTPS_PROXY", "set").env("http_proxy", "set"))?;
    assert!(outside.starts_with('\n') && outside.contains("198.51.100.1/24"), "{outside}");
    let inventory = fs::read_to_string(stdout(&mut cli(&["inventory", lab]))?.trim())?;
    assert!(inventory.contains("[etcd]\nnode1\n\n[kube_node]\nnode1\nnode2\n"), "{inventory}");

    assert!(refusal(&mut cli(&["stop", lab, "1", "3"]))?.contains("has no node3"));
    assert!(refusal(&mut cli(&["fault", lab, "drop", "80", "--to", "9"]))?.contains("has no node9"));
    stdout(&mut cli(&["stop", lab, "2"]))?;
    stdout(&mut cli(&["fault", lab, "isolate", "2"]))?;
    let listed = format!("{lab}\n  node1 192.0.2.11 running\n  node2 192.0.2.12 off\n  fault: Isolate(2)\n");
    assert!(stdout(&mut cli(&["list"]))?.contains(&listed));
    stdout(&mut cli(&["heal", lab]))?;
    stdout(&mut cli(&["reboot", lab, "1", "2"]))?;
    assert!(Lab::open(lab)?.hosts().iter().all(|host| host.is_running()));

    stdout(&mut cli(&["down", lab]))?;
    stdout(&mut cli(&["down", lab]))?;
    assert!(refusal(&mut cli(&["enter", lab, "1", "true"]))?.contains("no lab named"));
    Ok(())
}
