//! One service's queue in a gateway: which request goes next, and to which pod.

mod dispatcher;
mod pod;
mod prefix;
mod request;

pub use dispatcher::{Dispatcher, RECHECK_PERIOD, Rules};
pub use prefix::Prefix;
pub use request::{Offer, Request, RequestId};
