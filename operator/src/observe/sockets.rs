//! Polls one route on one service's pods, over bare sockets. An HTTP client takes 30 kB of buffers for each pod,
//! which is more than all else that is kept of it.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use weir_protocol::pod::ADMIN_PORT;
use weir_protocol::report;

/// A pod that hangs holds back its own service's decision by this much, and no other service's.
pub const POLL_TIMEOUT: Duration = Duration::from_millis(900);
const POLLS_AT_ONCE: usize = 128;
/// Room for a report with a GPU or two.
const USUAL_BYTES: usize = 2048;

/// Reads the body of an answer.
type Parser<A> = fn(&[u8]) -> anyhow::Result<A>;

#[derive(Default)]
pub struct Sockets(HashMap<IpAddr, TcpStream>);

impl Sockets {
    /// By each pod's name, its answer if one came.
    pub async fn poll<A>(
        &mut self,
        pods: BTreeMap<String, IpAddr>,
        route: &'static str,
        parse: Parser<A>,
    ) -> BTreeMap<String, Option<A>> {
        let mut kept = std::mem::take(&mut self.0);
        let polls = stream::iter(pods).map(|(pod, ip)| {
            let asked = timeout(POLL_TIMEOUT, read(kept.remove(&ip), SocketAddr::new(ip, ADMIN_PORT), route, parse));
            // Boxed, since a kept socket's waker holds on to the place of this future until the next poll.
            Box::pin(async move { (pod, ip, asked.await.map_err(anyhow::Error::from).flatten()) })
        });
        let mut polls = polls.buffer_unordered(POLLS_AT_ONCE);
        let mut answers = BTreeMap::new();
        while let Some((pod, ip, outcome)) = polls.next().await {
            match outcome {
                Ok((socket, answer)) => {
                    self.0.insert(ip, socket);
                    answers.insert(pod, Some(answer));
                }
                Err(error) => {
                    tracing::debug!(pod, route, "no answer: {error:#}");
                    answers.insert(pod, None);
                }
            }
        }
        answers
    }
}

/// A kept socket may have been closed, as by a restart.
async fn read<A>(
    kept: Option<TcpStream>,
    address: SocketAddr,
    route: &str,
    parse: Parser<A>,
) -> anyhow::Result<(TcpStream, A)> {
    if let Some(mut socket) = kept
        && let Ok(answer) = ask(&mut socket, address, route, parse).await
    {
        return Ok((socket, answer));
    }
    let mut socket = TcpStream::connect(address).await?;
    let answer = ask(&mut socket, address, route, parse).await?;
    Ok((socket, answer))
}

async fn ask<A>(socket: &mut TcpStream, address: SocketAddr, route: &str, parse: Parser<A>) -> anyhow::Result<A> {
    socket.write_all(format!("GET {route} HTTP/1.1\r\nhost: {address}\r\n\r\n").as_bytes()).await?;
    let mut limited = socket.take(report::MAX_BYTES as u64);
    let mut answer = Vec::with_capacity(USUAL_BYTES);
    loop {
        ensure!(limited.read_buf(&mut answer).await? > 0, "the answer is cut short or too long");
        if let Some(body) = whole_body(&answer)? {
            return parse(body);
        }
    }
}

/// `None` while more is to come. A pod always tells the length.
fn whole_body(answer: &[u8]) -> anyhow::Result<Option<&[u8]>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(answer)? else { return Ok(None) };
    ensure!(head.code == Some(200), "it answered {}", head.code.unwrap_or_default());
    let length = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    Ok(answer[start..].get(..str::from_utf8(length.context("the answer has no length")?.value)?.parse()?))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_socket_is_kept_until_the_pod_closes_it() {
        let (listener, report) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), crate::testing::report(3));
        let (address, body) = (listener.local_addr().unwrap(), serde_json::to_string(&report).unwrap());
        tokio::spawn(async move {
            for answers in [2, 1] {
                let (mut socket, _) = listener.accept().await.unwrap();
                for _ in 0..answers {
                    assert!(socket.read(&mut [0; 999]).await.unwrap() > 0);
                    let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                    socket.write_all(answer.as_bytes()).await.unwrap();
                }
            }
        });
        let (mut kept, mut ends) = (None, Vec::new());
        for _ in 0..3 {
            let (socket, read) = read(kept, address, "/", |body| Ok(report::LoadReport::parse(body)?)).await.unwrap();
            assert_eq!(read, report);
            ends.push(socket.local_addr().unwrap());
            kept = Some(socket);
        }
        assert!(ends[0] == ends[1] && ends[1] != ends[2]);
    }

    #[test]
    fn an_answer_counts_only_when_it_is_whole_and_a_success() {
        let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}";
        assert!((0..answer.len()).all(|length| whole_body(&answer[..length]).unwrap().is_none()));
        assert_eq!(whole_body(answer).unwrap(), Some(&b"{}"[..]));
        for wrong in ["HTTP/1.1 503 No\r\ncontent-length: 0\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n{}", "SSH-2.0\r\n"] {
            assert!(whole_body(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
