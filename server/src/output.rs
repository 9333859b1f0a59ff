//! Turns generated tokens into text. Characters and stop strings may span tokens.

use std::sync::Arc;

use crate::answer::FinishReason;
use crate::vocabulary::{Token, Vocabulary};

/// What a request says about the text of its answer.
#[derive(Debug, Default)]
pub struct TextRules {
    pub stops: Vec<String>,
    pub keeps_stop: bool,
    /// The control tokens whose text is kept. Sorted.
    pub shown_controls: Vec<Token>,
}

pub struct Output {
    rules: Arc<TextRules>,
    /// The first bytes of a character.
    undecoded: Vec<u8>,
    /// Text that may turn out to begin a stop string.
    withheld: String,
}

impl Output {
    pub fn new(rules: Arc<TextRules>) -> Self {
        Self { rules, undecoded: Vec::new(), withheld: String::new() }
    }

    /// What is now safe to send, and the stop string that has ended the answer, if one has.
    /// A stop string in the model's thoughts would leave the client with no answer, so there it `may_stop` nothing.
    pub fn push(&mut self, token: Token, may_stop: bool, vocabulary: &Vocabulary) -> (String, Option<FinishReason>) {
        let is_hidden = vocabulary.is_control(token) && self.rules.shown_controls.binary_search(&token).is_err();
        self.push_bytes(if is_hidden { &[] } else { vocabulary.piece(token) }, may_stop)
    }

    fn push_bytes(&mut self, bytes: &[u8], may_stop: bool) -> (String, Option<FinishReason>) {
        self.undecoded.extend_from_slice(bytes);
        let tail = self.undecoded.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished =
            if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 };
        let decodable = self.undecoded.len() - unfinished;
        self.withheld += &String::from_utf8_lossy(self.undecoded.drain(..decodable).as_slice());

        let stops = if may_stop { &self.rules.stops[..] } else { &[] };
        let found = stops.iter().enumerate().filter_map(|(which, stop)| Some((self.withheld.find(stop)?, which))).min();
        if let Some((start, which)) = found {
            self.withheld.truncate(if self.rules.keeps_stop { start + stops[which].len() } else { start });
            return (self.finish(), Some(FinishReason::StopString(which)));
        }
        let may_begin_stop = |&start: &usize| stops.iter().any(|stop| stop.starts_with(&self.withheld[start..]));
        let safe = self.withheld.char_indices().map(|(start, _)| start).find(may_begin_stop);
        (self.withheld.drain(..safe.unwrap_or(self.withheld.len())).collect(), None)
    }

    /// What was withheld. Half a character at the very end is dropped.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.withheld)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn bytes_that_are_no_character_are_replaced_at_once() {
        assert_eq!(Output::new(Arc::default()).push_bytes(b"a\xff", true), ("a\u{fffd}".into(), None));
    }

    #[test]
    fn a_control_token_has_text_only_if_it_is_shown() {
        let text = |shown_controls| {
            Output::new(Arc::new(TextRules { shown_controls, ..TextRules::default() }))
                .push(1, true, &Vocabulary::ascii())
                .0
        };
        assert_eq!([vec![], vec![1]].map(text), ["", "\u{1}"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_text_ends_at_the_stop_however_it_is_cut(text in "[abé🌊]{0,30}", stop in "[abé🌊]{1,3}", size in 1..6_usize, keeps_stop: bool) {
            let mut output = Output::new(Arc::new(TextRules { stops: vec![stop.clone()], keeps_stop, shown_controls: vec![] }));
            let (mut sent, mut stopped) = (String::new(), None);
            for token in text.as_bytes().chunks(size) {
                let more;
                (more, stopped) = output.push_bytes(token, true);
                sent += &more;
                if stopped.is_some() {
                    break;
                }
            }
            sent += &output.finish();
            prop_assert_eq!(stopped.is_some(), text.contains(&stop));
            let expected = if keeps_stop { text.split_inclusive(&stop).next() } else { text.split(&stop).next() };
            prop_assert_eq!(sent, expected.unwrap_or_default());
        }
    }
}
