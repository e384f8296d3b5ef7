//! The mirror: one nginx that serves the release files, and the OCI layout as a read-only registry.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::cgroup::{Group, Layout};
use crate::network::GATEWAY;
use crate::site::Site;
use crate::system;

pub const FILES_PORT: u16 = 8080;
pub const REGISTRY_PORT: u16 = 5000;

pub fn create(site: &Site, artifacts: &Path) -> Result<()> {
    let dir = site.path("mirror");
    system::make_dir(&dir)?;
    system::link(artifacts, &dir.join("artifacts"))?;
    system::write(&dir.join("nginx.conf"), &configuration(&dir)?)
}

pub fn exists(site: &Site) -> bool {
    site.path("mirror").exists()
}

/// Starts the mirror, if the lab has one and it is not running.
pub fn start(site: &Site) -> Result<()> {
    let group = Group::of(site.path("mirror"));
    if !exists(site) || group.is_running() {
        return Ok(());
    }
    group.destroy()?;
    let (dir, log) = (site.path("mirror").display().to_string(), site.path("mirror/error.log"));
    let net = format!("--net={}", site.namespace().path().display());
    // This nginx is built for a newer C library than the machine's, so it runs with its own.
    let libraries = format!("{dir}/artifacts/nginx/usr/lib/x86_64-linux-gnu");
    let loader = format!("{dir}/artifacts/nginx/usr/lib64/ld-linux-x86-64.so.2");
    let nginx = format!("{dir}/artifacts/nginx/usr/sbin/nginx");
    let mut launcher = vec!["nsenter", &net, "setsid", "--fork", &loader, "--library-path", &libraries];
    launcher.extend([&nginx, "-e", "stderr", "-p", &dir, "-c", "nginx.conf"]);
    group.launch(&Layout::prepare()?, &launcher, &log).context("cannot start the mirror")?;
    let listens = |port| TcpStream::connect_timeout(&(GATEWAY, port).into(), Duration::from_secs(1)).is_ok();
    system::wait_for("the mirror to listen", || {
        ensure!(group.is_running(), "the mirror ended; {}", system::tail(&log));
        site.namespace().within(|| listens(FILES_PORT) && listens(REGISTRY_PORT))
    })
}

pub fn stop(site: &Site) -> Result<()> {
    Group::of(site.path("mirror")).destroy()
}

#[derive(Deserialize)]
struct Index {
    manifests: Vec<Manifest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    media_type: String,
    digest: String,
    annotations: BTreeMap<String, String>,
}

fn configuration(dir: &Path) -> Result<String> {
    let path = dir.join("artifacts/images/index.json");
    let index: Index = serde_json::from_str(&system::read(&path)?)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let dir = dir.display();
    let mut locations = BTreeMap::new();
    for Manifest { media_type, digest, annotations } in &index.manifests {
        // An entry with no tag is only a step in building the others.
        let name = annotations.get("org.opencontainers.image.ref.name");
        let Some((name, tag)) = name.and_then(|name| name.split_once(':')) else { continue };
        let blob = format!("{dir}/artifacts/images/blobs/{}", digest.replace(':', "/"));
        let body =
            format!("alias {blob}; default_type {media_type}; add_header Docker-Content-Digest {digest};");
        for reference in [tag, digest] {
            locations.insert(format!("/v2/{name}/manifests/{reference}"), body.clone());
        }
    }
    let manifests: String =
        locations.iter().map(|(at, body)| format!("    location = {at} {{ {body} }}\n")).collect();
    Ok(format!(
        r#"daemon off;
user root root;
pid nginx.pid;
events {{ worker_connections 1000; }}
http {{
  log_format short '$remote_addr $request_method $request_uri $status $body_bytes_sent';
  access_log access.log short;
  log_not_found off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  types {{}}
  default_type application/octet-stream;
  sendfile on;
  server {{
    listen {GATEWAY}:{FILES_PORT};
    root {dir}/artifacts/files;
  }}
  server {{
    listen {GATEWAY}:{REGISTRY_PORT};
    location = /v2/ {{
      default_type application/json;
      add_header Docker-Distribution-Api-Version registry/2.0;
      return 200 '{{}}';
    }}
{manifests}    location ~ ^/v2/.+/blobs/sha256:([0-9a-f]+)$ {{
      alias {dir}/artifacts/images/blobs/sha256/$1;
      add_header Docker-Content-Digest sha256:$1;
    }}
    location / {{
      default_type application/json;
      return 404 '{{"errors":[{{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}}]}}';
    }}
  }}
}}
"#
    ))
}
