//! Following one request: its id, its line in the access log, and its spans. None holds a prompt or an answer.

mod facts;
mod log;
mod spans;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use weir_protocol::error::ApiError;

use self::facts::Facts;
use self::spans::{Exporter, Spans};

pub const ID_HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 128;

/// What is done with each request's facts.
pub struct Trails {
    logs: bool,
    exporter: Option<Exporter>,
}

/// One request's facts, if anybody wants them. They are written when the last clone is dropped.
#[derive(Clone, Default)]
pub struct Trail(Option<Arc<Mutex<Followed>>>);

struct Followed {
    facts: Facts,
    logs: bool,
    spans: Option<Spans>,
}

/// The client's own, so that it matches the logs in front of Weir, unless that could be mistaken in a log.
pub fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_plain = |id: &&[u8]| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte))
    };
    // A copy, since a slice would hold on to the connection's buffer.
    let id = match headers.get(ID_HEADER).map(HeaderValue::as_bytes).filter(is_plain) {
        Some(own) => HeaderValue::from_bytes(own),
        None => {
            let mut id = *b"req_--------------------------------";
            let _ = hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut id[4..]);
            HeaderValue::from_bytes(&id)
        }
    };
    id.unwrap_or(HeaderValue::from_static(""))
}

impl Trails {
    pub fn new(logs: bool) -> anyhow::Result<Self> {
        Ok(Self { logs, exporter: Exporter::from_environment()? })
    }

    pub fn begin(&self, id: &HeaderValue) -> Trail {
        if !self.logs && self.exporter.is_none() {
            return Trail(None);
        }
        let facts = Facts::new(id.to_str().unwrap_or_default().into());
        Trail(Some(Arc::new(Mutex::new(Followed { facts, logs: self.logs, spans: None }))))
    }

    /// Continues the trace in `headers`, and changes them so that the engine's spans come under the gateway's.
    pub fn trace(&self, trail: &Trail, kind: &'static str, headers: &mut HeaderMap) {
        if let (Some(exporter), Some(followed)) = (&self.exporter, &trail.0) {
            let mut followed = followed.lock();
            followed.spans = Some(exporter.begin(&followed.facts, kind, headers));
        }
    }

    /// Sends the spans that are left. It blocks.
    pub fn flush(&self) {
        self.exporter.iter().for_each(Exporter::shut_down);
    }
}

impl Trail {
    pub fn note(&self, change: impl FnOnce(&mut Facts)) {
        if let Some(followed) = &self.0 {
            change(&mut followed.lock().facts);
        }
    }

    pub fn offered(&self, pod: SocketAddr) {
        self.note(|facts| {
            facts.pod = Some(pod);
            facts.offered = Some(SystemTime::now());
        });
    }

    pub fn first_token(&self) {
        self.note(|facts| facts.first_token = Some(SystemTime::now()));
    }

    pub fn refused(&self, error: &ApiError) {
        self.ended(Some(error.code));
        // Any other message may name what the client sent.
        if matches!(error.status, 401 | 429 | 503) {
            self.note(|facts| facts.cause = Some(error.message.clone()));
        }
    }

    /// Its client has had all that it will get. `error` is a code.
    pub fn ended(&self, error: Option<&'static str>) {
        self.note(|facts| {
            facts.is_complete = true;
            facts.error = facts.error.or(error);
        });
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        let ended = SystemTime::now();
        if self.logs {
            log::write(&self.facts, ended, self.spans.as_ref().map(Spans::trace_id));
        }
        if let Some(spans) = self.spans.take() {
            spans.end(&self.facts, ended);
        }
    }
}
