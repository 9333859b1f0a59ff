//! What a request says about the choice of its tokens.

use crate::vocabulary::Token;

#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    pub top_p: f32,
    /// 0 is no limit.
    pub top_k: usize,
    pub min_p: f32,
    /// These two count the answer's tokens only.
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    /// Weakens each of the last `repetition_window` tokens, the prompt's too.
    pub repetition_penalty: f32,
    pub repetition_window: usize,
    pub bias: Vec<(Token, f32)>,
    pub seed: u64,
    pub ignore_eos: bool,
    /// No token ends the answer before it has so many.
    pub min_tokens: u32,
    /// They end it, as the model's own do.
    pub stop_tokens: Vec<Token>,
    /// With it, each token comes with its log probability and so many alternatives.
    pub top_logprobs: Option<usize>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_p: 1.0,
            top_k: 0,
            min_p: 0.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            repetition_penalty: 1.0,
            repetition_window: 0,
            bias: Vec::new(),
            seed: 0,
            ignore_eos: false,
            min_tokens: 0,
            stop_tokens: Vec::new(),
            top_logprobs: None,
        }
    }
}
