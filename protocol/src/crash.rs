//! Recognises why an engine crashed from its log. The log may hold prompts, so none of it is repeated.

/// The more telling sorts first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause(usize);

/// A cause, and the phrases by which engines tell of it.
struct Description {
    /// In lower case.
    signs: &'static [&'static str],
    advice: &'static str,
}

/// A shortage of memory comes first, since it also makes a model fail to load.
const CAUSES: &[Description] = &[
    Description {
        signs: &["larger than the available kv cache", "greater than the derived max_model_len"],
        advice: "Its context is longer than the model or its GPU memory allows. Lower or remove engine.contextLength.",
    },
    Description {
        signs: &["is larger than max_num_batched_tokens"],
        advice: "One image or sound does not fit in its batch. Raise engine.slots, or --max-num-batched-tokens in engine.args.",
    },
    Description {
        signs: &["less than desired gpu memory utilization"],
        advice: "Something else holds part of its GPU. Free it, or lower --gpu-memory-utilization in engine.args.",
    },
    Description {
        signs: &["out of memory", "outofmemoryerror", "failed to allocate", "no available memory for the cache"],
        advice: "It ran out of memory, or of GPU memory. Lower engine.slots or engine.contextLength.",
    },
    Description {
        signs: &["unexpected argument", "unrecognized arguments", "error: invalid argument"],
        advice: "It does not know one of its arguments. Check engine.args.",
    },
    Description {
        signs: &["invalid tool call parser", "invalid reasoning parser", "reasoning parser '"],
        advice: "It does not know its parser. Check engine.toolParser and engine.reasoningParser.",
    },
    Description {
        signs: &["must be divisible by tensor parallel size"],
        advice: "The model cannot be split over this many GPUs. Their number must divide its attention heads.",
    },
    Description {
        signs: &["contains custom code which must be executed"],
        advice: "The model brings code of its own. If you trust that, add --trust-remote-code to engine.args.",
    },
    Description {
        signs: &["are not supported for now", "does not recognize this architecture"],
        advice: "It does not support this kind of model. A newer engine.image may.",
    },
    Description {
        signs: &[
            "no cuda-capable device",
            "found no nvidia driver",
            "driver version is insufficient",
            "failed to infer device type",
        ],
        advice: "It found no GPU that it can use. Check engine.resources and the node's driver.",
    },
    Description {
        signs: &[
            "failed to load model",
            "error loading model",
            "invalid repository id or local directory",
            "cannot find any model weights",
        ],
        advice: "It could not load the model. Check that this engine supports model.source.",
    },
    Description {
        signs: &["cannot start ", "exec format error", "illegal instruction"],
        advice: "Its program is missing, or cannot run on this node. Check engine.command and engine.image.",
    },
];

pub fn recognise(log: &str) -> Option<Cause> {
    let log = log.to_lowercase();
    CAUSES.iter().position(|cause| cause.signs.iter().any(|sign| log.contains(sign))).map(Cause)
}

pub fn message(container: &str, exit_code: i32, cause: Option<&Cause>) -> String {
    let advice = cause.map(|cause| format!(" {}", CAUSES[cause.0].advice)).unwrap_or_default();
    format!(
        "The {container} container exited with code {exit_code}.{advice} See `kubectl logs --previous -c {container}`."
    )
}
