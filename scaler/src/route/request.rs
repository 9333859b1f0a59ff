//! What a gateway tells the dispatcher of a request, and what it is told back.

use std::time::Duration;

use weir_protocol::offer::Terms;

use super::prefix::Prefix;

pub type RequestId = u64;

/// What routing needs to know of a request.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The price of its priority: it is queued as if it had arrived this much later.
    pub handicap: Duration,
    pub bytes: u32,
    pub streamed: bool,
    pub prefix: Prefix,
}

/// A request to send to a pod now. The pod may refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer<Address> {
    pub request: RequestId,
    pub pod: Address,
    pub terms: Terms,
}
