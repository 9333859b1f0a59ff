//! Answers and events that have OpenAI's `choices` and `usage`, which several formats share.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::answer::{Outcome, Reading, Usage};
use super::errors::ErrorKind;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    prompt_tokens: u32,
    completion_tokens: Option<u32>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    timings: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

impl<'a> Choice<'a> {
    fn outputs(&self) -> impl Iterator<Item = &'a RawValue> {
        let delta = self
            .delta
            .iter()
            .flat_map(|delta| [delta.content, delta.reasoning_content, delta.reasoning, delta.tool_calls]);
        delta.chain([self.text]).flatten().filter(|value| !matches!(value.get(), r#""""# | "[]"))
    }

    fn outcome(&self) -> Option<Outcome> {
        // Some engines write "" where OpenAI writes null.
        serde_json::from_str(self.finish_reason.filter(|reason| reason.get() != r#""""#)?.get()).ok()
    }
}

pub fn usage(raw: &RawValue) -> Option<Usage> {
    let counts: Counts = serde_json::from_str(raw.get()).ok()?;
    Some(Usage {
        prompt_tokens: counts.prompt_tokens,
        cached_tokens: counts.prompt_tokens_details.and_then(|details| details.cached_tokens).unwrap_or(0),
        generated_tokens: counts.completion_tokens.unwrap_or(0),
    })
}

pub fn read(text: &str) -> Reading<'_> {
    let Ok(answer) = serde_json::from_str::<Answer<'_>>(text) else { return Reading::default() };
    let choices = answer.choices.unwrap_or_default();
    let outcome = answer.error.map(|_| Outcome::Error).or_else(|| choices.iter().find_map(Choice::outcome));
    let error_kind = || answer.error.map_or(ErrorKind::Failed, |error| ErrorKind::of_event(error.get()));
    let says_no_more = choices.len() == 1 && outcome.is_none() && answer.usage.is_none() && answer.timings.is_none();
    let first_output = choices.first().and_then(|choice| choice.outputs().next());
    Reading {
        lone_text: first_output.filter(|output| says_no_more && output.get().starts_with('"')),
        choices: choices.len(),
        outputs: choices.iter().map(|choice| u32::from(choice.outputs().next().is_some())).sum(),
        outcome,
        error: (outcome == Some(Outcome::Error)).then(error_kind),
        usage: answer.usage.and_then(|raw| Some((usage(raw)?, raw))),
        id: answer.id.map(|id| id.get().trim_matches('"')),
        timings: answer.timings.and_then(|raw| serde_json::from_str(raw.get()).ok()),
        is_last: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_and_empty_deltas_are_not_output() {
        for (choice, outputs) in [
            (r#"{"delta":{"role":"assistant","content":null}}"#, 0),
            (r#"{"delta":{"content":"","tool_calls":[]}}"#, 0),
            (r#"{"text":""}"#, 0),
            (r#"{"delta":{"content":"\n"}}"#, 1),
            (r#"{"delta":{"reasoning_content":"so"}}"#, 1),
            (r#"{"delta":{"tool_calls":[{"index":0}]}}"#, 1),
            (r#"{"text":"a"},{"text":"b"}"#, 2),
        ] {
            assert_eq!(read(&format!(r#"{{"choices":[{choice}]}}"#)).outputs, outputs, "{choice}");
        }
    }

    #[test]
    fn finish_reasons_map_to_a_fixed_set() {
        for (reason, outcome) in [
            ("null", None),
            (r#""""#, None),
            (r#""length""#, Some(Outcome::Length)),
            (r#""eos_token""#, Some(Outcome::Stop)),
            (r#""rejected""#, Some(Outcome::Other)),
        ] {
            assert_eq!(read(&format!(r#"{{"choices":[{{"finish_reason":{reason}}}]}}"#)).outcome, outcome);
        }
        assert_eq!(read(r#"{"error":{"message":"x"}}"#).outcome, Some(Outcome::Error));
    }
}
