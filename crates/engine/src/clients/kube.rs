//! The Kubernetes API, as JSON.

use std::time::Duration;

use hyper::{Method, StatusCode, header::RETRY_AFTER};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Dial, Error, Result, Tls,
    transport::{Answer, Call, Transport},
};

/// What the server says, as an internal error, of an applied object that does not fit its schema.
pub const MISTYPED: &str = "failed to create typed patch object";
const JSON: &str = "application/json";
const WRITE_OPTIONS: &str = "fieldManager=kubeplant&fieldValidation=Strict";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

#[derive(Clone)]
pub struct Kube(Transport);

impl Kube {
    pub fn new(dial: Dial, tls: &Tls) -> Result<Self> {
        Transport::secure(dial, tls).map(Self)
    }

    /// A client on the same connection, with another limit for each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self(self.0.with_timeout(timeout))
    }

    /// The body of a page such as `/readyz`. A refusal carries the body too.
    pub async fn text(&self, path: &str) -> Result<String> {
        let answer = self.send(Method::GET, path, None).await?;
        if answer.status.is_success() { Ok(answer.text()) } else { Err(answer.refusal(&answer.text())) }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        found(self.json(Method::GET, path, None).await)
    }

    /// Every item of a collection, each with its `apiVersion` and `kind`. `path` may hold a query.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let limited = path.contains("?limit=") || path.contains("&limit=");
        let first = if limited { path.to_owned() } else { with_query(path, "limit=500") };
        let (mut next, mut all) = (first.clone(), Vec::new());
        loop {
            let mut page = self.json(Method::GET, &next, None).await?;
            all.extend(items(&mut page).ok_or_else(|| Error::Other(format!("{path} is not a list")))?);
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(all),
                Some(token) => next = with_query(&first, &format!("continue={}", escape(token))),
            }
        }
    }

    /// Server-side apply, which takes over fields that others manage.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.apply_at(&path_of(object)?, "kubeplant", object).await
    }

    pub async fn apply_at(&self, path: &str, manager: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager={}&fieldValidation=Strict&force=true", escape(manager));
        self.json(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await
    }

    /// The kinds that the server has in an API version.
    pub async fn resources(&self, version: &str) -> Result<Resources> {
        let path = group_path(version);
        Ok(Resources(self.get(&path).await?.unwrap_or_default(), path))
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let path = with_query(path, WRITE_OPTIONS);
        self.json(Method::PATCH, &path, Some(("application/merge-patch+json", patch))).await
    }

    /// Starts to delete an object and its dependents, and says whether it was there.
    pub async fn delete(&self, path: &str, grace_seconds: Option<u32>) -> Result<bool> {
        let options = json!({"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds});
        Ok(found(self.json(Method::DELETE, path, Some((JSON, &options))).await)?.is_some())
    }

    /// Asks for a pod to be evicted. Returns why that is denied for now, as by a disruption budget.
    pub async fn evict(
        &self,
        pod: &Value,
        grace_seconds: Option<u32>,
        dry_run: bool,
    ) -> Result<Option<String>> {
        let metadata = &pod["metadata"];
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
            "deleteOptions": {
                "gracePeriodSeconds": grace_seconds,
                "preconditions": {"uid": metadata["uid"]},
                "dryRun": Vec::from_iter(dry_run.then_some("All")),
            },
        });
        // A denial asks for a pause of ten seconds, which `send` would sit out.
        let (path, headers) = (format!("{}/eviction", path_of(pod)?), [("content-type", JSON)]);
        let call = Call {
            repeatable: false,
            method: Method::POST,
            path: &path,
            headers: &headers,
            body: encode(&eviction).into(),
        };
        let answer = self.0.send(&call).await?;
        let status: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let why = [&status["details"]["causes"][0]["message"], &status["message"]]
            .into_iter()
            .find_map(Value::as_str);
        match answer.status {
            code if code.is_success() => Ok(None),
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => Ok(None),
            StatusCode::TOO_MANY_REQUESTS => Ok(Some(why.unwrap_or_default().to_owned())),
            _ => Err(answer.refusal(why.unwrap_or_default())),
        }
    }

    async fn json(&self, method: Method, path: &str, body: Option<(&'static str, &Value)>) -> Result<Value> {
        let answer = self.send(method, path, body).await?;
        let parsed = serde_json::from_slice::<Value>(&answer.body);
        if answer.status.is_success() {
            return parsed
                .map_err(|error| Error::Other(format!("the answer for {path} is not JSON: {error}")));
        }
        let status = parsed.unwrap_or_default();
        let is_mistyped = status["message"].as_str().is_some_and(|message| message.contains(MISTYPED));
        let invalid = is_mistyped
            || matches!(answer.status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
        if invalid && body.is_some() && path.split(['/', '?']).any(|segment| segment == "secrets") {
            return Err(answer.refusal(&without_values(&status)));
        }
        Err(answer.refusal(&status["message"].as_str().map_or_else(|| answer.text(), str::to_owned)))
    }

    /// Waits when the server asks for it, as it does while its caches fill, for as long as the timeout allows.
    async fn send(&self, method: Method, path: &str, body: Option<(&'static str, &Value)>) -> Result<Answer> {
        let headers = Vec::from_iter(body.map(|(media_type, _)| ("content-type", media_type)));
        let body = body.map(|(_, value)| encode(value)).unwrap_or_default().into();
        let call = Call { repeatable: method == Method::GET, method, path, headers: &headers, body };
        let started = Instant::now();
        let left = || self.0.timeout.saturating_sub(started.elapsed());
        loop {
            let answer = self.0.with_timeout(left()).send(&call).await?;
            let seconds = answer.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            match seconds.map(|seconds: u64| Duration::from_secs(seconds.max(1))) {
                Some(pause) if answer.status == StatusCode::TOO_MANY_REQUESTS && pause < left() / 2 => {
                    tokio::time::sleep(pause).await;
                }
                _ => return Ok(answer),
            }
        }
    }
}

pub struct Resources(Value, String);

pub struct Resource {
    pub group_path: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resources {
    pub fn find(&self, kind: &str) -> Option<Resource> {
        let mut all = self.0["resources"].as_array()?.iter().filter(|resource| resource["kind"] == kind);
        all.find_map(|resource| {
            let plural = resource["name"].as_str().filter(|name| !name.contains('/'))?;
            Some(Resource {
                group_path: self.1.clone(),
                plural: escape(plural),
                namespaced: resource["namespaced"] == true,
            })
        })
    }
}

fn group_path(version: &str) -> String {
    match version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(version)),
    }
}

/// Where the API serves an object. One that lives in a namespace must name it.
pub fn path_of(object: &Value) -> Result<String> {
    Ok(format!("{}/{}", collection_of(object)?, escape(segment(object, "/metadata/name")?)))
}

fn collection_of(object: &Value) -> Result<String> {
    let version = field(object, "/apiVersion")?;
    let mut path = group_path(if version.contains('/') { version } else { segment(object, "/apiVersion")? });
    let namespace = &object["metadata"]["namespace"];
    if !namespace.is_null() && namespace != "" {
        path = format!("{path}/namespaces/{}", escape(segment(object, "/metadata/namespace")?));
    }
    Ok(format!("{path}/{}", escape(&plural(segment(object, "/kind")?))))
}

fn field<'a>(object: &'a Value, pointer: &str) -> Result<&'a str> {
    let text = object.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    text.ok_or_else(|| Error::Other(format!("the object has no text at {pointer}")))
}

