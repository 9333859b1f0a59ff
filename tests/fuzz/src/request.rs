//! A request's body reaches the engine with the same meaning, but that a stream asks for its usage.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::Value;
use weir_relay::api::format::Format;
use weir_relay::api::formats::FORMATS;
use weir_relay::api::prompt;

pub fn check(body: &[u8]) -> bool {
    // Media are only looked for in a long body.
    let long = body.repeat(5000 / body.len().max(1) + 1);
    assert!(prompt::bytes(&long) as usize <= long.len());
    FORMATS.iter().filter(|&&format| check_as(format, body)).count() > 0
}

fn check_as(format: &dyn Format, body: &[u8]) -> bool {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, "multipart/form-data; boundary=b".parse().unwrap())]);
    let Ok(asked) = format.read_request(&headers, body) else { return false };
    assert!(asked.sequences.count() > 0);
    let Some(edit) = asked.usage_edit else { return true };
    let edited = edit.apply(body);
    assert!(asked.streamed && format.read_request(&headers, &edited).is_ok_and(|again| again.usage_edit.is_none()));
    if let Ok(mut expected) = serde_json::from_slice::<Value>(body) {
        expected["stream_options"]["include_usage"] = true.into();
        assert_eq!(serde_json::from_slice::<Value>(&edited).unwrap(), expected);
    }
    true
}
