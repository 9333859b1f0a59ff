//! The fields of OpenAI, vLLM and llama-server that would change an answer and that this engine lacks.
//! Each is refused by its name, unless its value is the one that changes nothing.

use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::fields::Fields;

const LEAVE_OUT: &str = "Leave it out.";

/// These change nothing when they are 0, false or empty.
const OFF_WHEN_EMPTY: [(&[&str], &str); 14] = [
    (&["functions"], "Use `tools`."),
    (&["audio"], "It writes only text."),
    (&["grammar", "guided_grammar", "structural_tag"], "Use `response_format`, `guided_regex` or `guided_choice`."),
    (&["allowed_token_ids", "bad_words"], "Use `logit_bias`."),
    (&["use_beam_search"], "Use `best_of`."),
    (&["n_probs", "post_sampling_probs", "prompt_logprobs", "logprob_token_ids"], "Use `logprobs`."),
    (&["chat_template"], "It uses the model's own."),
    (&["lora"], "It serves no adapters."),
    (&["truncate_prompt_tokens"], "Shorten the input yourself."),
    (&["mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range"], "Use `top_p`, `min_p` and the penalties."),
    (&["return_tokens", "return_token_ids", "return_tokens_as_token_ids", "return_token_offsets"], "Use /tokenize."),
    (&["suffix", "prompt_embeds", "n_indent", "logits_processors", "repetition_detection", "watermarking"], LEAVE_OUT),
    (&["generation_prompt", "preserved_tokens"], LEAVE_OUT),
    (&["reasoning_budget_message", "response_fields", "return_prompt_text", "guided_whitespace_pattern"], LEAVE_OUT),
];

pub fn refuse(fields: &mut Fields) -> Result<(), ApiError> {
    let empty = [json!(0), json!(false), json!(""), json!([]), json!({})];
    for (names, advice) in OFF_WHEN_EMPTY {
        names.iter().try_for_each(|name| fields.refuse(name, &empty, advice))?;
    }
    let others: [(&str, &[Value], &str); 14] = [
        ("function_call", &[json!("none"), json!("auto")], "Use `tool_choice`."),
        ("modalities", &[json!(["text"]), json!([])], "It writes only text."),
        ("web_search_options", &[], LEAVE_OUT),
        ("moderation", &[], LEAVE_OUT),
        ("verbosity", &[json!("medium")], "Ask for it in a message."),
        ("typical_p", &[json!(1)], LEAVE_OUT),
        ("tfs_z", &[json!(1)], LEAVE_OUT),
        ("length_penalty", &[json!(1)], LEAVE_OUT),
        ("top_n_sigma", &[json!(-1), json!(0)], LEAVE_OUT),
        ("adaptive_target", &[json!(-1)], LEAVE_OUT),
        ("min_keep", &[json!(0), json!(1)], LEAVE_OUT),
        ("samplers", &[], "Its order is `top_k`, `temperature`, `top_p`, `min_p`."),
        ("t_max_prompt_ms", &[json!(-1), json!(0)], LEAVE_OUT),
        ("t_max_predict_ms", &[json!(-1), json!(0)], "Use `max_tokens`."),
    ];
    others.into_iter().try_for_each(|(name, harmless, advice)| fields.refuse(name, harmless, advice))
}
