//! A request's body reaches the engine with the same meaning, but that a stream asks for its usage.

use bytes::Bytes;
use serde_json::Value;
use weir_relay::api::{prompt, request};

pub fn check(body: &[u8]) -> bool {
    // Media are only looked for in a long body.
    let long = body.repeat(5000 / body.len().max(1) + 1);
    assert!(prompt::bytes(&long) as usize <= long.len());

    let Ok(inspected) = request::inspect(&Bytes::copy_from_slice(body)) else { return false };
    assert_eq!(request::inspect(&inspected.body).unwrap().body, inspected.body);
    let Ok(mut expected) = serde_json::from_slice::<Value>(body) else { return true };
    assert_eq!(inspected.streamed, expected["stream"] == true);
    if inspected.streamed {
        expected["stream_options"]["include_usage"] = true.into();
    }
    assert_eq!(serde_json::from_slice::<Value>(&inspected.body).unwrap(), expected);
    true
}
