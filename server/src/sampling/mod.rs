//! From a row of logits to the next token: bias, penalties, the answer's form, and then the draw.

mod choose;
pub mod constraint;
pub mod nesting;
pub mod settings;
pub mod thoughts;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use weir_protocol::error::ApiError;

use crate::vocabulary::{Token, Vocabulary};
use choose::{choose, log_total, mix, top};
use constraint::Constraint;
use settings::Sampling;

/// The model's own log probabilities, before any setting of the request.
#[derive(Debug, PartialEq)]
pub struct Scores {
    pub chosen: (Token, f32),
    pub top: Vec<(Token, f32)>,
}

pub struct Sampler {
    settings: Arc<Sampling>,
    noise: u64,
    constraint: Constraint,
    generated: u32,
    counts: HashMap<Token, u32>,
    adjusted: Vec<f32>,
}

impl Sampler {
    pub fn new(settings: Arc<Sampling>, choice: usize, constraint: Constraint) -> Self {
        let noise = mix(mix(settings.seed) ^ choice as u64);
        Self { settings, noise, constraint, generated: 0, counts: HashMap::new(), adjusted: Vec::new() }
    }

    pub fn next(
        &mut self,
        logits: &[f32],
        history: &[Token],
        vocabulary: &Vocabulary,
    ) -> Result<(Token, Option<Scores>), ApiError> {
        self.adjust(logits, history);
        let is_too_early = self.generated < self.settings.min_tokens;
        let ends = vocabulary.ends.iter().filter(|_| is_too_early || self.settings.ignore_eos);
        let stops = self.settings.stop_tokens.iter().filter(|_| is_too_early);
        for &token in ends.chain(stops).chain(&vocabulary.suppressed) {
            self.adjusted[token as usize] = f32::NEG_INFINITY;
        }
        let noise = mix(self.noise ^ history.len() as u64);
        let token = self.constraint.next(&mut self.adjusted, vocabulary, |logits| {
            let token = choose(logits, &self.settings, noise).map(|index| index as Token);
            token.ok_or_else(|| ApiError::new(500, "engine_failed", "The model gave no token a finite probability."))
        })?;
        self.generated += 1;
        if self.settings.frequency_penalty != 0.0 || self.settings.presence_penalty != 0.0 {
            *self.counts.entry(token).or_default() += 1;
        }
        let scores = self.settings.top_logprobs.map(|count| {
            let total = log_total(logits);
            let top = top(logits, count).into_iter().map(|(logit, token)| (token as Token, logit - total));
            Scores { chosen: (token, logits[token as usize] - total), top: top.collect() }
        });
        Ok((token, scores))
    }

    pub fn ends_at(&self, token: Token, vocabulary: &Vocabulary) -> bool {
        vocabulary.ends.contains(&token) || self.settings.stop_tokens.contains(&token)
    }

    /// Whether the last token is past the thoughts, and past the tags and the space around them.
    pub fn is_in_text(&self) -> bool {
        self.constraint.thoughts.are_over()
    }

    pub fn thought_tokens(&self) -> u32 {
        self.constraint.thoughts.tokens()
    }

    fn adjust(&mut self, logits: &[f32], history: &[Token]) {
        let (settings, adjusted) = (&*self.settings, &mut self.adjusted);
        logits.clone_into(adjusted);
        let recent: HashSet<_> = history.iter().rev().take(settings.repetition_window).collect();
        for &token in recent {
            let logit = &mut adjusted[token as usize];
            *logit *= if *logit > 0.0 { settings.repetition_penalty.recip() } else { settings.repetition_penalty };
        }
        for (&token, &count) in &self.counts {
            adjusted[token as usize] -= settings.presence_penalty + settings.frequency_penalty * count as f32;
        }
        settings.bias.iter().for_each(|&(token, bias)| adjusted[token as usize] += bias);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Token 0 ends the answer, and the prompt is token 1.
    fn four_tokens(settings: Sampling) -> Vec<Token> {
        let (mut sampler, mut history) = (Sampler::new(Arc::new(settings), 0, Constraint::default()), vec![1]);
        for _ in 0..4 {
            history.push(sampler.next(&[9.0, 3.0, 2.2, 0.5], &history, &Vocabulary::ascii()).unwrap().0);
        }
        history.split_off(1)
    }

    #[test]
    fn bias_and_each_penalty_steer_the_choice() {
        let endless = Sampling { ignore_eos: true, ..Sampling::default() };
        for (settings, expected) in [
            (Sampling::default(), [0, 0, 0, 0]),
            (endless.clone(), [1, 1, 1, 1]),
            (Sampling { min_tokens: 2, stop_tokens: vec![1], ..Sampling::default() }, [2, 2, 0, 0]),
            (Sampling { bias: vec![(3, 100.0)], ..Sampling::default() }, [3, 3, 3, 3]),
            (Sampling { presence_penalty: 1.0, ..endless.clone() }, [1, 2, 1, 1]),
            (Sampling { frequency_penalty: 1.0, ..endless.clone() }, [1, 2, 1, 2]),
            (Sampling { repetition_penalty: 2.0, repetition_window: 1, ..endless.clone() }, [2, 1, 2, 1]),
        ] {
            assert_eq!(four_tokens(settings.clone()), expected, "{settings:?}");
        }
    }

    #[test]
    fn log_probabilities_are_the_model_own() {
        let settings = Sampling { top_logprobs: Some(1), bias: vec![(1, 100.0)], ..Sampling::default() };
        let logits = [0.75_f32, 0.25].map(|chance| chance.ln() + 7.0);
        let (_, scores) = Sampler::new(Arc::new(settings), 0, Constraint::default())
            .next(&logits, &[0], &Vocabulary::ascii())
            .unwrap();
        let Scores { chosen, top } = scores.unwrap();
        let percent = |(token, logprob): (Token, f32)| (token, (logprob.exp() * 100.0).round());
        assert_eq!([chosen, top[0]].map(percent), [(1, 25.0), (0, 75.0)]);
    }
}
