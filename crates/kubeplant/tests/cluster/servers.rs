//! Small servers in the lab's network, at 192.0.2.1. Each ends with the test's process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::site::Site;

/// A thread stays in the network namespace of the one that started it.
fn serve(site: &Site, port: u16, answer: impl Fn(TcpStream) + Clone + Send + 'static) {
    let start = || {
        let listener = TcpListener::bind(("192.0.2.1", port)).unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let answer = answer.clone();
                std::thread::spawn(move || answer(client));
            }
        });
    };
    site.lab.within(start).unwrap()
}

/// Reads the head of a request, and returns its first line.
fn request_line(client: &TcpStream) -> String {
    let lines = BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    lines.reduce(|first, _| first).unwrap_or_default()
}

/// Serves each file at every path that ends like its name. Returns the server's URL.
pub fn files(site: &Site, files: Vec<(String, Vec<u8>)>) -> &'static str {
    serve(site, 8090, move |mut client| {
        let request = request_line(&client);
        let path = request.split(' ').nth(1).unwrap_or_default();
        let found = files.iter().find(|(name, _)| path.ends_with(name));
        let (status, body) = found.map_or(("404 Not Found", &[][..]), |(_, body)| ("200 OK", body));
        write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
            .ok();
        client.write_all(body).ok();
    });
    "http://192.0.2.1:8090"
}

/// A registry that sends those who give `login`, in Base64, on to the lab's.
pub fn login_to_registry(site: &Site, port: u16, login: &'static str) {
    serve(site, port, move |mut client| {
        let mut request = BufReader::new(&client);
        let is_tls = request.fill_buf().is_ok_and(|bytes| bytes.starts_with(&[0x16]));
        let lines = request.lines().take(if is_tls { 0 } else { 100 });
        let head: Vec<String> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let answer = match head.first().and_then(|line| line.split(' ').nth(1)) {
            None => "400 Bad Request".to_owned(),
            Some(path) if head.iter().any(|line| line.ends_with(&format!(": Basic {login}"))) => {
                format!("307 Temporary Redirect\r\nLocation: http://192.0.2.1:5000{path}")
            }
            Some(_) => "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"lab\"".to_owned(),
        };
        write!(client, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok();
    });
}

/// Passes each connection to the first of `servers` that takes it.
pub fn balancer(site: &Site, port: u16, servers: Vec<SocketAddr>) {
    fn pass(mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 1 << 14];
        while from.read(&mut buffer).is_ok_and(|length| length > 0 && to.write_all(&buffer[..length]).is_ok())
        {
        }
        to.shutdown(Shutdown::Both).ok();
    }
    serve(site, port, move |client| {
        let connect = |server| TcpStream::connect_timeout(server, std::time::Duration::from_secs(1)).ok();
        if let Some(server) = servers.iter().find_map(connect) {
            std::thread::scope(|scope| {
                scope.spawn(|| pass(&client, &server));
                pass(&server, &client);
            });
        }
    });
}

/// Other projects' manifests and charts, from the folder in KUBEPLANT_TEST_MANIFESTS. docs/lab.md lists them.
pub fn released() -> Option<Vec<(String, Vec<u8>)>> {
    folder("KUBEPLANT_TEST_MANIFESTS")
}

/// The files in the folder that an environment variable names.
pub fn folder(variable: &str) -> Option<Vec<(String, Vec<u8>)>> {
    let Some(folder) = std::env::var_os(variable) else {
        eprintln!("SKIPPED: {variable} is not set");
        return None;
    };
    let read = |file: std::fs::DirEntry| {
        (format!("/{}", file.file_name().display()), std::fs::read(file.path()).unwrap())
    };
    Some(std::fs::read_dir(folder).unwrap().flatten().map(read).collect())
}

/// The path of one file in that folder.
pub fn released_file(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("KUBEPLANT_TEST_MANIFESTS").map(|folder| Path::new(&folder).join(name));
    let found = path.filter(|path| path.exists());
    if found.is_none() {
        eprintln!("SKIPPED: KUBEPLANT_TEST_MANIFESTS has no {name}");
    }
    found
}

/// A registry in which every image is this static program and nothing else. Returns its name.
pub fn registry(site: &Site, program: &Path) -> &'static str {
    const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
    let (folder, name) = (program.parent().unwrap(), program.file_name().unwrap());
    let layer =
        Command::new("tar").args(["-ch", "--mode=755", "-C"]).arg(folder).arg(name).output().unwrap().stdout;
    let digest = |blob: &[u8]| format!("sha256:{}", kubeplant_core::sha256(blob));
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Entrypoint": [format!("/{}", name.display())]},
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
    });
    let config = config.to_string().into_bytes();
    let about = |kind: &str, blob: &[u8]| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest(blob), "size": blob.len()});
    let manifest = json!({
        "schemaVersion": 2, "mediaType": MANIFEST,
        "config": about("config.v1+json", &config), "layers": [about("layer.v1.tar", &layer)],
    });
    let blobs =
        Arc::new([manifest.to_string().into_bytes(), config, layer].map(|blob| (digest(&blob), blob)));
    serve(site, 8091, move |mut client| {
        let request = request_line(&client);
        let (digest, body) = blobs.iter().find(|(digest, _)| request.contains(digest)).unwrap_or(&blobs[0]);
        let head = format!(
            "Content-Type: {MANIFEST}\r\nDocker-Content-Digest: {digest}\r\nContent-Length: {}",
            body.len()
        );
        write!(client, "HTTP/1.1 200 OK\r\n{head}\r\nConnection: close\r\n\r\n").ok();
        if request.starts_with("GET") {
            client.write_all(body).ok();
        }
    });
    "192.0.2.1:8091"
}

/// A BGP router in AS 65000 that takes any peer, and adds the body of each UPDATE to `heard`.
pub fn router(site: &Site, heard: Arc<Mutex<Vec<u8>>>) {
    const OPEN: u8 = 1;
    const UPDATE: u8 = 2;
    const KEEPALIVE: u8 = 4;
    serve(site, 179, move |mut peer| {
        // Version 4, the AS, a hold time of an hour, the router's id and no options.
        for (kind, body) in [(OPEN, &[4, 0xfd, 0xe8, 14, 16, 192, 0, 2, 1, 0][..]), (KEEPALIVE, &[])] {
            peer.write_all(&[&[0xff; 16][..], &[0, 19 + body.len() as u8, kind], body].concat()).ok();
        }
        let mut head = [0; 19];
        while peer.read_exact(&mut head).is_ok() {
            let mut body = vec![0; usize::from(u16::from_be_bytes([head[16], head[17]])) - head.len()];
            match peer.read_exact(&mut body).map(|()| head[18]) {
                Ok(UPDATE) => heard.lock().unwrap().extend(body),
                Ok(KEEPALIVE) => drop(peer.write_all(&head)),
                _ => {}
            }
        }
    });
}
