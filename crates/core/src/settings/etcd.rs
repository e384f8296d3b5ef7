//! The settings of etcd in static pods.

use super::{Word, settings};

settings! {
    pub struct EtcdPodSettings {
        /// The repository of etcd's image.
        etcd_image_repo: Word = "{{ quay_image_repo }}/coreos/etcd";
        /// Its tag, which must name `etcd_version`.
        etcd_image_tag: Word = "v{{ _versions.etcd }}";
    }
}