fn segment<'a>(object: &'a Value, pointer: &str) -> Result<&'a str> {
    match field(object, pointer)? {
        text if text == "." || text == ".." || text.contains(['/', '%']) => {
            Err(Error::Other(format!("`{text}` is not allowed at {pointer} of an object")))
        }
        text => Ok(text),
    }
}

fn plural(kind: &str) -> String {
    let kind = kind.to_ascii_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if kind == "endpoints" => kind,
        _ if ["s", "x", "z", "ch", "sh"].iter().any(|ending| kind.ends_with(ending)) => kind + "es",
        _ => kind + "s",
    }
}

/// JSON that means the same as YAML, which is how the server reads an apply. YAML refuses these
/// characters in a string, or takes them for line breaks, unless they are escaped.
fn encode(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            c => text.push(c),
        }
    }
    text
}

/// Empty for a field that is absent or no string.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn with_query(path: &str, query: &str) -> String {
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}

fn found(outcome: Result<Value>) -> Result<Option<Value>> {
    match outcome {
        Err(Error::Status { code: 404, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Takes a page's items. For built-in kinds the server states their type only once, on the page.
fn items(page: &mut Value) -> Option<Vec<Value>> {
    let kind = page["kind"].as_str()?.strip_suffix("List")?.to_owned();
    let mut items: Vec<Value> = match page.get_mut("items")?.take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return None,
    };
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        item.entry("apiVersion").or_insert_with(|| page["apiVersion"].clone());
        item.entry("kind").or_insert_with(|| kind.as_str().into());
    }
    Some(items)
}

/// The API server quotes what it rejects, at times the whole object.
fn without_values(status: &Value) -> String {
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let fields: Vec<_> = causes.filter_map(|cause| cause["field"].as_str()).collect();
    let place = if fields.is_empty() { String::new() } else { format!(" at {}", fields.join(", ")) };
    format!("the Secret is not valid{place}; the server's message is withheld because it may quote the data")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_yaml_would_misread() {
        assert_eq!(encode(&json!(["é\u{7f}\u{85}\u{2028}\n"])), r#"["é\u007f\u0085\u2028\n"]"#);
    }
}
