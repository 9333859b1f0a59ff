//! The public traces. They are not in the repository; `docs/benchmarks.md` says where to get them.

use std::path::Path;

use weir_cli::trace::{self, Trace};

/// A name and a file.
pub type Source = (&'static str, &'static str);

pub const CONVERSATION: Source = ("Azure conversation", "AzureLLMInferenceTrace_conv.csv");
pub const MOONCAKE: Source = ("Mooncake", "conversation_trace.jsonl");
pub const ALL: [Source; 5] = [
    CONVERSATION,
    ("Azure code", "AzureLLMInferenceTrace_code.csv"),
    MOONCAKE,
    ("ServeGen large", "servegen-large.csv"),
    ("ServeGen R1", "servegen-r1.csv"),
];

pub fn first_ten_minutes(folder: &Path, (_, file): Source) -> anyhow::Result<Trace> {
    let mut trace = trace::read(&folder.join(file))?;
    trace.arrivals.retain(|arrival| arrival.seconds < 600.0);
    Ok(trace)
}
