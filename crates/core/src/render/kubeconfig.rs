//! Kubeconfigs for kubelets and for the operator.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::yaml;
use crate::layout::KUBELET_CLIENT_CERT;
use crate::world::credentials::Credential;

fn kubeconfig(cluster_name: &str, cluster: Value, user_name: &str, user: Value) -> Value {
    let context = format!("{user_name}@{cluster_name}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster_name, "cluster": cluster}],
        "users": [{"name": user_name, "user": user}],
        "contexts": [{"name": context, "context": {"cluster": cluster_name, "user": user_name}}],
        "current-context": context,
    })
}

fn for_kubelet(server: &str, user: Value) -> String {
    let cluster = json!({"server": server, "certificate-authority": Credential::ClusterCa.public_path()});
    yaml::document(kubeconfig("default-cluster", cluster, "default-auth", user))
}

/// With this, a kubelet asks for its first certificate.
pub fn bootstrap(server: &str, token: &str) -> String {
    for_kubelet(server, json!({"token": token}))
}

/// kubelet.conf, pointing at the certificate that the kubelet renews by itself.
pub fn kubelet(server: &str) -> String {
    for_kubelet(server, json!({"client-certificate": KUBELET_CLIENT_CERT, "client-key": KUBELET_CLIENT_CERT}))
}

pub struct Admin<'a> {
    pub cluster_name: &'a str,
    pub server: &'a str,
    /// The name to expect in the server's certificate, where the address is not in it.
    pub server_name: Option<&'a str>,
    /// PEM, like the two after it.
    pub authority: &'a str,
    pub certificate: &'a str,
    pub key: &'a str,
}

pub fn admin_user(cluster_name: &str) -> String {
    format!("kubernetes-admin-{cluster_name}")
}

pub fn admin(admin: &Admin) -> String {
    let data = |pem: &str| BASE64_STANDARD.encode(pem);
    let mut cluster = json!({"server": admin.server, "certificate-authority-data": data(admin.authority)});
    if let Some(name) = admin.server_name {
        cluster["tls-server-name"] = name.into();
    }
    let user =
        json!({"client-certificate-data": data(admin.certificate), "client-key-data": data(admin.key)});
    yaml::bare(&kubeconfig(admin.cluster_name, cluster, &admin_user(admin.cluster_name), user))
}

/// The first value of a key in a kubeconfig that kubeplant or kubectl wrote.
pub fn field<'a>(kubeconfig: &'a str, key: &str) -> Option<&'a str> {
    let value = kubeconfig.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "))?;
    Some(value.trim_matches('"'))
}

/// The kubeconfig with another value wherever it has that key.
pub fn with_field(kubeconfig: &str, key: &str, value: &str) -> String {
    let line = |line: &str| match line.split_once(&format!(" {key}: ")) {
        Some((indent, _)) => format!("{indent} {key}: {value}\n"),
        None => line.to_owned(),
    };
    kubeconfig.split_inclusive('\n').map(line).collect()
}

pub fn data(kubeconfig: &str, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(field(kubeconfig, key)?).ok()
}

/// The Secret that makes a bootstrap token valid until `expiry`, an RFC 3339 time.
pub fn token_secret(id: &str, secret: &str, node: &str, expiry: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("bootstrap-token-{id}"), "namespace": "kube-system"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "description": format!("kubeplant: joins {node}"),
            "token-id": id,
            "token-secret": secret,
            "expiration": expiry,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    })
}
