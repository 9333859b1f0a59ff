//! The ways of scaling and routing that can be compared.

use crate::peers::Peer;

/// How a request gets to a replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    /// Each request goes at once to the replica with the fewest in flight, and waits there.
    FewestInFlight,
    Gateway,
}

/// An autoscaler with its settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    /// With `None`, the headroom tunes itself.
    Weir {
        headroom: Option<f64>,
    },
    Static {
        replicas: u32,
    },
    /// `target` is requests in flight for each replica. `slowness` multiplies the peer's windows and delays.
    Peer {
        peer: Peer,
        target: f64,
        slowness: f64,
        routing: Routing,
    },
}

impl Contender {
    /// A peer with its own timing and routing.
    pub fn of_peer(peer: Peer, target: f64) -> Self {
        Self::Peer { peer, target, slowness: 1.0, routing: Routing::FewestInFlight }
    }
}
