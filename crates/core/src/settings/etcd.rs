//! The settings of etcd in static pods, of one that the user runs, and of the one for events.

use kubeplant_inventory::Value;

use super::{HostPath, ServerName, Setting, Shape, Word, settings};

/// `https://NAME:PORT`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    name: String,
    port: u16,
}

impl Endpoint {
    pub fn parts(&self) -> (&str, u16) {
        (&self.name, self.port)
    }

    fn read(url: &str) -> Option<Endpoint> {
        let (name, port) = url.strip_prefix("https://")?.trim_end_matches('/').rsplit_once(':')?;
        let name = ServerName::parse(&Value::String(name.trim_matches(['[', ']']).into())).ok()?;
        Some(Endpoint { name: name.to_string(), port: port.parse().ok()? })
            .filter(|own| !own.name.contains('*'))
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.parts() {
            (name, port) if name.contains(':') => write!(f, "https://[{name}]:{port}"),
            (name, port) => write!(f, "https://{name}:{port}"),
        }
    }
}

impl Setting for Endpoint {
    const SHAPE: Shape = Shape::Text("a URL such as https://etcd1.example.com:2379");

    fn parse(value: &Value) -> Result<Endpoint, String> {
        Endpoint::read(&String::parse(value)?).ok_or_else(String::new)
    }

    fn unset() -> Endpoint {
        Endpoint::default()
    }
}

settings! {
    pub struct ExternalEtcdSettings {
        /// The members' URLs for clients.
        etcd_external_endpoints: Vec<Endpoint> = "[]";
        /// Where each control plane has the certificate of that etcd's authority. You put these three files there.
        etcd_external_ca_file: HostPath = "/etc/etcd-client/ca.crt";
        /// Where it has the API server's certificate for that etcd.
        etcd_external_cert_file: HostPath = "/etc/etcd-client/client.crt";
        /// Where it has that certificate's key.
        etcd_external_key_file: HostPath = "/etc/etcd-client/client.key";
    }
}

settings! {
    pub struct EtcdPodSettings {
        /// The repository of etcd's image.
        etcd_image_repo: Word = "{{ quay_image_repo }}/coreos/etcd";
        /// Its tag, which must name `etcd_version`.
        etcd_image_tag: Word = "v{{ _versions.etcd }}";
    }
}

settings! {
    pub struct EventsSettings {
        /// Where the etcd for events keeps its data.
        etcd_events_data_dir: HostPath = "/var/lib/etcd-events";
    }
}
