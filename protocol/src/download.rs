//! How far a pod's download has come. `fetch` serves it on the admin port until the sidecar takes that over.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

pub const ROUTE: &str = "/download";
/// A pin names the version of a source that one revision's pods all get. A fetch that has succeeded writes this and its
/// pin as its termination message.
pub const PIN_PREFIX: &str = "pin: ";
/// What the operator gives a pod in place of a pin, while no pod of its revision has found one.
pub const UNPINNED: &str = "none";
pub const MAX_PIN_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Download {
    pub received_bytes: u64,
    pub total_bytes: Option<u64>,
    pub pause: Option<Pause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pause {
    /// Another pod is filling the same cache.
    OtherPod,
    RateLimit,
    #[serde(other)]
    Retry,
}

impl fmt::Display for Download {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pause = match self.pause {
            Some(Pause::OtherPod) => return write!(formatter, "Waiting for another pod to download the model."),
            Some(Pause::RateLimit) => " The server has asked for a pause.",
            Some(Pause::Retry) => " The connection broke, and will be tried again.",
            None => "",
        };
        match self.total_bytes.filter(|&total| total > 0 && total >= self.received_bytes) {
            Some(total) => {
                let percent = u128::from(self.received_bytes) * 100 / u128::from(total);
                write!(formatter, "Downloading the model: {percent}% of {}.{pause}", ByteSize(total))
            }
            None => write!(formatter, "Downloading the model: {} so far.{pause}", ByteSize(self.received_bytes)),
        }
    }
}
