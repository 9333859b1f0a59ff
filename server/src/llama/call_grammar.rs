//! Holds tool calls to the form of the model's family, with the grammar that the template's library made for it.

use std::sync::Arc;

use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::data::LlamaTokenData;
use llama_cpp_2::token::data_array::LlamaTokenDataArray;

use super::chat::Applied;
use super::{Model, Tokenizer};
use crate::vocabulary::Token;

pub struct CallGrammar {
    sampler: LlamaSampler,
    /// It allows anything until a call opens.
    pub is_lazy: bool,
    /// The sampler points into its vocabulary.
    model: Arc<Model>,
}

impl CallGrammar {
    pub fn new(tokenizer: &Tokenizer, applied: &Applied) -> anyhow::Result<Self> {
        let model = tokenizer.model.clone();
        let patterns: Vec<_> = applied.triggers.iter().map(|trigger| trigger.pattern.clone()).collect();
        let is_lazy = !patterns.is_empty();
        let sampler = if is_lazy {
            LlamaSampler::grammar_lazy_patterns(&model.weights, &applied.grammar, "root", &patterns, &[])?
        } else {
            LlamaSampler::grammar(&model.weights, &applied.grammar, "root")?
        };
        let mut grammar = Self { sampler, is_lazy, model };
        if !is_lazy {
            tokenizer.spell(&applied.generation_prompt).into_iter().try_for_each(|token| grammar.accept(token))?;
        }
        Ok(grammar)
    }

    /// Far cheaper than [`Self::forbid`].
    pub fn allows(&mut self, token: Token) -> bool {
        self.judge([token].into_iter()).data[0].logit().is_finite()
    }

    pub fn forbid(&mut self, logits: &mut [f32]) {
        let judged = self.judge(0..logits.len() as Token);
        for (logit, verdict) in logits.iter_mut().zip(judged.data) {
            *logit += verdict.logit();
        }
    }

    /// Each token's logit is 0, or minus infinity.
    fn judge(&mut self, tokens: impl Iterator<Item = Token>) -> LlamaTokenDataArray {
        let candidates = tokens.map(|token| LlamaTokenData::new(LlamaToken(token), 0.0, 0.0));
        LlamaTokenDataArray::from_iter(candidates, false).with_sampler(&mut self.sampler)
    }

    pub fn accept(&mut self, token: Token) -> anyhow::Result<()> {
        // llama.cpp would abort the process.
        anyhow::ensure!(!self.model.weights.vocab().is_eog(LlamaToken(token)), "its prompt ends the answer");
        Ok(self.sampler.try_accept(LlamaToken(token))?)
    }
}
