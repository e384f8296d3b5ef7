//! Answers a registry's demand to log in.

use std::collections::HashMap;

use reqwest::{Response, Url, header::WWW_AUTHENTICATE};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{
    Error, Login, Result,
    http::{self, Credentials, Http},
    registries::Endpoint,
};

const ANSWER_LIMIT: u64 = 1 << 20;

/// Gives `endpoint` a credential for the server that sent `refusal`, which a redirect may have led to.
pub async fn authorize(
    http: &Http,
    endpoint: &mut Endpoint,
    refusal: &Response,
    repository: &str,
    login: Option<&Login>,
) -> Result<()> {
    let server = refusal.url();
    let headers = refusal.headers().get_all(WWW_AUTHENTICATE).into_iter();
    let challenges: HashMap<_, _> =
        headers.filter_map(|header| header.to_str().ok()).map(challenge).collect();
    match (challenges.get("bearer"), login) {
        (Some(parameters), _) => {
            let realm = realm(parameters, repository)?;
            let token = token(http, realm.clone(), server, login, endpoint.verify_tls).await;
            let token = token.map_err(|error| match error {
                Error::Other(why) => Error::Other(format!("no token from {}: {why}", http::origin(&realm))),
                error => error,
            })?;
            endpoint.credentials.set(server, format!("Bearer {token}"))
        }
        (None, Some(login)) if challenges.contains_key("basic") => {
            basic(&mut endpoint.credentials, server, login)
        }
        (None, _) => Err(Error::Http(refusal.status().as_u16())),
    }
}

fn basic(credentials: &mut Credentials, url: &Url, login: &Login) -> Result<()> {
    credentials.basic(url, login.username.as_bytes(), login.password.expose_secret().as_bytes())
}

fn realm(parameters: &HashMap<String, String>, repository: &str) -> Result<Url> {
    let realm = parameters.get("realm").and_then(|realm| Url::parse(realm).ok());
    let mut realm = realm.ok_or_else(|| Error::Other("the registry names no valid token server".into()))?;
    let scopes = parameters.get("scope").cloned().unwrap_or_else(|| format!("repository:{repository}:pull"));
    realm
        .query_pairs_mut()
        .extend_pairs(parameters.get_key_value("service"))
        .extend_pairs(scopes.split_whitespace().map(|scope| ("scope", scope)));
    Ok(realm)
}

async fn token(
    http: &Http,
    realm: Url,
    server: &Url,
    login: Option<&Login>,
    verify_tls: bool,
) -> Result<String> {
    let mut credentials = Credentials::default();
    if let Some(login) = login {
        if server.scheme() == "https" && realm.scheme() != "https" {
            return Err(Error::Other("the login for an HTTPS registry would travel unencrypted".into()));
        }
        basic(&mut credentials, &realm, login)?;
    }
    let response = http::success(http.get(realm, "application/json", &credentials, verify_tls).await?)?;
    let answer: Value = serde_json::from_slice(&http::body(response, ANSWER_LIMIT).await?)
        .map_err(|error| Error::Other(format!("its answer is not JSON: {error}")))?;
    let token =
        ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
    token.map(str::to_owned).ok_or_else(|| Error::Other("its answer holds none".into()))
}

/// Splits a `WWW-Authenticate` header into its scheme and its parameters, with names in lower case.
fn challenge(header: &str) -> (String, HashMap<String, String>) {
    let (scheme, mut rest) = header.trim().split_once(' ').unwrap_or((header.trim(), ""));
    let mut parameters = HashMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (mut value, mut quoted, mut chars) = (String::new(), false, after.trim_start().chars());
        while let Some(c) = chars.next() {
            match c {
                '"' => quoted = !quoted,
                '\\' if quoted => value.extend(chars.next()),
                ',' if !quoted => break,
                c => value.push(c),
            }
        }
        parameters.insert(name.trim().to_ascii_lowercase(), value.trim_end().to_owned());
        rest = chars.as_str();
    }
    (scheme.to_ascii_lowercase(), parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_leads_to_the_token_server() {
        let (scheme, parameters) = challenge(
            r#"Bearer Realm="https://a.example/token?x=1", service=a.example,scope="repository:a:pull,push""#,
        );
        assert_eq!(scheme, "bearer");
        assert_eq!(
            realm(&parameters, "b").unwrap().as_str(),
            "https://a.example/token?x=1&service=a.example&scope=repository%3Aa%3Apull%2Cpush"
        );
        let (_, parameters) = challenge(r#"Bearer realm="https://a.example/""#);
        assert_eq!(realm(&parameters, "b").unwrap().query(), Some("scope=repository%3Ab%3Apull"));
        assert!(realm(&challenge("Bearer").1, "b").is_err());
    }
}
