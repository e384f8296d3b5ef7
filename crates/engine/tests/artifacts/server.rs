//! A scripted HTTP server.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

pub struct Server {
    /// Host and port.
    pub address: String,
    requests: Arc<AtomicUsize>,
}

pub struct Request {
    pub target: String,
    pub authorization: Option<String>,
}

impl Server {
    /// `script` returns the whole response as it goes over the wire.
    pub async fn start(script: impl Fn(Request) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (mut lines, mut head) = (BufReader::new(&mut stream).lines(), Vec::new());
                while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
                    head.push(line);
                }
                requests.fetch_add(1, SeqCst);
                let response = script(Request {
                    target: head[0].split(' ').nth(1).unwrap().into(),
                    authorization: head
                        .iter()
                        .find_map(|line| line.strip_prefix("authorization: "))
                        .map(Into::into),
                });
                stream.write_all(response.as_bytes()).await.unwrap();
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }
}

pub fn response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

pub fn redirect(location: &str) -> String {
    format!("HTTP/1.1 307 X\r\nconnection: close\r\nlocation: {location}\r\ncontent-length: 0\r\n\r\n")
}
