//! A scripted HTTP server on loopback, for tests.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

#[derive(Clone, Debug)]
pub enum Reply {
    /// These bytes, and then the connection is closed.
    Raw(String),
    Reset,
    /// The connection stays open and nothing comes.
    Silence,
}

impl Reply {
    pub fn new(status: u16, headers: &str, body: &str) -> Self {
        Self::Raw(format!(
            "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    pub fn ok(body: &str) -> Self {
        Self::new(200, "", body)
    }
}

pub struct StandIn {
    /// `127.0.0.1:PORT`
    pub host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl StandIn {
    /// Gives one reply to each request, and the last one from then on.
    pub fn start(replies: impl Into<Vec<Reply>>) -> Self {
        Self::start_after(Duration::ZERO, replies)
    }

    /// Refuses connections until `delay` has passed.
    pub fn start_after(delay: Duration, replies: impl Into<Vec<Reply>>) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let stand_in = Self { host: socket.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (replies, requests) = (replies.into(), stand_in.requests.clone());
        if delay.is_zero() {
            tokio::spawn(serve(socket.listen(16).unwrap(), replies, requests));
        } else {
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                serve(socket.listen(16).unwrap(), replies, requests).await;
            });
        }
        stand_in
    }

    /// The text of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

async fn serve(listener: TcpListener, replies: Vec<Reply>, requests: Arc<Mutex<Vec<String>>>) {
    let mut held = Vec::new();
    for reply in replies.iter().chain(std::iter::repeat(&replies[replies.len() - 1])) {
        let (mut stream, _) = listener.accept().await.unwrap();
        let request = read_request(&mut stream).await;
        requests.lock().unwrap().push(request);
        match reply {
            // The client may hang up on a reply that is too large.
            Reply::Raw(text) => drop(stream.write_all(text.as_bytes()).await),
            Reply::Reset => stream.set_zero_linger().unwrap(),
            Reply::Silence => held.push(stream),
        }
    }
}

async fn read_request(stream: &mut TcpStream) -> String {
    let mut reader = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request).await.unwrap_or(0) > 0 {}
    let length = request.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request).await.unwrap();
    request
}
