//! Small servers in the lab's network, at 192.0.2.1. Each ends with the test's process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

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

/// Serves each file at every path that ends like its name. Returns the server's URL.
pub fn files(site: &Site, files: Vec<(String, Vec<u8>)>) -> &'static str {
    serve(site, 8090, move |mut client| {
        let head: Vec<String> = BufReader::new(&client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let found = files.iter().find(|(name, _)| path.ends_with(name));
        let (status, body) = found.map_or(("404 Not Found", &[][..]), |(_, body)| ("200 OK", body));
        write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
            .ok();
        client.write_all(body).ok();
    });
    "http://192.0.2.1:8090"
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

/// Each released manifest's file name in a folder of copies, and its path on GitHub.
const RELEASED: [(&str, &str); 6] = [
    ("calico-v3.31.7.yaml", "projectcalico/calico/raw/v3.31.7/manifests/calico.yaml"),
    ("calico-typha-v3.31.7.yaml", "projectcalico/calico/raw/v3.31.7/manifests/calico-typha.yaml"),
    ("canal-v3.31.7.yaml", "projectcalico/calico/raw/v3.31.7/manifests/canal.yaml"),
    ("kube-flannel-v0.28.4.yml", "flannel-io/flannel/raw/v0.28.4/Documentation/kube-flannel.yml"),
    ("metallb-native-v0.15.3.yaml", "metallb/metallb/raw/v0.15.3/config/manifests/metallb-native.yaml"),
    (
        "local-path-storage-v0.0.32.yaml",
        "rancher/local-path-provisioner/raw/v0.0.32/deploy/local-path-storage.yaml",
    ),
];

/// The released manifests by their paths, from the folder beside the checkout or else from GitHub.
pub fn released() -> Option<Vec<(String, Vec<u8>)>> {
    let copies = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/upstream");
    let read = |(name, path): (&str, &str)| {
        let download = || {
            Command::new("curl")
                .args(["-fsSL", "-m", "60", &format!("https://github.com/{path}")])
                .output()
                .ok()
        };
        let body = std::fs::read(copies.join(name))
            .ok()
            .or_else(|| download().filter(|output| output.status.success()).map(|output| output.stdout));
        Some((path.to_owned(), body?))
    };
    let all: Option<Vec<_>> = RELEASED.into_iter().map(read).collect();
    if all.is_none() {
        eprintln!("SKIPPED: the released manifests can be neither read nor downloaded");
    }
    all
}
