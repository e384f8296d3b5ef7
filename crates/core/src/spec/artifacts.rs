//! The files and images that each host needs.

use super::{Host, Spec};
use crate::layout::{CNI_BIN_DIR, CONTROL_PLANE};
use crate::settings::{BalancerKind, Digest, NodeSettings, Url, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    pub name: &'static str,
    pub version: Version,
    pub url: String,
    /// `None` when neither kubeplant nor the inventory has one for this version.
    pub digest: Option<String>,
    /// The variable that gives the digest.
    pub digest_variable: &'static str,
    pub directory: String,
    pub packing: Packing,
    /// More programs from the same archive, after the directory that they go to.
    pub helpers: Option<(String, &'static [&'static str])>,
    /// A convenience for the user, which nothing depends on.
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// The file is the program.
    Program,
    /// A gzipped tar, from which these programs are taken, or all when none is named.
    Archive(&'static [&'static str]),
}

pub(super) const CRIO_HELPERS: &[&str] = &["conmon", "conmonrs", "crun", "runc"];

impl Host {
    pub fn artifacts(&self, spec: &Spec) -> Vec<Artifact> {
        use Packing::{Archive, Program};
        let (s, kube) = (&*self.settings, spec.cluster.kube_version);
        let mut all = Vec::new();
        let libexec = self.crio.as_ref().map(|crio| crio.crio_libexec_dir.to_string());
        let mut add = |name, version, url: &Url, digest: &Option<Digest>, digest_variable, packing| {
            all.push(Artifact {
                name,
                version,
                url: url.to_string(),
                digest: digest.as_ref().map(Digest::to_string),
                digest_variable,
                directory: match (name, &libexec) {
                    ("cni-plugins", _) => CNI_BIN_DIR.to_owned(),
                    ("skopeo", Some(libexec)) => libexec.clone(),
                    _ => s.bin_dir.to_string(),
                },
                packing,
                helpers: libexec.clone().filter(|_| name == "crio").map(|libexec| (libexec, CRIO_HELPERS)),
                optional: matches!(name, "crictl" | "nerdctl"),
            });
        };
        macro_rules! artifact {
            ($name:literal, $version:expr, $url:ident, $digest:ident, $packing:expr) => {
                add($name, $version, &s.$url, &s.$digest, stringify!($digest), $packing)
            };
        }
        if self.etcd.is_some() {
            artifact!("etcd", s.etcd_version, etcd_download_url, etcd_binary_checksum, Archive(&[]));
        }
        if let Some(own) = &self.docker {
            let (url, digest) = (&own.cri_dockerd_download_url, &own.cri_dockerd_archive_checksum);
            add(
                "cri-dockerd",
                own.cri_dockerd_version,
                url,
                digest,
                "cri_dockerd_archive_checksum",
                Archive(&["cri-dockerd"]),
            );
        }
        if let Some(crio) = &self.crio {
            let (url, digest) = (&crio.crio_download_url, &crio.crio_archive_checksum);
            add("crio", crio.crio_version, url, digest, "crio_archive_checksum", Archive(&["crio", "pinns"]));
            let (url, digest) = (&crio.skopeo_download_url, &crio.skopeo_binary_checksum);
            add("skopeo", crio.skopeo_version, url, digest, "skopeo_binary_checksum", Program);
        }
        if self.has_containerd() {
            artifact!(
                "containerd",
                s.containerd_version,
                containerd_download_url,
                containerd_archive_checksum,
                Archive(&[])
            );
            artifact!("runc", s.runc_version, runc_download_url, runc_binary_checksum, Program);
        }
        if self.is_node() {
            artifact!("cni-plugins", s.cni_version, cni_download_url, cni_binary_checksum, Archive(&[]));
            artifact!("kubeadm", kube, kubeadm_download_url, kubeadm_binary_checksum, Program);
            artifact!("kubelet", kube, kubelet_download_url, kubelet_binary_checksum, Program);
            artifact!(
                "crictl",
                s.crictl_version,
                crictl_download_url,
                crictl_binary_checksum,
                Archive(&["crictl"])
            );
        }
        if self.has_containerd() {
            artifact!(
                "nerdctl",
                s.nerdctl_version,
                nerdctl_download_url,
                nerdctl_archive_checksum,
                Archive(&["nerdctl"])
            );
        }
        if self.control_plane {
            artifact!("kubectl", kube, kubectl_download_url, kubectl_binary_checksum, Program);
            if let Some(helm) = &spec.features.helm {
                let (url, digest) = (&helm.helm_download_url, &helm.helm_archive_checksum);
                add("helm", helm.helm_version, url, digest, "helm_archive_checksum", Archive(&["helm"]));
            }
        }
        all
    }

    pub fn pause_image(&self) -> String {
        match &self.crio {
            Some(crio) => crio.crio_pause_image.to_string(),
            None => self.settings.pause_image(),
        }
    }
}

impl Spec {
    pub fn kube_image(&self, component: &str) -> String {
        format!("{}/{component}:v{}", self.cluster.kubeadm_image_repo, self.cluster.kube_version)
    }

    /// `None` unless the members are static pods.
    pub fn etcd_image(&self) -> Option<String> {
        self.features.etcd_pod.as_ref().map(|pod| format!("{}:{}", pod.etcd_image_repo, pod.etcd_image_tag))
    }

    pub fn coredns_image(&self) -> String {
        format!("{}:{}", self.dns.coredns_image_repo, self.dns.coredns_image_tag)
    }

    pub fn balancer_image(&self, s: &NodeSettings) -> String {
        match self.cluster.loadbalancer_apiserver_type {
            BalancerKind::Nginx => format!("{}:{}", s.nginx_image_repo, s.nginx_image_tag),
            BalancerKind::Haproxy => format!("{}:{}", s.haproxy_image_repo, s.haproxy_image_tag),
        }
    }

    pub fn vip_image(&self) -> Option<String> {
        let v = self.features.kube_vip.as_ref()?;
        Some(format!("{}:{}", v.kube_vip_image_repo, v.kube_vip_image_tag))
    }

    /// The images of a node's static pods.
    pub fn static_images(&self, host: &Host) -> Vec<String> {
        let control_plane =
            CONTROL_PLANE.iter().filter(|_| host.control_plane).map(|name| self.kube_image(name));
        let balancer = self.has_balancer(host).then(|| self.balancer_image(&host.settings));
        [host.pause_image()]
            .into_iter()
            .chain(self.etcd_image().filter(|_| host.control_plane))
            .chain(control_plane)
            .chain(balancer)
            .chain(self.vip_image().filter(|_| host.control_plane))
            .collect()
    }
}
