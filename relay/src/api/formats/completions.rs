//! OpenAI's plain completions.

use http::HeaderMap;
use serde::de::IgnoredAny;
use weir_protocol::error::ApiError;

use crate::api::format::Format;
use crate::api::request::Asked;

pub struct Completions;

impl Format for Completions {
    fn label(&self) -> &'static str {
        "completion"
    }

    fn route(&self) -> &'static str {
        "/v1/completions"
    }

    fn read_request<'a>(&self, _: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        let (mut asked, fields) = Asked::of_choices(body)?;
        let prompt = fields.text("prompt");
        asked.prefix[0] = prompt;
        asked.sequences.prompts = prompt.and_then(listed_prompts).unwrap_or(1);
        Ok(asked)
    }
}

/// `None` for one prompt, which a list of token ids is too.
fn listed_prompts(prompt: &str) -> Option<u32> {
    if !prompt.strip_prefix('[')?.trim_start().starts_with(['"', '[']) {
        return None;
    }
    serde_json::from_str::<Vec<IgnoredAny>>(prompt).ok()?.len().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_answer_to_each_prompt_is_a_sequence() {
        for (fields, expected) in [
            (r#""prompt": "a", "n": null"#, 1),
            (r#""prompt": [1, 2, 3], "n": 0"#, 1),
            (r#""prompt": [ [1], [2] ], "n": 2.0"#, 4),
            (r#""prompt": ["a", "b", "c"], "n": "2", "best_of": 5"#, 15),
            (r#""prompt": ["a", "b"], "n": 1e99"#, u32::MAX),
        ] {
            let body = format!("{{{fields}}}");
            assert_eq!(
                Completions.read_request(&HeaderMap::new(), body.as_bytes()).unwrap().sequences.count(),
                expected
            );
        }
    }
}
