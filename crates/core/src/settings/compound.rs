//! Settings with parts: ranges, taints, mirrors and the like.

use std::fmt;

use indexmap::IndexMap;
use kubeplant_inventory::Value;
use secrecy::SecretString;

use super::declare::{choice, record};
use super::types::{
    HostPath, ServerName, Setting, Shape, Url, Word, from_line, is_blank, is_dns_name, scalar,
};

choice!(KeyKind { Rsa2048 = "RSA-2048", Rsa3072 = "RSA-3072", Rsa4096 = "RSA-4096", Ecdsa = "ECDSA-P256" });
choice!(SelinuxState { Enforcing = "enforcing", Permissive = "permissive", Disabled = "disabled" });
choice!(NetworkPlugin {
    Routed = "routed", Calico = "calico", Flannel = "flannel", Canal = "canal", Cilium = "cilium",
    KubeOvn = "kube-ovn", KubeRouter = "kube-router", Macvlan = "macvlan", Custom = "custom_cni", Cni = "cni",
    Cloud = "cloud", Absent = "none"
});
choice!(ContainerManager { Containerd = "containerd", Crio = "crio", Docker = "docker" });
choice!(ProxyMode { Iptables = "iptables", Nftables = "nftables", Ipvs = "ipvs" });
choice!(BalancerKind { Nginx = "nginx", Haproxy = "haproxy" });
choice!(EtcdDeployment { Host = "host", Kubeadm = "kubeadm", External = "external", Docker = "docker" });
choice!(RebootPolicy { OnUpgrade = "on-upgrade", Always = "always", Never = "never" });
choice!(Cipher { Secretbox = "secretbox", AesCbc = "aescbc", AesGcm = "aesgcm" });
choice!(PullPolicy { IfNotPresent = "IfNotPresent", Always = "Always", Never = "Never" });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortRange(pub u16, pub u16);

from_line!(PortRange, Shape::Text("a range of ports, such as 30000-32767"), PortRange::default(), |text| {
    PortRange::read(text).ok_or_else(String::new)
});

impl PortRange {
    pub fn read(text: &str) -> Option<PortRange> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(PortRange(first.parse().ok()?, last.parse().ok()?)).filter(|range| range.0 <= range.1)
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeatureGate {
    pub name: String,
    pub enabled: bool,
}

from_line!(FeatureGate, Shape::Text("Name=true or Name=false"), FeatureGate::default(), |text| {
    let (name, enabled) = text.split_once('=').ok_or_else(String::new)?;
    let name = Word::parse(&Value::String(name.into()))?.to_string();
    Ok(FeatureGate { name, enabled: bool::parse(&Value::String(enabled.into()))? })
});

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

from_line!(Taint, Shape::Text("key=value:Effect"), Taint::default(), |text| {
    let (label, effect) = text.rsplit_once(':').ok_or_else(String::new)?;
    let (key, value) = label.split_once('=').unwrap_or((label, ""));
    if !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
        return Err("the effect must be NoSchedule, PreferNoSchedule or NoExecute".into());
    }
    check_label(key, value)?;
    Ok(Taint { key: key.into(), value: value.into(), effect: effect.into() })
});

/// Labels that the API server will accept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(pub IndexMap<String, String>);

impl Setting for Labels {
    const SHAPE: Shape = Shape::Map(&Shape::Text("a label's value"));
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Labels, String> {
        let labels = IndexMap::<String, Option<String>>::parse(value)?;
        let checked = |(key, value): (String, Option<String>)| {
            let value = value.unwrap_or_default();
            check_label(&key, &value).map(|()| (key, value))
        };
        labels.into_iter().map(checked).collect::<Result<_, _>>().map(Labels)
    }

    fn unset() -> Labels {
        Labels::default()
    }
}

fn check_label(key: &str, value: &str) -> Result<(), String> {
    let name = |text: &str| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        text.len() <= 63
            && text.starts_with(edge)
            && text.ends_with(edge)
            && text.chars().all(|c| edge(c) || "-_.".contains(c))
    };
    let key_fits = key.split_once('/').map_or(name(key), |(prefix, rest)| is_dns_name(prefix) && name(rest));
    match key_fits && (value.is_empty() || name(value)) {
        true => Ok(()),
        false => Err(format!(
            "Kubernetes refuses the name or the value of {key:?}: use up to 63 letters, digits and - _ ."
        )),
    }
}

