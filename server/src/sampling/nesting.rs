//! How deep an answer is in JSON. llama.cpp's grammars slow down with each level, and its parsers recurse into each.

pub const MAX_DEPTH: usize = 128;

#[derive(Default)]
pub struct Nesting {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// A value may begin here. Elsewhere a bracket is prose or code.
    expects_value: bool,
}

impl Nesting {
    /// Returns whether it is still within [`MAX_DEPTH`].
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        for &byte in bytes.iter().filter(|byte| !byte.is_ascii_whitespace()) {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'[' | b'{' if self.expects_value => self.depth += 1,
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.expects_value = b"[{:,".contains(&byte);
        }
        self.depth <= MAX_DEPTH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_json_that_nests_is_too_deep() {
        let is_fine = |piece: &str| Nesting::default().push(piece.repeat(500).as_bytes());
        assert!([r#""\u001b[0m", "#, "\x1b[0m", "(a[0) ", r#""[[\"[", "#, "[1, [2]], "].into_iter().all(is_fine));
        assert!(!["[", r#"["]", "#, r#"{"a": "#].into_iter().any(is_fine));
    }
}
