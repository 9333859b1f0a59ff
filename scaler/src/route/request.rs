//! What a gateway tells the dispatcher of a request, and what it is told back.

use std::time::Duration;

use weir_protocol::offer::Terms;

use super::fairness::Share;
use super::prefix::Prefix;
use super::split::Lot;

const BYTES_PER_TOKEN: u32 = 4;

pub type RequestId = u64;

/// What routing needs to know of a request.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The price of its priority: among its caller's, it is queued as if it had arrived this much later.
    pub handicap: Duration,
    pub bytes: u32,
    pub streamed: bool,
    /// It runs only on capacity that no other request wants, and a pod may hand it back at any time.
    pub is_flex: bool,
    pub prefix: Prefix,
    /// Its sequences after the first. Each takes a slot of its own.
    pub extra_sequences: u32,
    pub share: Share,
    /// Over all its sequences, if it says.
    pub most_output_tokens: Option<u32>,
    pub lot: Lot,
}

impl Request {
    /// An estimate.
    pub fn prompt_tokens(&self) -> u32 {
        self.bytes.div_ceil(BYTES_PER_TOKEN)
    }
}

/// A request to send to a pod now. The pod may refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment<Address> {
    pub request: RequestId,
    pub pod: Address,
    pub terms: Terms,
}

/// How a pod failed a request before its first token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The engine answered with an error, and would again.
    Error,
    /// The connection broke. The same pod may do better once it has restarted.
    Death,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterFailure {
    /// It is back in the queue.
    Retry,
    /// The request itself may be what breaks engines, so it gets no third.
    TriedTwice,
    /// There is no other pod, or the retry budget is spent.
    GiveUp,
}

/// How a request that was on a pod has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Served,
    /// The engine sent an error after the first token. The request may have caused that.
    Erred,
    /// Its stream broke off after the first token.
    Cut,
    /// Its client has left.
    Abandoned,
}

/// Some requests, and the size of their prompts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrivals {
    pub count: u64,
    pub bytes: u64,
}
