//! Turns the bytes of generated tokens into text. Characters and stop strings may span tokens.

pub struct Output {
    stop: Vec<String>,
    /// The first bytes of a character.
    undecoded: Vec<u8>,
    /// Text that may turn out to begin a stop string.
    withheld: String,
}

impl Output {
    pub fn new(stop: Vec<String>) -> Self {
        Self { stop, undecoded: Vec::new(), withheld: String::new() }
    }

    /// The text that is now safe to send, and whether a stop string has ended the answer.
    pub fn push(&mut self, bytes: &[u8]) -> (String, bool) {
        self.undecoded.extend_from_slice(bytes);
        let tail = self.undecoded.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished =
            if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 };
        let decodable = self.undecoded.len() - unfinished;
        self.withheld += &String::from_utf8_lossy(self.undecoded.drain(..decodable).as_slice());

        let text = &self.withheld;
        if let Some(end) = self.stop.iter().filter_map(|stop| text.find(stop)).min() {
            self.withheld.truncate(end);
            return (self.finish(), true);
        }
        let mut starts = text.char_indices().map(|(start, _)| start);
        let safe =
            starts.find(|&start| self.stop.iter().any(|stop| stop.starts_with(&text[start..]))).unwrap_or(text.len());
        (self.withheld.drain(..safe).collect(), false)
    }

    /// The withheld text. Half a character at the very end is dropped.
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
        assert_eq!(Output::new(vec![]).push(b"a\xff"), ("a\u{fffd}".into(), false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_text_ends_before_the_stop_however_it_is_cut(text in "[abé🌊]{0,30}", stop in "[abé🌊]{1,3}", size in 1..6_usize) {
            let (mut output, mut sent, mut stopped) = (Output::new(vec![stop.clone()]), String::new(), false);
            for token in text.as_bytes().chunks(size) {
                let piece;
                (piece, stopped) = output.push(token);
                sent += &piece;
                if stopped {
                    break;
                }
            }
            sent += &output.finish();
            prop_assert_eq!(stopped, text.contains(&stop));
            prop_assert_eq!(sent, text.split(&stop).next().unwrap());
        }
    }
}
