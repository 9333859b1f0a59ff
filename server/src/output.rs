//! Turns the bytes of generated tokens into text and tool calls. Characters and stop strings may span tokens.

use std::sync::Arc;

use crate::answer::{FinishReason, Part};
use crate::calls::CallReader;
use crate::markers::unambiguous_length;

pub struct Output {
    stop: Arc<[String]>,
    /// The first bytes of a character.
    undecoded: Vec<u8>,
    /// Text that may turn out to begin a stop string.
    withheld: String,
    calls: Option<CallReader>,
}

impl Output {
    pub fn new(stop: Arc<[String]>, calls: Option<CallReader>) -> Self {
        Self { stop, undecoded: Vec::new(), withheld: String::new(), calls }
    }

    /// What is now safe to send, and whether a stop string has ended the answer.
    pub fn push(&mut self, bytes: &[u8]) -> (Vec<Part>, bool) {
        self.undecoded.extend_from_slice(bytes);
        let tail = self.undecoded.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished =
            if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 };
        let decodable = self.undecoded.len() - unfinished;
        self.withheld += &String::from_utf8_lossy(self.undecoded.drain(..decodable).as_slice());

        let stop = self.stop.iter().filter_map(|stop| self.withheld.find(stop)).min();
        self.withheld.truncate(stop.unwrap_or(usize::MAX));
        let safe = stop.unwrap_or_else(|| unambiguous_length(&self.withheld, &self.stop));
        (self.release(safe), stop.is_some())
    }

    /// What was withheld. Half a character at the very end is dropped.
    pub fn finish(&mut self) -> Vec<Part> {
        let mut parts = self.release(self.withheld.len());
        parts.extend(self.calls.as_mut().and_then(CallReader::finish));
        parts
    }

    /// For an answer that the model itself has ended.
    pub fn stop_reason(&self) -> FinishReason {
        if self.calls.as_ref().is_some_and(CallReader::has_calls) {
            FinishReason::ToolCalls
        } else {
            FinishReason::Stop
        }
    }

    fn release(&mut self, length: usize) -> Vec<Part> {
        let text: String = self.withheld.drain(..length).collect();
        match &mut self.calls {
            Some(calls) => calls.push(&text),
            None => Part::text(text).into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn bytes_that_are_no_character_are_replaced_at_once() {
        assert_eq!(Output::new(Arc::default(), None).push(b"a\xff"), (vec![Part::Text("a\u{fffd}".into())], false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_text_ends_before_the_stop_however_it_is_cut(text in "[abé🌊]{0,30}", stop in "[abé🌊]{1,3}", size in 1..6_usize) {
            let (mut output, mut parts, mut stopped) = (Output::new([stop.clone()].into(), None), Vec::new(), false);
            for token in text.as_bytes().chunks(size) {
                let more;
                (more, stopped) = output.push(token);
                parts.extend(more);
                if stopped {
                    break;
                }
            }
            parts.extend(output.finish());
            let sent: String = parts.iter().map(|part| if let Part::Text(text) = part { text } else { panic!("{part:?}") }.as_str()).collect();
            prop_assert_eq!(stopped, text.contains(&stop));
            prop_assert_eq!(sent, text.split(&stop).next().unwrap());
        }
    }
}
