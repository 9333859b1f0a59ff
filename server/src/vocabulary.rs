//! The bytes of each token, copied out of the model so that nothing else needs llama.cpp to read them.

pub type Token = i32;

pub struct Vocabulary {
    pub pieces: Vec<Box<[u8]>>,
    /// Tokens that mark a turn or the like, and are no part of an answer's text. Sorted.
    pub controls: Vec<Token>,
    /// The tokens that end an answer.
    pub ends: Vec<Token>,
    /// Those that the model's makers say must never be chosen.
    pub suppressed: Vec<Token>,
}

impl Vocabulary {
    pub fn piece(&self, token: Token) -> &[u8] {
        &self.pieces[token as usize]
    }

    pub fn text(&self, tokens: &[Token]) -> String {
        let bytes: Vec<u8> = tokens.iter().flat_map(|&token| self.piece(token)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn has(&self, token: Token) -> bool {
        usize::try_from(token).is_ok_and(|index| index < self.pieces.len())
    }

    pub fn is_control(&self, token: Token) -> bool {
        self.controls.binary_search(&token).is_ok()
    }

    /// The control tokens whose text is part of one of `texts`.
    pub fn controls_in(&self, texts: &[String]) -> Vec<Token> {
        let is_part = |token: &Token| {
            let control = self.text(&[*token]);
            !control.is_empty() && texts.iter().any(|text| text.contains(&control))
        };
        if texts.is_empty() { Vec::new() } else { self.controls.iter().copied().filter(is_part).collect() }
    }

    /// A token for each ASCII character. 0 ends an answer, and 1 is a control token too.
    #[cfg(test)]
    pub fn ascii() -> Self {
        let pieces = (0..128).map(|byte| [byte].into()).collect();
        Self { pieces, controls: vec![0, 1], ends: vec![0], suppressed: Vec::new() }
    }
}
