//! Speculation by prompt lookup: guess that the text goes on as it did when its last tokens last occurred.
//!
//! A drafted token counts only if the sampler chooses it anyway, so drafts never change the distribution.

use crate::vocabulary::Token;

const MAX_DRAFT: usize = 24;
const SHORTEST_MATCH: usize = 2;
/// The chance that a guess is right, by the length of its match, before anything is known of the answer.
const FIRST_CHANCES: [f64; 8] = [0.25, 0.4, 0.55, 0.65, 0.75, 0.8, 0.85, 0.9];
const LEARNING_RATE: f64 = 0.1;
/// Longer matches are told apart up to here.
const LONGEST_MATCH: usize = 32;

#[derive(Clone, Copy)]
struct Match {
    /// Of the token that followed.
    next: usize,
    length: usize,
}

/// Every guess is scored, drafted or not, so it learns that drafts would pay again without paying to find out.
pub struct Drafter {
    chances: [f64; FIRST_CHANCES.len()],
    found: Option<Match>,
}

impl Default for Drafter {
    fn default() -> Self {
        Self { chances: FIRST_CHANCES, found: None }
    }
}

impl Drafter {
    /// To be called after each token is added.
    pub fn follow(&mut self, tokens: &[Token]) {
        if let Some(Match { next, length }) = self.found {
            let was_right = f64::from(tokens.last() == Some(&tokens[next]));
            let chance = &mut self.chances[class(length)];
            *chance += (was_right - *chance) * LEARNING_RATE;
        }
        self.found = longest_match(tokens);
    }

    /// The tokens that are each more likely to be accepted than `break_even`.
    pub fn draft(&self, tokens: &[Token], break_even: f64, limit: usize) -> Vec<Token> {
        let Some(Match { next, length }) = self.found else { return Vec::new() };
        let mut chance = 1.0;
        let pays = |(ahead, _): &(usize, _)| {
            chance *= self.chances[class(length + ahead)];
            chance > break_even
        };
        let guesses = tokens[next..].iter().cycle().enumerate().take(limit.min(MAX_DRAFT));
        guesses.take_while(pays).map(|(_, &token)| token).collect()
    }
}

fn class(length: usize) -> usize {
    (length - SHORTEST_MATCH).min(FIRST_CHANCES.len() - 1)
}

/// The latest of the longest.
fn longest_match(tokens: &[Token]) -> Option<Match> {
    let (last, earlier) = tokens.split_last()?;
    let matches = earlier.iter().enumerate().filter(|(_, token)| *token == last).map(|(position, _)| {
        let backwards = tokens[..=position].iter().rev().zip(tokens.iter().rev());
        Match { next: position + 1, length: backwards.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count() }
    });
    matches.filter(|found| found.length >= SHORTEST_MATCH).max_by_key(|found| found.length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft_after(text: &str, break_even: f64) -> String {
        let (tokens, mut drafter) = (text.bytes().map(Token::from).collect::<Vec<_>>(), Drafter::default());
        (1..=tokens.len()).for_each(|length| drafter.follow(&tokens[..length]));
        drafter.draft(&tokens, break_even, 6).into_iter().map(|token| token as u8 as char).collect()
    }

    #[test]
    fn the_longest_match_is_followed_as_far_as_it_pays() {
        let text = "a weir holds water; olds cars; a weir holds";
        assert_eq!(draft_after(text, 0.1), " water");
        assert_eq!(draft_after(text, 0.8), " w");
        assert_eq!(draft_after("abcabcabcabcabc", 0.1), "abcabc");
        assert_eq!(draft_after("nothing recurs", 0.0), "");
    }

    #[test]
    fn drafts_stop_while_guesses_fail_and_start_again_when_they_would_not() {
        let misleading: String = ('A'..='Z').map(|letter| format!("xy{letter}")).collect();
        assert_ne!(draft_after("xyAxy", 0.2), "");
        assert_eq!(draft_after(&format!("{misleading}xy"), 0.2), "");
        assert_eq!(draft_after(&format!("{misleading}{}", &misleading[..17]), 0.2), "FxyGxy");
    }
}
