//! Small servers in the lab's network, at 192.0.2.1. Each ends with the test's process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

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
