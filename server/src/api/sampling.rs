//! The fields that say how tokens are chosen.

use serde_json::Value;
use weir_protocol::error::ApiError;

use super::fields::{Fields, must_be};
use super::input::known;
use crate::sampling::settings::Sampling;
use crate::vocabulary::{Token, Vocabulary};

const MAX_TOP_LOGPROBS: usize = 20;
const MAX_STOP_TOKENS: usize = 64;
/// llama-server's default for `repeat_last_n`.
const REPEAT_WINDOW: i32 = 64;

/// On the text route, `logprobs` may be a count.
pub fn parse(fields: &mut Fields, is_text: bool, vocabulary: &Vocabulary) -> Result<Sampling, ApiError> {
    // vLLM's name covers the whole text, and llama-server's only its end.
    let window = fields.number("repeat_last_n", -1..=i32::MAX)?.unwrap_or(REPEAT_WINDOW);
    let whole = fields.number("repetition_penalty", 0.001..=100.0)?.map(|penalty| (penalty, usize::MAX));
    let recent =
        fields.number("repeat_penalty", 0.001..=100.0)?.map(|it| (it, window.try_into().unwrap_or(usize::MAX)));
    let (repetition_penalty, repetition_window) = whole.or(recent).filter(|&(it, _)| it != 1.0).unwrap_or((1.0, 0));
    // For vLLM and llama-server, -1 is no seed.
    let seed = fields.number("seed", i64::MIN.into()..=i128::from(u64::MAX))?.filter(|&seed| seed != -1);
    Ok(Sampling {
        temperature: fields.number("temperature", 0.0..=1000.0)?.unwrap_or(1.0),
        top_p: fields.number("top_p", 0.0..=1.0)?.unwrap_or(1.0),
        top_k: fields.number("top_k", -1..=i64::MAX)?.unwrap_or(0).max(0) as usize,
        min_p: fields.number("min_p", 0.0..=1.0)?.unwrap_or(0.0),
        frequency_penalty: fields.number("frequency_penalty", -100.0..=100.0)?.unwrap_or(0.0),
        presence_penalty: fields.number("presence_penalty", -100.0..=100.0)?.unwrap_or(0.0),
        repetition_penalty,
        repetition_window,
        bias: bias(&fields.value("logit_bias"), vocabulary)?,
        seed: seed.map_or_else(|| fastrand::u64(..), |seed| seed as u64),
        ignore_eos: fields.flag("ignore_eos", false)?,
        min_tokens: fields.number("min_tokens", 0..=u32::MAX)?.unwrap_or(0),
        stop_tokens: stop_tokens(fields, vocabulary)?,
        top_logprobs: top_logprobs(fields, is_text)?,
    })
}

/// An object, or llama-server's list of pairs. There `false` forbids a token.
fn bias(bias: &Value, vocabulary: &Vocabulary) -> Result<Vec<(Token, f32)>, ApiError> {
    let entry = |token: Option<i64>, bias: &Value| {
        let token = Token::try_from(token?).ok().filter(|&token| vocabulary.has(token))?;
        Some((token, if *bias == false { f32::NEG_INFINITY } else { bias.as_f64()?.clamp(-1e9, 1e9) as f32 }))
    };
    let entries = match bias {
        Value::Null => Some(Vec::new()),
        Value::Object(entries) => entries.iter().map(|(token, bias)| entry(token.parse().ok(), bias)).collect(),
        Value::Array(pairs) => pairs.iter().map(|pair| entry(pair[0].as_i64(), &pair[1])).collect(),
        _ => None,
    };
    let size = vocabulary.pieces.len();
    let entries: Option<Vec<_>> = entries.filter(|entries: &Vec<_>| entries.len() <= size);
    entries.ok_or_else(|| must_be("logit_bias", format_args!("an object from tokens below {size} to numbers")))
}

fn stop_tokens(fields: &mut Fields, vocabulary: &Vocabulary) -> Result<Vec<Token>, ApiError> {
    let expected = format!("a list of at most {MAX_STOP_TOKENS} tokens");
    let tokens: Vec<Token> = fields.take("stop_token_ids", &expected)?.unwrap_or_default();
    if tokens.len() > MAX_STOP_TOKENS {
        return Err(must_be("stop_token_ids", expected));
    }
    known(tokens, "stop_token_ids", vocabulary)
}

fn top_logprobs(fields: &mut Fields, is_text: bool) -> Result<Option<usize>, ApiError> {
    let alternatives = fields.number("top_logprobs", 0..=MAX_TOP_LOGPROBS)?.unwrap_or(0);
    if is_text && fields.peek("logprobs").is_number() {
        return fields.number("logprobs", 0..=MAX_TOP_LOGPROBS);
    }
    match fields.flag("logprobs", false)? {
        true => Ok(Some(alternatives)),
        false if alternatives == 0 => Ok(None),
        false => Err(ApiError::invalid_field("top_logprobs", "needs `logprobs`.")),
    }
}
