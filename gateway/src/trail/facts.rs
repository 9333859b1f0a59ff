//! What is told of one request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use weir_protocol::offer::Used;

/// Apart from `id`, nothing here is text that a client chose.
pub struct Facts {
    pub id: String,
    pub route: Option<&'static str>,
    pub caller: Option<Arc<str>>,
    /// The alias or the service that it named, if that exists.
    pub model: Option<String>,
    /// These two are the last that it tried.
    pub service: Option<Arc<str>>,
    pub pod: Option<SocketAddr>,
    pub is_streamed: bool,
    pub most_output_tokens: Option<u32>,
    pub arrived: SystemTime,
    pub offered: Option<SystemTime>,
    pub first_token: Option<SystemTime>,
    pub status: Option<u16>,
    pub error: Option<&'static str>,
    /// The message of a refusal.
    pub cause: Option<String>,
    /// False if its client left.
    pub is_complete: bool,
    pub used: Used,
}

impl Facts {
    pub fn new(id: String) -> Self {
        Self {
            id,
            route: None,
            caller: None,
            model: None,
            service: None,
            pod: None,
            is_streamed: false,
            most_output_tokens: None,
            arrived: SystemTime::now(),
            offered: None,
            first_token: None,
            status: None,
            error: None,
            cause: None,
            is_complete: false,
            used: Used::default(),
        }
    }

    /// The code of what went wrong, if anything did.
    pub fn problem(&self) -> Option<&'static str> {
        match self.status {
            _ if self.error.is_some() => self.error,
            Some(400..500) => Some("invalid_request"),
            Some(500..) => Some("engine_failed"),
            _ => (!self.is_complete).then_some("cancelled"),
        }
    }

    /// When it stopped waiting. An offer that brought no answer was part of the wait.
    pub fn wait_ended(&self, ended: SystemTime) -> SystemTime {
        let was_on_pod = self.first_token.is_some() || self.used != Used::default() || self.error.is_none();
        self.offered.filter(|_| was_on_pod).unwrap_or(ended)
    }
}
