//! The failures that several steps of a fetch share.

use std::io;

use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

pub fn failed(activity: &str, error: impl Into<anyhow::Error>) -> Failure {
    Failure::new(Reason::DownloadFailed, format!("{activity}: {:#}", error.into()))
}

pub fn unwritable(error: io::Error) -> Failure {
    let mut failure = failed("Cannot write the model to its volume", error);
    failure.message += ". Check its free space, and that the pod's user may write to it.";
    failure
}

pub fn invalid_spec(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}
