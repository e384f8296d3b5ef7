//! etcd 3.5 and 3.6, through their JSON gateway.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::Method;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Dial, Error, Result, Tls,
    transport::{Call, Transport},
};

#[derive(Clone)]
pub struct Etcd(Transport);

/// One member's view of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub cluster_id: u64,
    pub member_id: u64,
    /// Zero while the member knows of no leader.
    pub leader: u64,
    pub db_size: u64,
    /// Alarms, and the lack of a leader.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Member {
    #[serde(rename = "ID", deserialize_with = "number")]
    pub id: u64,
    /// Empty until the member has started for the first time.
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub learner: bool,
}

// The gateway leaves out every field that is zero, false or empty.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StatusAnswer {
    header: Header,
    #[serde(default, deserialize_with = "number")]
    leader: u64,
    #[serde(default, deserialize_with = "number")]
    db_size: u64,
    #[serde(default)]
    errors: Vec<String>,
}

#[derive(Deserialize)]
struct Header {
    #[serde(deserialize_with = "number")]
    cluster_id: u64,
    #[serde(deserialize_with = "number")]
    member_id: u64,
}

#[derive(Deserialize)]
struct MembersAnswer {
    members: Vec<Member>,
}

/// An answer of which it matters only that it is etcd's.
#[derive(Deserialize)]
struct Done {
    #[serde(rename = "header")]
    _header: serde::de::IgnoredAny,
}

#[derive(PartialEq)]
enum Effect {
    Reads,
    Changes,
}

impl Etcd {
    pub fn new(dial: Dial, tls: &Tls) -> Result<Self> {
        Transport::secure(dial, tls).map(Self)
    }

    /// A client on the same connection, with another limit for each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self(self.0.with_timeout(timeout))
    }

    pub async fn status(&self) -> Result<Status> {
        let answer: StatusAnswer = self.call("/v3/maintenance/status", json!({}), Effect::Reads).await?;
        Ok(Status {
            cluster_id: answer.header.cluster_id,
            member_id: answer.header.member_id,
            leader: answer.leader,
            db_size: answer.db_size,
            errors: answer.errors,
        })
    }

    /// The members as this one last knew them: it answers without quorum. A learner refuses.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let request = json!({"linearizable": false});
        Ok(self.call::<MembersAnswer>("/v3/cluster/member/list", request, Effect::Reads).await?.members)
    }

    /// A linearizable read, which succeeds only with quorum. A learner refuses.
    pub async fn read(&self) -> Result<()> {
        let request = json!({"key": BASE64_STANDARD.encode("health"), "serializable": false});
        self.call::<Done>("/v3/kv/range", request, Effect::Reads).await.map(drop)
    }

    /// The same on a page that needs no gateway.
    pub async fn health(&self) -> Result<()> {
        let call = Call {
            method: Method::GET,
            path: "/health",
            headers: &[],
            body: Default::default(),
            repeatable: true,
        };
        let answer = self.0.send(&call).await?;
        if answer.status.is_success() { Ok(()) } else { Err(answer.refusal(&answer.text())) }
    }

    /// `prefix` ends with a slash.
    pub async fn has_keys_below(&self, prefix: &str) -> Result<bool> {
        let end = format!("{}0", prefix.strip_suffix('/').unwrap_or(prefix));
        let [key, end] = [prefix, &end].map(|text| BASE64_STANDARD.encode(text));
        let request = json!({"key": key, "range_end": end, "limit": 1, "keys_only": true});
        Ok(self.call::<Value>("/v3/kv/range", request, Effect::Reads).await?["kvs"].is_array())
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<()> {
        self.change("/v3/cluster/member/add", json!({"peerURLs": [peer_url], "isLearner": true})).await
    }

    /// Refused until the learner has caught up.
    pub async fn promote(&self, id: u64) -> Result<()> {
        self.change("/v3/cluster/member/promote", json!({"ID": id.to_string()})).await
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        self.change("/v3/cluster/member/remove", json!({"ID": id.to_string()})).await
    }

    /// Only the leader takes this.
    pub async fn hand_lead_to(&self, id: u64) -> Result<()> {
        self.call::<Value>(
            "/v3/maintenance/transfer-leadership",
            json!({"targetID": id.to_string()}),
            Effect::Changes,
        )
        .await
        .map(drop)
    }

    pub async fn defragment(&self) -> Result<()> {
        self.call::<Value>("/v3/maintenance/defragment", json!({}), Effect::Changes).await.map(drop)
    }

    /// Ends a member's alarm that its database is full. It comes back at once if that is still so.
    pub async fn disarm_no_space(&self, id: u64) -> Result<()> {
        let request = json!({"action": "DEACTIVATE", "memberID": id.to_string(), "alarm": "NOSPACE"});
        self.change("/v3/maintenance/alarm", request).await
    }

    async fn change(&self, path: &str, request: Value) -> Result<()> {
        self.call::<Done>(path, request, Effect::Changes).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, request: Value, effect: Effect) -> Result<T> {
        let call = Call {
            method: Method::POST,
            path,
            headers: &[("content-type", "application/json")],
            body: request.to_string().into(),
            repeatable: effect == Effect::Reads,
        };
        let answer = self.0.send(&call).await?;
        if !answer.status.is_success() {
            let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
            return Err(
                answer.refusal(&body["message"].as_str().map_or_else(|| answer.text(), str::to_owned))
            );
        }
        serde_json::from_slice(&answer.body)
            .map_err(|error| Error::Other(format!("cannot read etcd's answer for {path}: {error}")))
    }
}

/// 64-bit numbers travel as strings.
fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}
