//! Recognises why an engine crashed from the end of its log. The log may hold prompts, so none of it is repeated.

/// A cause, and the phrases by which engines tell of it.
struct Cause {
    /// In lower case.
    signs: &'static [&'static str],
    advice: &'static str,
}

/// A shortage of memory comes first, since it also makes a model fail to load.
const CAUSES: [Cause; 5] = [
    Cause {
        signs: &["out of memory", "outofmemoryerror", "failed to allocate", "no available memory for the cache"],
        advice: "It ran out of memory, or of GPU memory. Lower engine.slots or engine.contextLength.",
    },
    Cause {
        signs: &["unexpected argument", "unrecognized arguments", "error: invalid argument"],
        advice: "It does not know one of its arguments. Check engine.args.",
    },
    Cause {
        signs: &["no cuda-capable device", "found no nvidia driver", "driver version is insufficient"],
        advice: "It found no GPU that it can use. Check engine.resources and the node's driver.",
    },
    Cause {
        signs: &["failed to load model", "error loading model"],
        advice: "It could not load the model. Check that this engine supports model.source.",
    },
    Cause {
        signs: &["cannot start ", "exec format error", "illegal instruction"],
        advice: "Its program is missing, or cannot run on this node. Check engine.command and engine.image.",
    },
];

pub fn recognise(log: &str) -> Option<&'static str> {
    let log = log.to_lowercase();
    let cause = CAUSES.iter().find(|cause| cause.signs.iter().any(|sign| log.contains(sign)))?;
    Some(cause.advice)
}
