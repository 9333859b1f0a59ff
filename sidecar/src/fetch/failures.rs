//! The failures that several steps of a fetch share.

use std::io;

use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::is_contained;
use weir_protocol::text::one_line;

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

/// For a server that was not reached, or broke off. A URL in the error may hold credentials in its query.
pub fn broken(shown: &str, error: impl Into<anyhow::Error>) -> Failure {
    let cause = error.into().root_cause().to_string();
    let words: Vec<_> = cause.split(' ').map(|word| word.split('?').next().unwrap_or(word)).collect();
    let advice = match cause.contains("UnknownIssuer") {
        true => "If it has a private CA, set hub.caConfigMap in Weir's chart.",
        false => "Check that pods can reach it, or set hub.proxy in Weir's chart.",
    };
    Failure::new(
        Reason::DownloadFailed,
        format!("Cannot download {shown}: {}. {advice}", one_line(&words.join(" "), 200)),
    )
}

/// A name from a server, if it stays within the model's folder.
pub fn contained(name: &str) -> Result<&str, Failure> {
    let message = || format!("The source has the unsafe file name {:?}. Use another source.", one_line(name, 200));
    is_contained(name).then_some(name).ok_or_else(|| Failure::new(Reason::InvalidModel, message()))
}