/// A part of containerd's configuration, in TOML.
#[derive(Clone, Default, PartialEq)]
pub struct Toml(pub toml::Table);

impl Setting for Toml {
    const SHAPE: Shape = Shape::Text("TOML text");
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Toml, String> {
        let text = if is_blank(value) { String::new() } else { scalar(value).ok_or_else(String::new)? };
        text.parse().map(Toml).map_err(|error: toml::de::Error| error.message().to_owned())
    }

    fn unset() -> Toml {
        Toml::default()
    }
}

impl Setting for SecretString {
    const SHAPE: Shape = Shape::Text("a password");

    fn parse(value: &Value) -> Result<SecretString, String> {
        String::parse(value).map(SecretString::from)
    }

    fn unset() -> SecretString {
        SecretString::default()
    }
}

/// A list that may also be written as its only item.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Several<T>(pub Vec<T>);

impl<T: Setting> Setting for Several<T> {
    const SHAPE: Shape = Vec::<T>::SHAPE;
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Self, String> {
        Vec::parse(value).or_else(|why| T::parse(value).map(|item| vec![item]).map_err(|_| why)).map(Several)
    }

    fn unset() -> Self {
        Several(Vec::new())
    }
}

/// The name of a directory in containerd's certs.d: a registry, or `_default`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RegistryName(pub String);

from_line!(
    RegistryName,
    Shape::Text("a registry's host, with no scheme or path"),
    RegistryName::default(),
    |text| {
        let word = Word::parse(&Value::String(text.into()))?;
        if word.contains('/') || word.starts_with('.') {
            Err(String::new())
        } else {
            Ok(RegistryName(word.to_string()))
        }
    }
);

record!(Registry { prefix: RegistryName, server: Option<Url>, mirrors: Vec<Mirror> });
record!(Mirror {
    host: Word,
    capabilities: Several<Word>,
    skip_verify: Option<bool>,
    override_path: Option<bool>,
    ca: Several<HostPath>,
    client: Vec<Vec<String>>,
    header: IndexMap<String, Several<String>>
});
record!(Login { registry: RegistryName, username: String, password: SecretString });
record!(Sysctl { name: Word, value: String });
record!(ExternalBalancer { address: ServerName, port: Option<u16> });
record!(
    /// containerd 2 has no use for `engine` and `root`, which old inventories leave empty.
    Runtime {
        name: Word,
        kind: Word as "type",
        engine: Blank,
        root: Blank,
        base_runtime_spec: Option<Word>,
        options: IndexMap<String, serde_json::Value>
    }
);

/// A key that is accepted only when it is empty.
#[derive(Clone, Copy)]
pub struct Blank;

impl Setting for Blank {
    const SHAPE: Shape = Shape::Text("empty");
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Blank, String> {
        is_blank(value).then_some(Blank).ok_or_else(String::new)
    }

    fn unset() -> Blank {
        Blank
    }
}

/// Lines of another program's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lines(pub Vec<String>);

impl Setting for Lines {
    const SHAPE: Shape = Shape::Text("lines of text");
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Lines, String> {
        let text = if is_blank(value) { String::new() } else { scalar(value).ok_or_else(String::new)? };
        Ok(Lines(text.lines().map(str::trim_end).filter(|line| !line.is_empty()).map(String::from).collect()))
    }

    fn unset() -> Lines {
        Lines::default()
    }
}

/// Data that Kubespray pastes into YAML, and that may so be written as YAML text too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pasted<T>(pub T);

impl<T: Setting> Setting for Pasted<T> {
    const SHAPE: Shape = T::SHAPE;
    const OPTIONAL: bool = T::OPTIONAL;

    fn parse(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(text) if !is_blank(value) => {
                let read =
                    kubeplant_inventory::read_documents(text, "the text").map_err(|fault| fault.message)?;
                T::parse(read.first().unwrap_or(&Value::Null)).map(Pasted)
            }
            _ => T::parse(value).map(Pasted),
        }
    }

    fn unset() -> Self {
        Pasted(T::unset())
    }
}

/// A map that goes into an API object or a configuration as it is.
pub type Fields = IndexMap<String, serde_json::Value>;
