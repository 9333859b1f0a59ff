//! One service's queue in a gateway: which request goes next, and to which pod.

mod accrual;
mod alarm;
mod choice;
mod dispatcher;
mod entry;
mod fairness;
mod handicap;
mod lane;
mod pod;
mod prefix;
mod request;
mod retries;
mod split;
mod waiting;

pub use dispatcher::{Dispatcher, RECHECK_PERIOD, Rules};
pub use fairness::{Charge, Fairness, Share};
pub use prefix::Prefix;
pub use request::{AfterFailure, Arrivals, Assignment, Ending, Fault, Request, RequestId};
pub use split::{Lot, Side, Split};
