//! From a row of logits to the next token: bias, penalties, grammar, and then the draw.

mod choose;
pub mod settings;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use weir_protocol::error::ApiError;

use crate::grammar::Grammar;
use crate::vocabulary::{Token, Vocabulary};
use choose::{choose, log_total, mix, top};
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
    grammar: Option<Grammar>,
    counts: HashMap<Token, u32>,
    adjusted: Vec<f32>,
}

impl Sampler {
    pub fn new(settings: Arc<Sampling>, choice: usize, grammar: Option<Grammar>) -> Self {
        let noise = mix(mix(settings.seed) ^ choice as u64);
        Self { settings, noise, grammar, counts: HashMap::new(), adjusted: Vec::new() }
    }

    pub fn next(
        &mut self,
        logits: &[f32],
        history: &[Token],
        vocabulary: &Vocabulary,
    ) -> Result<(Token, Option<Scores>), ApiError> {
        self.adjust(logits, history);
        match &mut self.grammar {
            Some(grammar) => grammar.forbid(&mut self.adjusted)?,
            None if self.settings.ignore_eos => {
                vocabulary.ends.iter().for_each(|&end| self.adjusted[end as usize] = f32::NEG_INFINITY);
            }
            None => {}
        }
        let index = choose(&self.adjusted, &self.settings, mix(self.noise ^ history.len() as u64))
            .ok_or_else(|| ApiError::new(500, "engine_failed", "The model gave no token a finite probability."))?;
        let token = index as Token;
        if let Some(grammar) = self.grammar.as_mut().filter(|_| !vocabulary.ends.contains(&token)) {
            grammar.accept(token)?;
        }
        if self.settings.frequency_penalty != 0.0 || self.settings.presence_penalty != 0.0 {
            *self.counts.entry(token).or_default() += 1;
        }
        let scores = self.settings.top_logprobs.map(|count| {
            let total = log_total(logits);
            let top = top(logits, count).into_iter().map(|(logit, token)| (token as Token, logit - total));
            Scores { chosen: (token, logits[index] - total), top: top.collect() }
        });
        Ok((token, scores))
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
        let (mut sampler, mut history) = (Sampler::new(Arc::new(settings), 0, None), vec![1]);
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
        let (_, scores) = Sampler::new(Arc::new(settings), 0, None).next(&logits, &[0], &Vocabulary::ascii()).unwrap();
        let Scores { chosen, top } = scores.unwrap();
        let percent = |(token, logprob): (Token, f32)| (token, (logprob.exp() * 100.0).round());
        assert_eq!([chosen, top[0]].map(percent), [(1, 25.0), (0, 75.0)]);
    }
}
