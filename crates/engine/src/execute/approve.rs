//! Approves a kubelet's request for a serving certificate, if it asks for no name but its host's.

use std::net::IpAddr;

use base64::Engine;
use kubeplant_core::layout::KUBELET_SERVER_CERT;
use kubeplant_protocol::Depth;
use serde_json::{Value, json};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension};

use super::Job;
use crate::failure::Result;
use crate::gates::{Seen, Watch};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// The common name, and the names and addresses that a request asks for. `None` if it has any other kind of name.
fn asked(request: &Value) -> Option<(String, Vec<String>)> {
    let text = base64::prelude::BASE64_STANDARD.decode(request["spec"]["request"].as_str()?).ok()?;
    let der = pem::parse(text).ok()?.into_contents();
    let (_, parsed) = X509CertificationRequest::from_der(&der).ok()?;
    let subject = parsed.certification_request_info.subject.iter_common_name().next()?.as_str().ok()?;
    let names = parsed.requested_extensions()?.filter_map(|extension| match extension {
        ParsedExtension::SubjectAlternativeName(names) => Some(&names.general_names),
        _ => None,
    });
    let name = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let ipv4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            ipv4.or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    };
    Some((subject.to_owned(), names.flatten().map(name).collect::<Option<_>>()?))
}

impl Job<'_> {
    pub(super) async fn approve_kubelet(&self) -> Result {
        let (kube, user) = (self.kube().await?, format!("system:node:{}", self.host.node_name));
        let addresses = self.host.all_addresses().map(|ip| ip.to_string());
        let own: Vec<String> = addresses.chain([self.host.node_name.clone()]).collect();
        let has_one = async || {
            if self.remote.entry(KUBELET_SERVER_CERT, Depth::Stat).await?.is_some() {
                return Ok(());
            }
            let mut saw = "it has none yet".to_owned();
            let requests = kube
                .list(&format!("{REQUESTS}?fieldSelector=spec.signerName%3Dkubernetes.io%2Fkubelet-serving"))
                .await?;
            for request in requests.iter().filter(|request| {
                request["spec"]["username"] == user && request["status"]["conditions"].is_null()
            }) {
                match asked(request) {
                    Some((subject, names))
                        if subject == user && names.iter().all(|name| own.contains(name)) =>
                    {
                        let approved =
                            json!({"type": "Approved", "status": "True", "reason": "KubeplantApproved"});
                        let path = format!(
                            "{REQUESTS}/{}/approval",
                            request["metadata"]["name"].as_str().unwrap_or_default()
                        );
                        let patch = json!({"metadata": {"uid": request["metadata"]["uid"]}, "status": {"conditions": [approved]}});
                        kube.merge_patch(&path, &patch).await?;
                    }
                    other => {
                        saw = format!(
                            "it asks for names that are not the host's: {:?}",
                            other.unwrap_or_default().1
                        )
                    }
                }
            }
            Err(Seen::NotYet(saw))
        };
        self.until("the kubelet has a serving certificate", Watch::node(self.host), has_one).await
    }
}
