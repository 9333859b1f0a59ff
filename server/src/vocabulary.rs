//! The bytes of each token, copied out of the model so that nothing else needs llama.cpp to read them.

pub type Token = i32;

pub struct Vocabulary {
    /// Empty for a control token.
    pub pieces: Vec<Box<[u8]>>,
    /// The tokens that end an answer.
    pub ends: Vec<Token>,
}

impl Vocabulary {
    pub fn piece(&self, token: Token) -> &[u8] {
        &self.pieces[token as usize]
    }

    pub fn has(&self, token: Token) -> bool {
        usize::try_from(token).is_ok_and(|index| index < self.pieces.len())
    }

    /// A token for each ASCII character, of which 0 ends an answer.
    #[cfg(test)]
    pub fn ascii() -> Self {
        Self { pieces: (0..128).map(|byte| vec![byte; usize::from(byte > 0)].into()).collect(), ends: vec![0] }
    }
}
