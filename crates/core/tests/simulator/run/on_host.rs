//! What an action does to one modelled host.

use super::*;

impl Run<'_> {
    pub(super) fn on_host(&mut self, name: &str, action: &Action) {
        let host = self.cluster.host(name);
        match action {
            Action::Directory { path, mode, owner } => {
                host.put(path, Node { mode: *mode, ..Node::default() }, owner.as_deref())
            }
            Action::Link { path, target } => {
                host.put(path, Node { link: Some(target.clone()), ..Node::default() }, None)
            }
            Action::Copy { from, to } => {
                assert!(host.has(from) && !host.has(to), "cannot copy {from} to {to}");
                assert!(
                    !host.tree(from).contains(&DATA.to_owned()) || host.life(ETCD_UNIT) == Life::Stopped,
                    "etcd's data is copied while it changes"
                );
                host.tree(from)
                    .iter()
                    .for_each(|path| host.put(&path.replacen(from, to, 1), host.files[path].clone(), None));
            }
            Action::Rename { from, to } => {
                assert!(host.has(from));
                for path in host.tree(from) {
                    let node = host.files.remove(&path).unwrap();
                    host.put(&path.replacen(from, to, 1), node, None);
                }
            }
            Action::Remove(path) if host.tree(path).len() > 1 => {}
            Action::Remove(path) | Action::RemoveTree(path) => {
                host.tree(path).iter().for_each(|path| drop(host.files.remove(path)))
            }
            Action::MarkPending(subject) => host.write(&pending(subject), &encode(Mark {}), 0o600, None),
            Action::ClearPending(subject) => drop(host.files.remove(&pending(subject))),
            Action::Remember(record) => host.write(SETTINGS_RECORD, record, 0o600, None),
            Action::Join { from, to } => {
                let text = from.iter().map(|path| host.text(path).unwrap()).collect::<Vec<_>>().join("\n");
                host.files.entry(to.clone()).or_default().text = Some(text.into());
            }
            Action::Restart(names) if names.contains(&CONTROL_PLANE[0]) => host.static_pods = None,
            Action::Restart(names) if names.contains(&ETCD_POD) => {
                host.service(ETCD_UNIT).life = Life::Stopped
            }
            Action::UpgradePackages(_) => host.write(REBOOT_DUE, "", 0o644, None),
            Action::Reboot => {
                host.files.remove(REBOOT_DUE).unwrap();
                host.reboots += 1;
                host.power_off();
                host.power_on();
            }
            Action::Sysctl { name, value } => drop(host.sysctls.insert(name.clone(), value.clone())),
            Action::Systemctl(verb, unit) => match verb {
                Verb::Reload => host.reload(),
                Verb::Enable | Verb::Disable => {
                    host.service(unit).enabled = *verb == Verb::Enable;
                    host.reload();
                }
                Verb::Start if host.life(unit) != Life::Stopped => {}
                Verb::Start | Verb::Restart => host.start(unit),
                Verb::Rerun => {
                    host.start(unit);
                    host.service(unit).life = Life::Running;
                    if !unit.ends_with(".timer") {
                        host.run_routed_script();
                    }
                }
                Verb::Stop => host.service(unit).life = Life::Stopped,
                Verb::Mask => {}
            },
            Action::Run(run) => match &*run.argv[0] {
                "hostnamectl" => host.system.hostname = run.argv.last().unwrap().clone(),
                "useradd" => host.users.push(run.argv.last().unwrap().clone()),
                "cp" => {
                    for path in run.argv[5..].iter().flat_map(|path| host.tree(path)).collect::<Vec<_>>() {
                        host.put(&format!("{}{path}", run.argv[4]), host.files[&path].clone(), None);
                    }
                }
                "swapoff" => host.system.swaps.clear(),
                "sh" if run.stdin.contains("route flush") => {
                    host.system.routes.retain(|route| route.protocol != 107)
                }
                "sh" if run.stdin.contains("modprobe") || run.stdin.contains("address flush") => {}
                "sh" => host.static_pods = None,
                _ => {}
            },
            Action::Install(artifact, _) => {
                let (path, digest) =
                    (format!("{}/{}", artifact.directory, artifact.name), artifact.digest.clone().unwrap());
                let program = format!("{} {digest}", artifact.version);
                host.write(&path, &program, 0o755, None);
                let mut tools = Vec::from_iter((artifact.name == "etcd").then(|| format!("{path}utl")));
                if let Some((directory, names)) = &artifact.helpers {
                    tools.extend(names.iter().map(|name| format!("{directory}/{name}")));
                }
                tools.iter().for_each(|tool| host.write(tool, &program, 0o755, None));
                let file = |path: String| Installed {
                    existed: false,
                    size: program.len() as u64,
                    modified_ns: host.files[&path].modified,
                    path,
                };
                let files = [path].into_iter().chain(tools).map(file).collect();
                host.write(
                    &installed(artifact.name),
                    &encode(Stamp {
                        release: artifact.version.to_string(),
                        digest,
                        directory: artifact.directory.clone(),
                        files,
                        unavailable: None,
                    }),
                    0o600,
                    None,
                );
            }
            Action::Pull(image, _) => {
                assert!(host.has_runtime());
                host.images.insert(canonical_image(image));
            }
            Action::BaseSpec { open_files, .. } => {
                host.write(CONTAINERD_BASE_SPEC, &containerd::base_spec(json!({}), *open_files), 0o644, None)
            }
            Action::Manifests { inputs, .. } => {
                let version = Version::find(host.text("/usr/local/bin/kubeadm").unwrap()).unwrap();
                let config = host.text(KUBEADM_CONFIG).unwrap().to_owned();
                let mut digests = BTreeMap::new();
                for (name, text) in CONTROL_PLANE.into_iter().zip(manifests(&config)) {
                    let signer = format!("- --cluster-signing-cert-file={KUBE_CERT_DIR}/ca.crt\n");
                    let signer = if name == CONTROL_PLANE[1] { &signer } else { "" };
                    let text = format!("image: kube:v{version}\n{signer}{text}");
                    host.write(&manifest(name), &text, 0o600, None);
                    digests.insert(name.to_owned(), sha256(&text));
                }
                host.write(
                    MANIFESTS_RECORD,
                    &encode(Manifests { inputs: inputs.clone(), digests }),
                    0o600,
                    None,
                );
            }
            Action::Stage(stage) => crate::data::stage(host, stage),
            Action::UnmountBelow(_)
            | Action::Restart(_)
            | Action::Tell(_)
            | Action::Guard(_)
            | Action::Download(..)
            | Action::ReloadBalancer
            | Action::Pause(_)
            | Action::Ask(_)
            | Action::StopPods(_)
            | Action::RemovePods => {}
            other => panic!("not modelled: {other:?}"),
        }
    }

    pub(super) fn kubeadm(&mut self, name: &str, phase: Phase) {
        match phase {
            Phase::Certificates => {
                for (leaf, authority) in KUBEADM_LEAVES {
                    let ([public, private], key, names) =
                        (kubeadm_leaf_paths(leaf), self.new_key(), kubeadm::api_names(self.spec));
                    let host = self.cluster.host(name);
                    let issuer = host
                        .text(&authority.key_path())
                        .expect("kubeadm would make an authority of its own")
                        .to_owned();
                    assert_eq!(host.has(&public), host.has(&private), "kubeadm stops at half a pair");
                    assert_eq!(field(host.text(&authority.public_path()).unwrap(), "key"), issuer);
                    if !host.has(&public) {
                        host.write(&private, &key, 0o600, None);
                        host.write(&public, &certificate(&key, &issuer, &names), 0o644, None);
                    }
                }
            }
            Phase::Kubeconfigs => {
                let host = self.cluster.host(name);
                KUBECONFIGS.into_iter().chain([KUBELET_CONF]).for_each(|path| {
                    if !host.has(path) {
                        host.write(path, "kubeadm's", 0o600, None)
                    }
                });
            }
            Phase::BootstrapToken => self.cluster.joinable = true,
            Phase::UploadConfig => *self.object("ConfigMap", "kubeadm-config") = json!({}),
            Phase::UploadKubeletConfig => assert!(self.cluster.api.nodes.contains_key(name)),
            Phase::KubeProxy => ["ConfigMap", "DaemonSet"]
                .into_iter()
                .for_each(|kind| *self.object(kind, "kube-proxy") = json!({})),
        }
    }
}
