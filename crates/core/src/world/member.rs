//! What a host shows of its etcd member, be that a unit or a static pod.

use super::HostState;
use crate::layout::*;
use crate::render::HEADER;
use crate::render::etcd::Membership;
use crate::render::quote::environment_value;
use crate::spec::Host;

impl HostState {
    /// Whether the member is a static pod, be that stopped or not.
    pub fn has_etcd_pod(&self) -> bool {
        self.has(&manifest(ETCD_POD)) || self.has(&parked(ETCD_POD))
    }

    /// The file with the member's options.
    pub fn etcd_file(&self) -> String {
        [manifest(ETCD_POD), parked(ETCD_POD)]
            .into_iter()
            .find(|path| self.has(path))
            .unwrap_or(ETCD_ENV.into())
    }

    /// One of those, by the name of its flag.
    pub fn etcd_option(&self, name: &str) -> Option<&str> {
        let path = self.etcd_file();
        if path == ETCD_ENV {
            environment_value(self.text(&path)?, &format!("ETCD_{}", name.to_uppercase().replace('-', "_")))
        } else {
            self.flags_in(&path).filter(|(held, _)| *held == name).last().map(|(_, value)| value)
        }
    }

    pub fn membership(&self) -> Option<Membership> {
        Some(Membership {
            name: self.etcd_option("name")?.to_owned(),
            initial_cluster: self.etcd_option("initial-cluster")?.to_owned(),
            // Kubespray and kubeadm leave `new` in the file long after the founding.
            founding: self.etcd_option("initial-cluster-state") == Some("new")
                && self.text(&self.etcd_file())?.contains(HEADER),
        })
    }

    /// Whether the member has a process. It binds its peers' port before it opens its data.
    pub fn runs_etcd(&self) -> bool {
        self.is_running(ETCD_UNIT) || (self.has_etcd_pod() && self.listens(ETCD_PEER_PORT))
    }

    /// Whether a member that does not run was told not to, and has not failed.
    pub fn etcd_is_stopped(&self) -> bool {
        match self.has(&manifest(ETCD_POD)) {
            true => !self.is_running(KUBELET_UNIT) || self.images.is_none(),
            false => self.unit(ETCD_UNIT).is_none_or(|unit| unit.active == "inactive"),
        }
    }

    pub fn has_etcd(&self, host: &Host) -> bool {
        self.has(ETCD_RECORD) || (self.has(&self.etcd_file()) && self.has(&host.etcd_log_dir()))
    }
}
